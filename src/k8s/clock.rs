//! The wall clock, and its jumps.

use std::time::Instant;

use jiff::Timestamp;

use crate::format::convert_to_seconds;
use crate::scaling::Seconds;

/// A smaller step of the wall clock is not reported.
const MIN_JUMP: Seconds = 2.0;

pub fn read_wall_clock() -> Seconds {
    convert_to_seconds(Timestamp::now())
}

/// Compares the wall clock with the monotonic one.
pub struct Stopwatch(Instant, Seconds);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), read_wall_clock())
    }

    /// Returns the time elapsed since the last call, and any jump of the wall clock in that time.
    pub fn measure_lap(&mut self) -> (Seconds, Option<Seconds>) {
        let before = std::mem::replace(self, Self::start());
        let elapsed = (self.0 - before.0).as_secs_f64();
        (elapsed, Some(self.1 - before.1 - elapsed).filter(|jump| jump.abs() > MIN_JUMP))
    }
}
