//! Vertices that scale as one though no FORWARD edge joins them.

use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;

use super::vertex::{ShipStrategy, Vertex};

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub members: Vec<usize>,
    /// It is Hudi's bucket assigner and its writer, in that order.
    pub is_hudi: bool,
    /// A vertex that cannot reach the group's highest parallelism. If set, members scale
    /// separately.
    pub blocker: Option<usize>,
}

/// Hudi's assigner generates file ids that hash to its own subtask index, so it reaches the writer
/// of that index only at equal parallelism. The consistent hashing assigner does not.
fn feeds_by_index(assigner: &Vertex, writer: &Vertex) -> bool {
    writer.name.contains("stream_write")
        && assigner.name.contains("bucket_assigner")
        && !assigner.name.contains("consistent_bucket_assigner")
        && [assigner, writer].iter().all(|vertex| vertex.group.as_deref() != Some(""))
}

/// Finds the groups, and merges in `unit_sets` each group that has no blocker.
pub(in crate::scaling) fn build_groups(
    vertices: &[Vertex],
    unit_sets: &mut UnionFind<usize>,
) -> Vec<Group> {
    let (mut candidates, mut declared) = (Vec::new(), BTreeMap::<&str, Vec<usize>>::new());
    for (v, vertex) in vertices.iter().enumerate().filter(|(_, vertex)| !vertex.finished) {
        let keyed = vertex.inputs.iter().filter(|input| input.ship_strategy == ShipStrategy::Hash);
        let assigners = keyed.filter(|input| feeds_by_index(&vertices[input.from], vertex));
        candidates.extend(assigners.map(|input| (vec![input.from, v], true)));
        if let Some(name) = vertex.group.as_deref().filter(|name| !name.is_empty()) {
            declared.entry(name).or_default().push(v);
        }
    }
    candidates.extend(declared.into_values().map(|members| (members, false)));
    let build_group = |(members, is_hudi): (Vec<usize>, bool)| {
        let mut is_joined = vec![false; vertices.len()];
        members.iter().for_each(|&v| is_joined[unit_sets.find_mut(v)] = true);
        let mut joined = (0..vertices.len()).filter(|&v| is_joined[unit_sets.find(v)]);
        let highest = joined.clone().map(|v| vertices[v].parallelism).max().unwrap_or(0);
        let blocker = joined.find(|&v| vertices[v].get_max_safe_parallelism() < highest);
        for &v in members.iter().filter(|_| blocker.is_none()) {
            unit_sets.union(members[0], v);
        }
        Group { members, is_hudi, blocker }
    };
    candidates.into_iter().map(build_group).collect()
}
