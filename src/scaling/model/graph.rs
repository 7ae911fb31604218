//! The job graph, which does not change between two restarts.

use std::collections::HashMap;

use petgraph::{algo::toposort, graph::DiGraph, unionfind::UnionFind};

use super::groups::{self, Group};
use super::vertex::{ShipStrategy, Vertex};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GraphError {
    #[error("the job has no vertices")]
    Empty,
    #[error("vertex {0} has an input that is not in the job")]
    UnknownInput(String),
    #[error("vertex {0} is on a cycle")]
    Cycle(String),
    #[error("vertex {0} has no subtasks")]
    NoSubtasks(String),
}

/// A job's vertices. Every list with an entry per vertex follows their order.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    vertices: Vec<Vertex>,
    order: Vec<usize>,
    groups: Vec<Group>,
    units: Vec<Vec<usize>>,
    slot_groups: Vec<Vec<usize>>,
    partition_counts: Vec<Option<u32>>,
}

impl Graph {
    /// Takes vertices in any order, and keeps it.
    pub fn new(vertices: Vec<Vertex>) -> Result<Self, GraphError> {
        if vertices.is_empty() {
            return Err(GraphError::Empty);
        }
        let mut digraph = DiGraph::<(), ()>::new();
        let nodes: Vec<_> = vertices.iter().map(|_| digraph.add_node(())).collect();
        let mut unit_sets = UnionFind::new(vertices.len());
        for (to, vertex) in vertices.iter().enumerate() {
            if vertex.parallelism == 0 || vertex.max_parallelism == 0 {
                return Err(GraphError::NoSubtasks(vertex.id.clone()));
            }
            for input in &vertex.inputs {
                let from = nodes.get(input.from);
                let from = from.ok_or_else(|| GraphError::UnknownInput(vertex.id.clone()))?;
                digraph.add_edge(*from, nodes[to], ());
                if input.ship_strategy == ShipStrategy::Forward {
                    unit_sets.union(input.from, to);
                }
            }
        }
        let order = toposort(&digraph, None)
            .map_err(|cycle| GraphError::Cycle(vertices[cycle.node_id().index()].id.clone()))?;
        let order: Vec<usize> = order.into_iter().map(|node| node.index()).collect();
        let mut partition_counts = vec![None; vertices.len()];
        for &v in &order {
            let input_counts =
                vertices[v].inputs.iter().filter_map(|input| match input.ship_strategy {
                    ShipStrategy::Hash => Some(vertices[v].max_parallelism),
                    ShipStrategy::Forward => partition_counts[input.from],
                    _ => None,
                });
            partition_counts[v] =
                vertices[v].partitions.filter(|&count| count > 0).or(input_counts.min());
        }
        let groups = groups::build_groups(&vertices, &mut unit_sets);
        Ok(Self {
            order,
            partition_counts,
            groups,
            units: group_indexes_by(unit_sets.into_labeling()),
            slot_groups: group_indexes_by(vertices.iter().map(|vertex| &vertex.slot_group)),
            vertices,
        })
    }

    pub fn vertices(&self) -> &[Vertex] {
        &self.vertices
    }

    /// Indexes of the vertices, each after all of its inputs.
    pub fn topological_order(&self) -> &[usize] {
        &self.order
    }

    /// The number of partitions or key groups that are assigned to a vertex's subtasks.
    pub fn get_partition_count(&self, vertex: usize) -> Option<u32> {
        self.partition_counts[vertex]
    }

    /// Folds each vertex's value into those of its consumers, given the input's index.
    pub fn propagate_downstream<T: Copy>(
        &self,
        values: &mut [T],
        fold: impl Fn(T, T, (usize, usize)) -> T,
    ) {
        for &v in &self.order {
            for (index, input) in self.vertices[v].inputs.iter().enumerate() {
                values[v] = fold(values[v], values[input.from], (v, index));
            }
        }
    }

    /// Folds each vertex's value into those of its producers.
    pub fn propagate_upstream<T: Copy>(&self, values: &mut [T], fold: impl Fn(T, T) -> T) {
        for &v in self.order.iter().rev() {
            for input in &self.vertices[v].inputs {
                values[input.from] = fold(values[input.from], values[v]);
            }
        }
    }

    /// The declared and detected groups.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// Whether the parallelism of vertex `v` differs from that of another member of its group.
    pub fn is_mismatched(&self, v: usize) -> bool {
        let differs =
            |&other: &usize| self.vertices[other].parallelism != self.vertices[v].parallelism;
        let mut groups = self.groups.iter().filter(|group| group.blocker.is_none());
        groups.any(|group| group.members.contains(&v) && group.members.iter().any(differs))
    }

    /// Sets of vertices that scale as one. Each vertex is in exactly one.
    pub fn units(&self) -> &[Vec<usize>] {
        &self.units
    }

    /// The vertices of each slot sharing group.
    pub fn slot_groups(&self) -> &[Vec<usize>] {
        &self.slot_groups
    }

    /// The running parallelism of each vertex.
    pub fn get_parallelism(&self) -> Vec<u32> {
        self.vertices.iter().map(|vertex| vertex.parallelism).collect()
    }

    /// Slots needed at `parallelisms`: the sum of each slot sharing group's highest parallelism.
    pub fn count_slots(&self, parallelisms: &[u32]) -> u32 {
        self.slot_groups.iter().map(|group| self.get_highest_parallelism(group, parallelisms)).sum()
    }

    /// [`Self::count_slots`], rounded up to whole TaskManagers with `slots_per_task_manager` slots.
    pub fn count_allocated_slots(&self, parallelisms: &[u32], slots_per_task_manager: u32) -> u32 {
        self.count_slots(parallelisms).next_multiple_of(slots_per_task_manager)
    }

    /// The minimum number of TaskManagers that hold the job at `parallelisms`.
    pub fn count_task_managers(&self, parallelisms: &[u32], slots_per_task_manager: u32) -> u32 {
        (self.count_allocated_slots(parallelisms, slots_per_task_manager) / slots_per_task_manager)
            .max(1)
    }

    /// The highest of `parallelisms` among those of `vertices` that still run.
    pub fn get_highest_parallelism(&self, vertices: &[usize], parallelisms: &[u32]) -> u32 {
        let running = vertices.iter().filter(|&&v| !self.vertices[v].finished);
        running.map(|&v| parallelisms[v]).max().unwrap_or(0)
    }

    /// For each vertex, the slots of its slot sharing group at `parallelisms`.
    pub fn count_group_slots(&self, parallelisms: &[u32]) -> Vec<u32> {
        let mut group_slots = vec![0; parallelisms.len()];
        for group in &self.slot_groups {
            let highest = self.get_highest_parallelism(group, parallelisms);
            group.iter().for_each(|&v| group_slots[v] = highest);
        }
        group_slots
    }

    /// The highest running parallelism in a unit.
    pub fn get_unit_parallelism(&self, unit: usize) -> u32 {
        self.units[unit].iter().map(|&v| self.vertices[v].parallelism).max().unwrap_or(1)
    }
}

/// Groups indexes by key, in order of first appearance.
fn group_indexes_by<K: Eq + std::hash::Hash>(keys: impl IntoIterator<Item = K>) -> Vec<Vec<usize>> {
    let mut group_by_key = HashMap::new();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, key) in keys.into_iter().enumerate() {
        let group = *group_by_key.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(index);
    }
    groups
}
