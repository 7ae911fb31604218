//! Hashes that are equal in every process of one build.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub fn compute_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Uniformly distributed from 0 to 1.
pub fn hash_to_fraction(value: impl Hash) -> f64 {
    compute_hash(value) as f64 / u64::MAX as f64
}
