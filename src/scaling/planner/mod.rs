//! The parallelism to recommend, and whether to restart for it now.

pub mod capacity_table;
pub mod decide;
pub mod diagnosis;
pub mod limits;
pub mod plan;
pub mod recommend;
pub mod schedule;
pub mod window;
