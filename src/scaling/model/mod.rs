//! Types shared by all of scaling: the job, its settings, and the decisions about it.

pub(super) mod constraints;
pub(super) mod evaluation;
pub(super) mod finding;
pub(super) mod glob;
pub(super) mod graph;
pub(super) mod groups;
pub(super) mod lineage;
pub(super) mod observation;
pub(super) mod packing;
pub(super) mod parallelism;
pub(super) mod periods;
pub(super) mod policy;
pub(super) mod reason;
pub(super) mod restrictions;
pub(super) mod scheduled_event;
pub(super) mod state_capacity;
pub(super) mod stats;
pub(super) mod vertex;
pub(super) mod window_state;

pub use constraints::Constraints;
pub use evaluation::{Cause, Decision, Evaluation, Lag, Limit, Rescale, ScaleDown, VertexReport};
pub use finding::{Finding, FindingKind};
pub use glob::{check_matching_cost, matches_glob};
pub use graph::{Graph, GraphError};
pub use lineage::{VertexIdentity, find_predecessors};
pub use observation::{
    Counters, MemoryBytes, MemoryUse, Observation, RecordDistribution, SubtaskLoad,
};
pub use packing::Packing;
pub use parallelism::{ParallelismMap, exceeds_parallelism};
pub use periods::{ExcludedPeriods, PeriodError};
pub use policy::{Alignment, Policy, VertexRule};
pub use reason::{Hold, Reason, ReasonCategory};
pub use restrictions::match_operators;
pub use scheduled_event::ScheduledEvent;
pub use state_capacity::StateCapacity;
pub use vertex::{Input, ShipStrategy, Vertex};
pub use window_state::{ScaleDownWindows, WindowState};

/// A duration, or a time counted from the Unix epoch.
pub type Seconds = f64;
