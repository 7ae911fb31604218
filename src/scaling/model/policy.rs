//! The user's scaling options. `crate::settings` defines their names and defaults.

use super::Seconds;
use super::periods::ExcludedPeriods;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub poll_interval: Seconds,
    /// How far back rates are averaged.
    pub metrics_window: Seconds,
    /// How long after a restart capacity is not learned and the job is not rescaled.
    pub stabilization_interval: Seconds,

    /// Replaces the planner's own target and its margin.
    pub utilization_target: Option<f64>,
    /// Replaces the restart cost: a ready scale-down is applied once a vertex is below this.
    pub utilization_min: Option<f64>,
    /// A vertex whose utilization exceeds this is scaled up.
    pub utilization_max: Option<f64>,

    pub scale_down_interval: Seconds,
    /// The largest share removed in one step. Unset, measured capacity may justify more than 0.6.
    pub scale_down_max_factor: Option<f64>,
    pub scale_down_min_freed_slots: u32,
    /// The largest share added in one step.
    pub scale_up_max_factor: Option<f64>,

    /// The time in which a backlog should drain. Zero leaves backlog out of sizing.
    pub catch_up_duration: Seconds,
    /// The maximum factor by which a backlog may raise the capacity that the arrival rate needs.
    pub catch_up_max_factor: f64,
    /// The downtime of a restart. Unset, it is measured.
    pub restart_time: Option<Seconds>,

    pub vertex_min_parallelism: u32,
    pub vertex_max_parallelism: u32,
    /// Rules for single vertices. For each field, the last matching rule that sets it wins.
    pub rules: Vec<VertexRule>,
    /// Vertex ids whose [`VertexRule::rescalable`] is true unless a rule sets it.
    pub rescalable_ids: Vec<String>,

    pub alignment: Alignment,
    /// The splits of each source that shows no partitions and has no rule that declares them.
    pub source_splits: Option<u32>,

    /// Above these shares of time in garbage collection or of heap in use, nothing is rescaled.
    pub gc_pressure_threshold: Option<f64>,
    pub heap_usage_threshold: Option<f64>,
    /// Times at which nothing is rescaled.
    pub excluded_periods: ExcludedPeriods,

    pub forecast_enabled: bool,
    /// The period of the demand cycle, which the planner treats as a day.
    pub forecast_period: Seconds,
    /// How long a sharp drop of input is treated as an outage rather than as lower demand.
    pub outage_max_duration: Seconds,

    /// Set when the job has TaskManagers of its own: only whole ones count as freed.
    pub slots_per_task_manager: Option<u32>,
}

/// Which parallelism a vertex with partitions or key groups may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Alignment {
    /// Those that reduce the load of its most loaded subtask.
    #[default]
    Balanced,
    /// Those that divide the partition or key group count, if one is within the limits.
    EvenlySpread,
    Off,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VertexRule {
    /// A vertex id, or a glob (`*`, `?`) over the whole vertex name.
    pub pattern: String,
    pub min: Option<u32>,
    pub max: Option<u32>,
    /// Leave the vertex, and those that scale with it, at their parallelism.
    pub exclude: Option<bool>,
    /// For a source that shows no partitions, how many splits it has.
    pub splits: Option<u32>,
    /// See [`Vertex::group`](crate::scaling::Vertex::group).
    pub group: Option<String>,
    /// Lifts the vertex's [restriction](crate::scaling::Vertex::find_restriction).
    pub rescalable: Option<bool>,
    /// The range that a rollback leaves. It applies only as far as `min` and `max` allow.
    pub rollback_min: Option<u32>,
    pub rollback_max: Option<u32>,
    /// Like `min`, but triggers a restart. The highest value of all rules applies.
    pub floor: Option<u32>,
    /// A parallelism pinned by the user. The controller applies it, and the planner never changes
    /// it.
    pub pin: Option<u32>,
}
