//! The result of an evaluation: a decision, and the measurements behind it.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::Seconds;
use super::finding::Finding;
use super::reason::Hold;
use super::window_state::WindowState;

#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    pub decision: Decision,
    /// One entry per vertex.
    pub vertices: Vec<VertexReport>,
    /// Patterns of the vertex rules that match no vertex.
    pub unmatched_rules: Vec<String>,
    /// A backlog is not draining, or a source without a backlog metric is throttled.
    pub lagging: bool,
    /// When a draining backlog will be empty at the current rate.
    pub drained_at: Option<Seconds>,
    /// The downtime expected of a restart.
    pub restart_time: Seconds,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Rescale(Rescale),
    Hold(Hold),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rescale {
    /// One entry per vertex, changed or not.
    pub parallelism: Vec<u32>,
    pub cause: Cause,
    pub message: String,
}

/// Why a job is rescaled. A scale-up may include scale-downs that are ready.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, Serialize, Deserialize,
)]
pub enum Cause {
    /// The input rate exceeds a vertex's maximum utilization.
    Overloaded,
    /// A backlog would take too long to drain.
    Backlog,
    /// The forecast exceeds the job's capacity.
    Forecast,
    /// A scheduled event is approaching.
    Event,
    /// A vertex differs from those that it must scale with.
    Limits,
    /// The scale-down interval has elapsed.
    ScaleDown,
}

/// Unknown measurements are `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VertexReport {
    /// Records per second that the vertex must process to keep up.
    pub demand: Option<f64>,
    /// The demand that was forecast for now, before today's deviation.
    pub forecast: Option<f64>,
    /// Records per second that it can process at its running parallelism.
    pub capacity: Option<f64>,
    /// The mean share of time that its subtasks were busy.
    pub busy: Option<f64>,
    /// Set for sources.
    pub lag: Option<Lag>,
    pub recommended: Option<u32>,
    /// What keeps `recommended` from following the load.
    pub limit: Option<Limit>,
    pub scale_down: Option<ScaleDown>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    /// The source publishes no backlog.
    Unknown,
    Known {
        records: f64,
        seconds: Seconds,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, EnumString)]
pub enum Limit {
    /// `vertex.min-parallelism`, or a rule's `min`.
    Minimum,
    /// `vertex.max-parallelism`, or a rule's `max`.
    Maximum,
    /// Flink's `maxParallelism`.
    KeyGroups,
    Partitions,
    /// A quota, or a cluster with no more slots.
    Slots,
    /// It, or a vertex that scales with it, has a [restriction](crate::scaling::Vertex::find_restriction).
    NonParallel,
    /// A source with neither splits nor backlog is not lowered to 1, where it would be restricted.
    UnknownSplits,
    Excluded,
    Pinned,
    /// A scheduled event.
    Event,
    Finished,
    /// `scale-down.max-factor`.
    ScaleDownFactor,
    /// `scale-up.max-factor`.
    ScaleUpFactor,
    /// More subtasks would add little capacity, for example because of contention.
    DiminishingReturns,
    /// The same, because of one key.
    HotKey,
    /// Some of its subtasks get no records.
    TooFewKeys,
    /// Its last scale-up added no capacity, for example because of an external system.
    Ineffective,
    /// Another vertex cannot scale up, and limits the throughput.
    Bottleneck,
    /// Fewer slots could not hold the job's state.
    State,
    /// The vertex is saturated, so it is not lowered.
    Saturated,
    /// The vertex receives bursts, and keeps the parallelism that they need.
    Bursts,
    /// Its capacity has not been measured.
    Unmeasured,
}

impl Limit {
    /// Whether it fixes the parallelism of a vertex and of those that scale with it.
    pub fn fixes_parallelism(self) -> bool {
        matches!(self, Self::NonParallel | Self::Excluded | Self::Pinned | Self::Finished)
    }

    /// Whether it is a reason, specific to the vertex, not to scale up.
    pub fn blocks_scale_up(self) -> bool {
        !matches!(
            self,
            Self::Minimum
                | Self::UnknownSplits
                | Self::Event
                | Self::ScaleDownFactor
                | Self::Saturated
                | Self::Bursts
                | Self::Unmeasured
                | Self::State
                | Self::Bottleneck
        )
    }

    /// A clause about the vertex, for status messages.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Minimum => "it is at its configured minimum",
            Self::Maximum => "it is at its configured maximum",
            Self::KeyGroups => "it is at Flink's maxParallelism",
            Self::Partitions => "its source has no more partitions to assign",
            Self::Slots => "its quota or its cluster has no more slots",
            Self::NonParallel => {
                "a rescale may change its results or crash it (NonParallelOperator)"
            }
            Self::UnknownSplits => {
                "its source reports neither splits nor a backlog, so it could not be raised from 1"
            }
            Self::Excluded => "it is excluded from scaling",
            Self::Pinned => "it is pinned",
            Self::Event => "a known event needs it",
            Self::Finished => "it has finished",
            Self::ScaleDownFactor => "scale-down.max-factor bounds the step",
            Self::ScaleUpFactor => "scale-up.max-factor bounds the step",
            Self::DiminishingReturns => "more subtasks would add little capacity",
            Self::HotKey => "it has a hot key, which more subtasks cannot share (HotKey)",
            Self::TooFewKeys => "it has too few keys for the subtasks that it has (TooFewKeys)",
            Self::Ineffective => {
                "its last scale-up did not help; it may be waiting for an external system"
            }
            Self::Bottleneck => "another vertex cannot scale up, and limits the throughput",
            Self::State => "fewer slots could not hold the job's state",
            Self::Saturated => "it is saturated",
            Self::Bursts => "it keeps the parallelism that its bursts need",
            Self::Unmeasured => "its capacity has not been measured",
        }
    }
}

/// A vertex's open scale-down window.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleDown {
    /// The earliest time at which the vertex can be scaled down, absent metrics gaps.
    pub not_before: Seconds,
    pub state: WindowState,
}

/// Rounds `at` to a whole second, for a message.
pub(in crate::scaling) fn round_to_timestamp(at: Seconds) -> jiff::Timestamp {
    jiff::Timestamp::from_second(at.round() as i64).unwrap_or(jiff::Timestamp::MAX)
}
