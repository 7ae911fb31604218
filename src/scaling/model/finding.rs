//! A vertex problem that changing the parallelism would not fix.

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter,
)]
pub enum FindingKind {
    GroupMismatch,
    MaxParallelismMismatch,
    UnevenKeyGroups,
    TooFewKeys,
    HotKey,
    TooFewPartitions,
    SlowExternalSystem,
    NeedlessRebalance,
    NonParallelOperator,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    /// The observation, and the recommended change.
    pub message: String,
}
