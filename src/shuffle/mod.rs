//! Sizes an Indexed Job from the output of its producer Jobs.
//!
//! ```text
//! termination message ─▶ report ─▶ totals ─▶ estimate ─▶ decide ─▶ ranges ─▶ release
//! ```
//!
//! Only `reconciler` does I/O, and `step` calls the other modules. A Shuffle's only state is its
//! status and its consumer's annotations. The decision is stored before the consumer is modified,
//! and each write is derived from observed state, so the process may be killed at any point.

mod decide;
mod estimate;
mod job;
mod outcome;
mod policy;
pub mod ranges;
mod reconciler;
mod release;
mod report;
mod step;
#[cfg(test)]
mod tests;
mod totals;

pub use crate::api::shuffle::Shuffle;
pub use reconciler::{ShuffleContext, run};
