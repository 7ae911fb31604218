//! A job vertex, its inputs, and the restriction that applies to it.

use std::ops::RangeInclusive;

use super::restrictions::{RULES, RestrictionCondition, RestrictionKind, RestrictionRule};

/// How an edge distributes records, as far as scaling is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShipStrategy {
    /// One to one: both ends must have the same parallelism.
    Forward,
    /// By key: the consumer's subtasks own whole key groups.
    Hash,
    /// Everything goes to the consumer's first subtask, so more of them do not help.
    Global,
    /// A custom partitioner, which may go by a key and may use a fixed channel count.
    Custom,
    Rebalance,
    /// Each subtask exchanges records with a subset of the other side's subtasks.
    Rescale,
    /// Broadcast or shuffle.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// The producer's index among the job's vertices.
    pub from: usize,
    pub ship_strategy: ShipStrategy,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vertex {
    pub id: String,
    pub name: String,
    /// Subtasks that are running.
    pub parallelism: u32,
    /// Flink's `maxParallelism`, which is also the number of key groups.
    pub max_parallelism: u32,
    /// Vertices with equal values share slots.
    pub slot_group: String,
    /// Empty for a source.
    pub inputs: Vec<Input>,
    /// A source's partition count, if its connector reports it.
    pub partitions: Option<u32>,
    /// The topics of those partitions, sorted.
    pub topics: Vec<String>,
    /// A `SourceFunction`: it has no busy time, and may be unable to run in parallel.
    pub legacy_source: bool,
    /// A source that has published no backlog, lag or snapshot phase.
    pub lacks_lag_metrics: bool,
    /// The rule that matched the name of one of its operators. See [`Self::find_restriction`].
    pub operator_rule: Option<&'static RestrictionRule>,
    /// The user has declared that no restriction applies.
    pub rescalable: bool,
    pub finished: bool,
    /// Vertices with the same group scale as one. An empty name is no group, not even a detected one.
    pub group: Option<String>,
}

impl Vertex {
    pub fn is_source(&self) -> bool {
        self.inputs.is_empty()
    }

    /// The maximum safe parallelism. The running parallelism always counts as safe.
    pub fn get_max_safe_parallelism(&self) -> u32 {
        let max_parallelism = self.max_parallelism.min(self.partitions.unwrap_or(u32::MAX));
        max_parallelism.min(*self.get_unrestricted_range().end()).max(self.parallelism)
    }

    /// The name, quoted and truncated: SQL jobs have names of thousands of characters.
    pub fn quote_name(&self) -> String {
        format!("{:?}", format!("{:.60}", self.name))
    }

    pub fn has_fixed_channel_count(&self) -> bool {
        self.find_restriction().is_some_and(|rule| rule.kind == RestrictionKind::FixedChannelCount)
    }

    /// The rule that keeps the vertex at its parallelism, unless the user has declared it rescalable.
    pub fn find_restriction(&self) -> Option<&'static RestrictionRule> {
        let (exemption, by_name) = match self.operator_rule {
            _ if self.rescalable => return None,
            Some(rule) if rule.kind == RestrictionKind::AnyChannelCount => (Some(rule), None),
            rule => (None, rule),
        };
        let strategies = || self.inputs.iter().map(|input| input.ship_strategy);
        by_name.or_else(|| {
            RULES.iter().find(|rule| match rule.condition {
                RestrictionCondition::LegacySource => self.legacy_source && self.parallelism == 1,
                RestrictionCondition::OpaqueSource => {
                    self.is_opaque_source() && self.parallelism == 1
                }
                RestrictionCondition::GlobalInputs => {
                    !self.is_source()
                        && strategies().all(|strategy| strategy == ShipStrategy::Global)
                }
                RestrictionCondition::CustomInput => {
                    exemption.is_none()
                        && strategies().any(|strategy| strategy == ShipStrategy::Custom)
                }
                _ => false,
            })
        })
    }

    /// Whether neither metrics nor the user show that this source divides its input among subtasks.
    pub fn is_opaque_source(&self) -> bool {
        self.lacks_lag_metrics && self.partitions.is_none() && !self.rescalable
    }

    /// The parallelisms that a user may request without violating a restriction. Lowering a
    /// singleton that already runs in parallel is a repair.
    pub fn get_unrestricted_range(&self) -> RangeInclusive<u32> {
        match self.find_restriction().map(|rule| rule.kind) {
            None => 1..=u32::MAX,
            Some(RestrictionKind::FixedChannelCount) => self.parallelism..=self.parallelism,
            Some(_) => 1..=self.parallelism,
        }
    }
}
