//! How many writers share a TaskManager's heap, which bounds a scale-down.

use super::graph::Graph;

#[derive(Clone, Debug, PartialEq)]
pub struct Packing {
    /// The writing vertices.
    pub writers: Vec<usize>,
    pub slots_per_task_manager: u32,
    /// The number of writer subtasks that one heap can hold.
    pub max_writers: u32,
}

impl Packing {
    /// The writer subtasks on one TaskManager in the worst case. Each restart changes placement.
    pub fn count_max_colocated(&self, parallelisms: &[u32]) -> u32 {
        self.writers.iter().map(|&v| parallelisms[v].min(self.slots_per_task_manager)).sum()
    }

    /// The writer subtasks on one TaskManager under the best placement.
    fn count_min_colocated(&self, graph: &Graph, parallelisms: &[u32]) -> u32 {
        let subtasks: u32 = self.writers.iter().map(|&v| parallelisms[v]).sum();
        subtasks.div_ceil(graph.count_task_managers(parallelisms, self.slots_per_task_manager))
    }

    /// Whether `parallelisms` force more writers into a heap than both the limit and the current
    /// count.
    pub fn exceeds_limit(&self, graph: &Graph, parallelisms: &[u32]) -> bool {
        self.count_min_colocated(graph, parallelisms)
            > self.max_writers.max(self.count_min_colocated(graph, &graph.get_parallelism()))
    }
}
