//! Exponential backoff after consecutive failures.

use crate::scaling::Seconds;

#[derive(Default)]
pub struct Backoff {
    failure_count: u32,
}

impl Backoff {
    /// Returns the delay before the next attempt: `initial`, doubled for each earlier failure.
    pub fn record_failure(&mut self, initial: Seconds, max: Seconds) -> Seconds {
        let delay = initial * f64::from(self.failure_count).exp2();
        self.failure_count = self.failure_count.saturating_add(1);
        delay.min(max)
    }

    pub fn get_failure_count(&self) -> u32 {
        self.failure_count
    }
}

/// The last of a series of failed writes.
#[derive(Default)]
pub struct WriteFailure {
    backoff: Backoff,
    retry_at: Seconds,
    pub cause: String,
}

impl WriteFailure {
    const INITIAL_DELAY: Seconds = 5.0;
    const MAX_DELAY: Seconds = 600.0;

    pub fn record(failure: &mut Option<Box<Self>>, cause: String, now: Seconds) {
        let failure = failure.get_or_insert_default();
        failure.retry_at =
            now + failure.backoff.record_failure(Self::INITIAL_DELAY, Self::MAX_DELAY);
        failure.cause = cause;
    }

    /// Also true after the clock was set back.
    pub fn is_retry_due(&self, now: Seconds) -> bool {
        !(0.0..=Self::MAX_DELAY).contains(&(self.retry_at - now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_maximum() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..2000).map(|_| backoff.record_failure(1.0, 6.0)).collect();
        assert_eq!((&delays[..5], delays[1999]), (&[1.0, 2.0, 4.0, 6.0, 6.0][..], 6.0));
    }
}
