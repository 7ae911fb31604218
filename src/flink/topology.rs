//! Builds the job graph from the current plan and the FORWARD edges of earlier plans.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::wire::{FlinkId, JobDetails};
use crate::scaling::{Graph, GraphError, Input, ShipStrategy, Vertex, match_operators};

#[derive(Default)]
pub struct Topology {
    /// The consumer and input index of each edge ever observed as FORWARD. Flink 2 reports such an
    /// edge as REBALANCE while its ends differ in parallelism, and without this record they would
    /// never be realigned.
    forward: HashSet<(FlinkId, usize)>,
    graph: Option<Arc<Graph>>,
}

impl Topology {
    /// The vertices in the order of `job.vertices`, without source metadata. `None` while the plan
    /// is incomplete.
    pub fn build_vertices(&mut self, job: &JobDetails) -> Result<Option<Vec<Vertex>>, GraphError> {
        let nodes: HashMap<_, _> = job.nodes().iter().map(|node| (&node.id, node)).collect();
        let indexes: HashMap<_, _> = job.vertices.iter().map(|v| &v.id).zip(0..).collect();
        let mut vertices = Vec::with_capacity(job.vertices.len());
        for vertex in &job.vertices {
            let Some(node) = nodes.get(&vertex.id) else { return Ok(None) };
            let inputs = node.inputs.iter().enumerate().map(|(input_index, edge)| {
                let from = indexes.get(&edge.id);
                let from = *from.ok_or_else(|| GraphError::UnknownInput(vertex.id.to_string()))?;
                Ok(Input {
                    from,
                    ship_strategy: self
                        .classify_strategy((vertex.id.clone(), input_index), &edge.ship_strategy),
                })
            });
            let inputs: Vec<Input> = inputs.collect::<Result<_, _>>()?;
            let producers =
                Vec::from_iter(inputs.iter().map(|input| &*job.vertices[input.from].name));
            let description = node.description.as_deref().unwrap_or_default();
            vertices.push(Vertex {
                id: vertex.id.to_string(),
                name: vertex.name.clone(),
                parallelism: vertex.get_parallelism(),
                max_parallelism: vertex.max_parallelism.try_into().unwrap_or(0),
                slot_group: vertex.slot_group.clone(),
                inputs,
                operator_rule: match_operators(&vertex.name, description, &producers),
                finished: vertex.is_finished(),
                ..Vertex::default()
            });
        }
        Ok(Some(vertices).filter(|vertices| !vertices.is_empty()))
    }

    /// Returns the cached `Arc` if `vertices` is unchanged.
    pub fn build_graph(&mut self, vertices: Vec<Vertex>) -> Result<Arc<Graph>, GraphError> {
        match &self.graph {
            Some(graph) if graph.vertices() == vertices => Ok(graph.clone()),
            // Cloning drops the vectors' excess capacity.
            _ => Ok(self.graph.insert(Arc::new(Graph::new(vertices)?.clone())).clone()),
        }
    }

    fn classify_strategy(&mut self, input: (FlinkId, usize), strategy: &str) -> ShipStrategy {
        match strategy {
            "FORWARD" => {
                self.forward.insert(input);
                ShipStrategy::Forward
            }
            "HASH" => ShipStrategy::Hash,
            "GLOBAL" => ShipStrategy::Global,
            _ if self.forward.contains(&input) => ShipStrategy::Forward,
            "REBALANCE" => ShipStrategy::Rebalance,
            "RESCALE" => ShipStrategy::Rescale,
            "BROADCAST" | "SHUFFLE" | "" => ShipStrategy::Other,
            // SQL's partitioner for binary rows appends the names of the key columns.
            _ if strategy.starts_with("HASH[") => ShipStrategy::Other,
            // CUSTOM, or the `toString()` of a connector's own `StreamPartitioner`.
            _ => ShipStrategy::Custom,
        }
    }
}
