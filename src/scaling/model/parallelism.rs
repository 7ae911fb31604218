//! The parallelism of all vertices, by id or in the graph's order.

use std::collections::BTreeMap;

use super::graph::Graph;

/// Parallelism by vertex id.
pub type ParallelismMap = BTreeMap<String, u32>;

impl Graph {
    /// The running parallelism.
    pub fn get_parallelism_map(&self) -> ParallelismMap {
        self.vertices().iter().map(|vertex| (vertex.id.clone(), vertex.parallelism)).collect()
    }

    /// Keys `parallelism`, which is in the graph's order, by vertex id.
    pub fn map_parallelism(&self, parallelism: &[u32]) -> ParallelismMap {
        self.vertices()
            .iter()
            .map(|vertex| vertex.id.clone())
            .zip(parallelism.iter().copied())
            .collect()
    }

    /// The reverse. A vertex that `parallelism` lacks keeps its running parallelism.
    pub fn order_parallelism(&self, parallelism: &ParallelismMap) -> Vec<u32> {
        self.vertices()
            .iter()
            .map(|it| *parallelism.get(&it.id).unwrap_or(&it.parallelism))
            .collect()
    }
}

/// Whether some vertex has a higher parallelism in `left` than in `right`.
pub fn exceeds_parallelism(left: &ParallelismMap, right: &ParallelismMap) -> bool {
    left.iter().any(|(id, parallelism)| right.get(id).is_some_and(|other| parallelism > other))
}
