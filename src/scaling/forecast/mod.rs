//! Each source's demand history, and its forecast.

pub mod deltas;
pub mod demand;
pub mod forecast_model;
pub mod history;
pub mod level;
pub mod margin;
pub mod season;
