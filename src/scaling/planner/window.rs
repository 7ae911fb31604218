//! The scale-down window of one vertex.
//!
//! It advances on counted time, the time with valid metrics, and on the caller's clock. Both must
//! have covered an interval, so neither can shorten it alone.

use crate::scaling::model::window_state::MAX_UNACCOUNTED_GAP;
use crate::scaling::model::{Seconds, WindowState};

/// Open from the first recommendation below the running parallelism until one that is not.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleDownWindow {
    from: u32,
    triggered_at: Seconds,
    observed_at: Seconds,
    counted: Seconds,
    /// (counted time, recommendation), strictly falling, so there are fewer than `from`. Old
    /// entries stay, because the interval may be lengthened.
    maxima: Vec<(Seconds, u32)>,
}

/// A recommendation, and the duration that it covers.
#[derive(Clone, Copy, Debug)]
pub struct Recommendation {
    pub parallelism: u32,
    pub at: Seconds,
    /// Time with valid metrics since the previous recommendation.
    pub counted: Seconds,
}

impl ScaleDownWindow {
    /// Records `next` in the scale-down window, open or not, of a vertex at parallelism `running`.
    ///
    /// After a long gap, `estimate_gap` returns the parallelism that the vertex probably needed
    /// since the given time. If it returns `None`, the window restarts.
    pub fn advance(
        window: Option<Self>,
        running: u32,
        next: Recommendation,
        estimate_gap: impl FnOnce(Seconds) -> Option<u32>,
    ) -> Option<Self> {
        if next.parallelism >= running {
            return None;
        }
        let continued = window.filter(|open| open.from == running).and_then(|mut open| {
            let gap = next.at - open.observed_at - next.counted;
            open.counted += next.counted;
            open.observed_at = next.at;
            if gap > MAX_UNACCOUNTED_GAP {
                open.push(
                    estimate_gap(next.at - gap - next.counted)
                        .filter(|&parallelism| parallelism < running)?,
                );
            }
            Some(open)
        });
        let mut open = continued.unwrap_or(Self {
            from: running,
            triggered_at: next.at,
            observed_at: next.at,
            counted: 0.0,
            maxima: Vec::new(),
        });
        open.push(next.parallelism);
        Some(open)
    }

    /// Records a recommendation from uncounted time. It can only raise the target or cancel.
    pub fn record_uncounted(mut self, parallelism: u32, interval: Seconds) -> Option<Self> {
        if parallelism > self.get_target(interval) {
            self.push(parallelism);
        }
        (parallelism < self.from).then_some(self)
    }

    /// The time that was not stored is assumed to have needed the stored maximum.
    pub fn restore(state: &WindowState) -> Self {
        Self {
            from: state.from,
            triggered_at: state.triggered_at,
            observed_at: state.observed_at,
            counted: state.counted,
            maxima: vec![(state.counted, state.target)],
        }
    }

    pub fn to_state(&self, interval: Seconds) -> WindowState {
        WindowState {
            from: self.from,
            triggered_at: self.triggered_at,
            target: self.get_target(interval),
            // The target says nothing about earlier time, so that time must not be stored.
            counted: self.counted.min(interval),
            observed_at: self.observed_at,
        }
    }

    /// The parallelism that the window was opened at.
    pub fn from(&self) -> u32 {
        self.from
    }

    pub fn triggered_at(&self) -> Seconds {
        self.triggered_at
    }

    pub fn counted(&self) -> Seconds {
        self.counted
    }

    /// The highest recommendation of the last interval.
    pub fn get_target(&self, interval: Seconds) -> u32 {
        let within = self.maxima.iter().find(|(at, _)| self.counted - at <= interval);
        within.map_or(self.from, |&(_, parallelism)| parallelism)
    }

    /// How much longer the vertex must wait. Zero once it may be lowered.
    pub fn get_remaining_time(&self, interval: Seconds, now: Seconds) -> Seconds {
        (interval - self.counted.min(now - self.triggered_at)).max(0.0)
    }

    /// The earliest time to scale the vertex down. It is constant while all time is counted.
    pub fn get_earliest_time(&self, interval: Seconds) -> Seconds {
        (self.observed_at + interval - self.counted).max(self.triggered_at + interval)
    }

    fn push(&mut self, parallelism: u32) {
        let higher = self.maxima.partition_point(|&(_, earlier)| earlier > parallelism);
        self.maxima.truncate(higher);
        self.maxima.push((self.counted, parallelism));
    }
}
