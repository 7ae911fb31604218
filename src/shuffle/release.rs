//! How many consumers may run before all producers are done.
//!
//! An early consumer occupies cluster resources until the last producer ends. So none is added
//! while a producer is pending, and all are withdrawn after [`PRODUCER_WAIT_TIMEOUT`].

use jiff::SignedDuration;

use super::policy::ShufflePolicy;

/// Longer than a pod usually takes to start, or a Job to make its first retries.
pub const PRODUCER_WAIT_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProducerState {
    Done,
    /// Every producer that its Job allows to run is running. Holds the lowest finished fraction.
    Running(f64),
    /// Some producer is not running. Holds the time since one last finished.
    Waiting(SignedDuration),
}

/// Returns how many of the `consumers` may run. `released` is the current number.
pub fn compute_released_count(
    policy: &ShufflePolicy,
    consumers: u32,
    released: u32,
    producers: ProducerState,
) -> u32 {
    match producers {
        ProducerState::Done => consumers,
        ProducerState::Waiting(time) if time >= PRODUCER_WAIT_TIMEOUT => 0,
        ProducerState::Waiting(_) => released,
        ProducerState::Running(finished) if finished >= policy.max_fraction => consumers,
        ProducerState::Running(finished) => {
            let (min, max) = (policy.min_fraction, policy.max_fraction);
            let fraction = ((finished - min) / (max - min)).max(0.0);
            released.max((f64::from(consumers) * fraction).ceil() as u32)
        }
    }
}
