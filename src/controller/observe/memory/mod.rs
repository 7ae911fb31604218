//! The I/O of memory sizing: reading the inputs of [`crate::memory`], and converting its results to
//! status and to FlinkDeployment changes.

pub mod adviser;
mod hadoop;
pub mod state;
