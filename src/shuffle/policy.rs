//! A Shuffle's validated spec, with defaults applied.

use crate::api::shuffle::{MAX_CONSUMERS, MAX_PARTITIONS, MAX_PRODUCER_JOBS, ShuffleSpec};
use crate::format::parse_quantity;
use crate::settings::is_object_name;

const DEFAULT_TARGET_SIZE: &str = "100Mi";
/// Every consumer pod has the ranges of all consumers, so their total size is quadratic.
const DEFAULT_MAX_CONSUMERS: u32 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct ShufflePolicy {
    pub producers: Vec<String>,
    pub consumer: String,
    pub partitions: u32,
    pub target_bytes: u64,
    pub min_fraction: f64,
    pub max_fraction: f64,
    pub min_consumers: u32,
    /// No more than `partitions`.
    pub max_consumers: u32,
}

/// One message for each violated constraint.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct ShuffleSpecError(Vec<String>);

impl ShufflePolicy {
    /// Running consumers must still be supervised, so an invalid edit falls back to the defaults.
    pub fn from_spec_or_defaults(spec: ShuffleSpec) -> Result<Self, ShuffleSpecError> {
        Self::from_spec(&spec).or_else(|_| {
            let (target_size, min_fraction, max_fraction, min_consumers, max_consumers) =
                Default::default();
            Self::from_spec(&ShuffleSpec {
                target_size,
                min_fraction,
                max_fraction,
                min_consumers,
                max_consumers,
                ..spec
            })
        })
    }

    pub fn from_spec(spec: &ShuffleSpec) -> Result<Self, ShuffleSpecError> {
        let ShuffleSpec { producers, consumer, partitions, .. } = spec.clone();
        let target = spec.target_size.as_ref().map_or(DEFAULT_TARGET_SIZE, |size| &size.0);
        let target_bytes = parse_quantity(target).map_or(0, |bytes| bytes as u64);
        let min_fraction = spec.min_fraction.unwrap_or(0.25);
        let max_fraction = spec.max_fraction.unwrap_or(min_fraction.max(0.75));
        let min_consumers = spec.min_consumers.unwrap_or(1);
        let max_consumers = spec.max_consumers.unwrap_or(min_consumers.max(DEFAULT_MAX_CONSUMERS));

        let mut errors = Vec::new();
        let mut require = |is_valid: bool, field: &str, rule: &str| {
            errors.extend((!is_valid).then(|| format!("spec.{field} must {rule}")));
        };
        let are_jobs = (1..=MAX_PRODUCER_JOBS).contains(&producers.len())
            && producers.iter().all(|name| is_object_name(name));
        require(are_jobs, "producers", &format!("be the names of 1 to {MAX_PRODUCER_JOBS} Jobs"));
        let has_duplicates =
            (1..producers.len()).any(|index| producers[..index].contains(&producers[index]));
        require(!has_duplicates, "producers", "name each Job once");
        require(is_object_name(&consumer), "consumer", "be the name of a Job");
        require(!producers.contains(&consumer), "consumer", "not be a producer too");
        let is_in_range = (1..=MAX_PARTITIONS).contains(&partitions);
        require(is_in_range, "partitions", &format!("be from 1 to {MAX_PARTITIONS}"));
        require(target_bytes > 0, "targetSize", "be a quantity of 1 byte or more, such as 100Mi");
        require((0.0..=1.0).contains(&min_fraction), "minFraction", "be from 0 to 1");
        let is_in_range = (min_fraction..=1.0).contains(&max_fraction);
        require(is_in_range, "maxFraction", &format!("be from minFraction ({min_fraction}) to 1"));
        let is_in_range = (1..=partitions).contains(&min_consumers);
        require(is_in_range, "minConsumers", &format!("be from 1 to partitions ({partitions})"));
        let is_in_range = (min_consumers..=MAX_CONSUMERS).contains(&max_consumers);
        let rule = format!("be from minConsumers ({min_consumers}) to {MAX_CONSUMERS}");
        require(is_in_range, "maxConsumers", &rule);
        if !errors.is_empty() {
            return Err(ShuffleSpecError(errors));
        }
        Ok(Self {
            producers,
            consumer,
            partitions,
            target_bytes,
            min_fraction,
            max_fraction,
            min_consumers,
            max_consumers: max_consumers.min(partitions),
        })
    }
}
