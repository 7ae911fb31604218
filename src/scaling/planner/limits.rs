//! The bounds on a vertex's parallelism: safety limits and the user's limits.

use std::sync::Arc;

use crate::scaling::model::Constraints;
use crate::scaling::model::{Graph, Limit, Policy, ShipStrategy, Vertex, VertexRule};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnsafeParallelism {
    #[error("{0:?} and {1:?} are joined by a FORWARD edge, so they need the same parallelism")]
    Forward(String, String),
    #[error("{0:?} and {1:?} are in one group, so they need the same parallelism")]
    Group(String, String),
    #[error("{0:?} must keep its parallelism. {1}")]
    NonParallel(String, String),
    #[error("{0:?} has only {1} partitions")]
    Partitions(String, u32),
    #[error("{0:?} takes a parallelism from 1 to its maxParallelism, {1}")]
    KeyGroups(String, u32),
}

/// Validates a parallelism that Tidemark did not choose. The running parallelism is always valid.
pub fn check_parallelism(graph: &Graph, parallelisms: &[u32]) -> Result<(), UnsafeParallelism> {
    let vertices = graph.vertices();
    let changed = |v: usize| parallelisms[v] != vertices[v].parallelism;
    for (v, vertex) in vertices.iter().enumerate() {
        let name = || vertex.name.clone();
        let mut forward =
            vertex.inputs.iter().filter(|input| input.ship_strategy == ShipStrategy::Forward);
        let unequal =
            |from: usize| parallelisms[from] != parallelisms[v] && (changed(from) || changed(v));
        if let Some(input) = forward.find(|input| unequal(input.from)) {
            return Err(UnsafeParallelism::Forward(vertices[input.from].name.clone(), name()));
        }
        if parallelisms[v] == 0 || parallelisms[v] > vertex.max_parallelism.max(vertex.parallelism)
        {
            return Err(UnsafeParallelism::KeyGroups(name(), vertex.max_parallelism));
        }
        if let Some(rule) = vertex.find_restriction()
            && !vertex.get_unrestricted_range().contains(&parallelisms[v])
        {
            return Err(UnsafeParallelism::NonParallel(name(), rule.describe()));
        }
        if let Some(partitions) = vertex.partitions
            && parallelisms[v] > partitions.max(vertex.parallelism)
        {
            return Err(UnsafeParallelism::Partitions(name(), partitions));
        }
    }
    let groups = graph.groups().iter().filter(|group| group.blocker.is_none());
    for pair in groups.flat_map(|group| group.members.windows(2)) {
        if parallelisms[pair[0]] != parallelisms[pair[1]] && pair.iter().any(|&v| changed(v)) {
            let [one, other] = [0, 1].map(|at| vertices[pair[at]].name.clone());
            return Err(UnsafeParallelism::Group(one, other));
        }
    }
    Ok(())
}

/// The parallelism range of vertices that scale as one, with the limit that sets each end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParallelismBounds {
    pub lowest: (u32, Limit),
    pub highest: (u32, Limit),
    /// Set if the parallelism must not change.
    pub fixed: Option<Limit>,
    /// The minimum for a scheduled event, which justifies a restart. Zero without one.
    pub floor: u32,
}

impl ParallelismBounds {
    pub fn raise_minimum(&mut self, parallelism: u32, limit: Limit) {
        if parallelism > self.lowest.0 {
            self.lowest = (parallelism, limit);
        }
    }

    pub fn lower_maximum(&mut self, parallelism: u32, limit: Limit) {
        if parallelism < self.highest.0 {
            self.highest = (parallelism.max(1), limit);
        }
    }

    /// The nearest allowed parallelism, and the limit if one applied. The upper bound takes
    /// precedence.
    pub fn clamp(&self, parallelism: u32) -> (u32, Option<Limit>) {
        match parallelism {
            _ if parallelism.max(self.lowest.0) > self.highest.0 => {
                (self.highest.0, Some(self.highest.1))
            }
            _ if parallelism < self.lowest.0 => (self.lowest.0, Some(self.lowest.1)),
            _ => (parallelism, None),
        }
    }
}

/// The graph with the declared groups and rescalable vertices, and the declared splits of sources
/// that show no partitions.
pub fn apply_declarations(graph: &Arc<Graph>, policy: &Policy) -> Arc<Graph> {
    let declares = |rule: &VertexRule| {
        rule.splits.is_some() || rule.group.is_some() || rule.rescalable.is_some()
    };
    if policy.source_splits.is_none()
        && policy.rescalable_ids.is_empty()
        && !policy.rules.iter().any(declares)
    {
        return graph.clone();
    }
    let declared =
        graph.vertices().iter().zip(resolve_rules(graph, policy).0).map(|(vertex, rule)| {
            let splits = rule.splits.or(policy.source_splits).filter(|_| vertex.is_source());
            let is_listed =
                || policy.rescalable_ids.iter().any(|id| id.eq_ignore_ascii_case(&vertex.id));
            Vertex {
                partitions: vertex.partitions.or(splits),
                group: rule.group,
                rescalable: rule.rescalable.unwrap_or_else(is_listed),
                ..vertex.clone()
            }
        });
    Graph::new(declared.collect()).map_or_else(|_| graph.clone(), Arc::new)
}

/// The safe parallelism nearest to `desired` for `unit`. The running parallelism counts as safe.
fn find_nearest_safe(graph: &Graph, unit: &[usize], desired: u32) -> u32 {
    let members = unit.iter().map(|&v| &graph.vertices()[v]);
    let floors = members.clone().map(|vertex| *vertex.get_unrestricted_range().start());
    members.map(Vertex::get_max_safe_parallelism).fold(floors.fold(desired, u32::max), u32::min)
}

/// `parallelisms`, with the `deployed` value for each unit that violates a restriction.
pub fn reset_restricted(graph: &Graph, parallelisms: &[u32], deployed: &[u32]) -> Vec<u32> {
    let violates =
        |&v: &usize| !graph.vertices()[v].get_unrestricted_range().contains(&parallelisms[v]);
    let mut result = parallelisms.to_vec();
    for &v in graph.units().iter().filter(|unit| unit.iter().any(violates)).flatten() {
        result[v] = deployed[v];
    }
    result
}

/// `parallelisms`, with each unit that has a pin set to its highest pin, as far as that is safe.
pub fn apply_pins(graph: &Graph, policy: &Policy, parallelisms: &[u32]) -> Vec<u32> {
    let mut parallelisms = parallelisms.to_vec();
    if policy.rules.iter().any(|rule| rule.pin.is_some()) {
        let (resolved, _) = resolve_rules(graph, policy);
        for unit in graph.units() {
            if let Some(pin) = unit.iter().filter_map(|&v| resolved[v].pin).max() {
                let pin = find_nearest_safe(graph, unit, pin);
                unit.iter().for_each(|&v| parallelisms[v] = pin);
            }
        }
    }
    parallelisms
}

/// The vertices with this id, or whose whole name matches this glob.
pub fn find_matching_vertices(graph: &Graph, pattern: &str) -> impl Iterator<Item = usize> {
    (0..graph.vertices().len()).filter(move |&v| {
        let vertex = &graph.vertices()[v];
        vertex.id.eq_ignore_ascii_case(pattern)
            || crate::scaling::model::matches_glob(pattern, &vertex.name)
    })
}

/// The merged rule of each vertex, and the patterns of the rules that match no vertex.
fn resolve_rules(graph: &Graph, policy: &Policy) -> (Vec<VertexRule>, Vec<String>) {
    let mut resolved = vec![VertexRule::default(); graph.vertices().len()];
    let mut unmatched = Vec::new();
    for rule in &policy.rules {
        let mut matched = find_matching_vertices(graph, &rule.pattern).peekable();
        if matched.peek().is_none() {
            unmatched.push(rule.pattern.clone());
        }
        for v in matched {
            let resolved = &mut resolved[v];
            resolved.group = rule.group.clone().or(resolved.group.take());
            (resolved.min, resolved.max) = (rule.min.or(resolved.min), rule.max.or(resolved.max));
            (resolved.floor, resolved.pin) =
                (rule.floor.max(resolved.floor), rule.pin.or(resolved.pin));
            (resolved.exclude, resolved.splits) =
                (rule.exclude.or(resolved.exclude), rule.splits.or(resolved.splits));
            resolved.rescalable = rule.rescalable.or(resolved.rescalable);
            resolved.rollback_min = rule.rollback_min.or(resolved.rollback_min);
            resolved.rollback_max = rule.rollback_max.or(resolved.rollback_max);
        }
    }
    (resolved, unmatched)
}

/// The bounds of each unit of the graph, and the patterns of the rules that match no vertex.
pub fn compute_bounds(
    graph: &Graph,
    policy: &Policy,
    constraints: &Constraints,
) -> (Vec<ParallelismBounds>, Vec<String>) {
    let (resolved, unmatched) = resolve_rules(graph, policy);
    let running = graph.get_parallelism();
    let spare = constraints
        .max_slots
        .map_or(u32::MAX, |max_slots| max_slots.saturating_sub(graph.count_slots(&running)));
    let group_slots = graph.count_group_slots(&running);
    let compute_unit_bounds = |unit: &Vec<usize>| {
        let mut bounds = ParallelismBounds {
            lowest: (1, Limit::Minimum),
            highest: (u32::MAX, Limit::Maximum),
            fixed: None,
            floor: 0,
        };
        for &v in unit {
            narrow_bounds(&mut bounds, &graph.vertices()[v], &resolved[v], policy);
            bounds.lower_maximum(group_slots[v].saturating_add(spare), Limit::Slots);
        }
        bounds
    };
    (graph.units().iter().map(compute_unit_bounds).collect(), unmatched)
}

/// Removes slots from the slot sharing group that grows most, until the job fits in `max_slots`.
/// Each group's bound allows it all the spare slots, so only several together can exceed it.
pub fn trim_to_slots(graph: &Graph, parallelisms: &mut [u32], max_slots: u32) {
    let running = graph.get_parallelism();
    while graph.count_slots(parallelisms) > max_slots {
        let growth = |group: &&Vec<usize>| {
            graph
                .get_highest_parallelism(group, parallelisms)
                .saturating_sub(graph.get_highest_parallelism(group, &running))
        };
        let Some(group) =
            graph.slot_groups().iter().max_by_key(growth).filter(|group| growth(group) > 0)
        else {
            return;
        };
        let slots = graph.get_highest_parallelism(group, parallelisms) - 1;
        for unit in graph.units() {
            if unit.iter().any(|v| parallelisms[*v] > slots && group.binary_search(v).is_ok()) {
                unit.iter().for_each(|&v| parallelisms[v] = slots);
            }
        }
    }
}

fn narrow_bounds(
    bounds: &mut ParallelismBounds,
    vertex: &Vertex,
    rule: &VertexRule,
    policy: &Policy,
) {
    let fixed = [
        (vertex.finished, Limit::Finished),
        (rule.pin.is_some(), Limit::Pinned),
        (rule.exclude == Some(true), Limit::Excluded),
        (vertex.find_restriction().is_some(), Limit::NonParallel),
    ];
    bounds.fixed =
        bounds.fixed.or(fixed.into_iter().find(|(applies, _)| *applies).map(|(_, limit)| limit));

    let min = rule.min.unwrap_or(policy.vertex_min_parallelism.min(rule.max.unwrap_or(u32::MAX)));
    let max = rule.max.unwrap_or(policy.vertex_max_parallelism.max(min));
    // A rollback narrows the user's range, and never moves either end outside it.
    let (min, max) = (
        rule.rollback_min.map_or(min, |floor| floor.min(max).max(min)),
        rule.rollback_max.map_or(max, |ceiling| ceiling.max(min).min(max)),
    );
    bounds.raise_minimum(min, Limit::Minimum);
    if vertex.is_opaque_source() {
        bounds.raise_minimum(vertex.parallelism.min(2).min(max), Limit::UnknownSplits);
    }
    bounds.floor = bounds.floor.max(rule.floor.unwrap_or(0));
    bounds.raise_minimum(bounds.floor, Limit::Event);
    // A vertex that runs above its maximum is not forced below what its load needs.
    bounds.lower_maximum(max.max(vertex.parallelism), Limit::Maximum);
    bounds.lower_maximum(vertex.max_parallelism, Limit::KeyGroups);
    if let Some(partitions) = vertex.partitions {
        bounds.lower_maximum(partitions, Limit::Partitions);
    }
    if let Some(factor) = policy.scale_up_max_factor {
        let largest = (f64::from(vertex.parallelism) * (1.0 + factor) - 1e-9).ceil();
        bounds.lower_maximum(largest as u32, Limit::ScaleUpFactor);
    }
}
