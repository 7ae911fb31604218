//! Matches vertices to their predecessors in an earlier version of the job.
//!
//! Flink derives ids from the graph's shape, so a small edit of a job can change them all.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::vertex::Vertex;

/// Names are truncated to this many characters in status.
const MAX_NAME_LENGTH: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VertexIdentity {
    pub id: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
}

impl VertexIdentity {
    pub fn from_vertex(vertex: &Vertex) -> Self {
        let name = format!("{:.MAX_NAME_LENGTH$}", vertex.name);
        Self { id: vertex.id.clone(), name, topics: vertex.topics.clone() }
    }
}

/// For each vertex of `graph`, the index in `old` of its predecessor: the vertex with its id, or
/// else the only one with its name, or else the only source with its topics.
pub fn find_predecessors(old: &[VertexIdentity], graph: &Graph) -> Vec<Option<usize>> {
    let new: Vec<VertexIdentity> =
        graph.vertices().iter().map(VertexIdentity::from_vertex).collect();
    let keys: [fn(&VertexIdentity) -> String; 3] = [
        |vertex| vertex.id.clone(),
        |vertex| strip_node_numbers(&vertex.name),
        |vertex| vertex.topics.join("\n"),
    ];
    let mut predecessors = vec![None; new.len()];
    let mut is_matched = vec![false; old.len()];
    for key in keys {
        let (mut old_indexes, mut new_indexes) = (HashMap::new(), HashMap::new());
        for (side, indexes) in [(old, &mut old_indexes), (&new[..], &mut new_indexes)] {
            for (index, vertex) in side.iter().enumerate() {
                // A key that two vertices share identifies neither.
                indexes.entry(key(vertex)).and_modify(|only| *only = None).or_insert(Some(index));
            }
        }
        for (key, successor) in new_indexes.into_iter().filter(|(key, _)| !key.is_empty()) {
            if let (Some(successor), Some(&Some(predecessor))) = (successor, old_indexes.get(&key))
                && predecessors[successor].is_none()
                && !std::mem::replace(&mut is_matched[predecessor], true)
            {
                predecessors[successor] = Some(predecessor);
            }
        }
    }
    predecessors
}

/// Removes the node numbers, as in `Calc[12]`, that SQL reassigns in each version.
fn strip_node_numbers(name: &str) -> String {
    let name = format!("{name:.MAX_NAME_LENGTH$}");
    let mut parts = name.split('[');
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| {
        let after = part.trim_start_matches(|c: char| c.is_ascii_digit());
        if after.is_empty() || after.starts_with(']') { after } else { part }
    });
    // Longer numbers shift the truncation point, so the end of a long name is ignored.
    let stripped = std::iter::once(first).chain(rest).collect::<Vec<_>>().join("[");
    stripped.chars().take(MAX_NAME_LENGTH * 3 / 4).collect()
}
