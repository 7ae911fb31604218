//! Diagnoses problems that changing the parallelism would not fix, and recommends changes.

use crate::scaling::estimation::job_model::JobModel;
use crate::scaling::estimation::load::JobLoad;
use crate::scaling::estimation::skew::Skew;
use crate::scaling::model::groups::Group;
use crate::scaling::model::{Finding, FindingKind};
use crate::scaling::model::{Graph, Limit, Observation, ShipStrategy, Vertex, VertexReport};

/// A hot key is not reported while its subtask's utilization is below this.
const MIN_HOT_KEY_UTILIZATION: f64 = 0.5;
/// A rebalance is useful after a producer whose busiest subtask is this far above the mean.
const MIN_REBALANCE_SKEW: f64 = 1.2;

type Diagnosis = Option<(FindingKind, String)>;

/// Adds the findings to `reports`, which already have their measurements. `was_hot` keeps a hot key
/// reported once it has been significant at this parallelism.
pub fn add_findings(
    reports: &mut [VertexReport],
    observation: &Observation,
    load: &JobLoad,
    model: &JobModel,
    was_hot: &mut [bool],
) {
    let graph = &*observation.graph;
    let finding = |(symptom, message)| Finding { kind: symptom, message };
    for group in graph.groups() {
        let fixed = group
            .members
            .iter()
            .find_map(|&v| reports[v].limit.filter(|limit| limit.fixes_parallelism()));
        let diagnoses = [
            diagnose_single_member(graph, group),
            diagnose_group_mismatch(graph, group, fixed),
            diagnose_key_group_mismatch(graph, group),
        ];
        for &v in &group.members {
            reports[v].findings.extend(diagnoses.iter().flatten().cloned().map(finding));
        }
    }
    for unit in graph.units() {
        // Where Flink itself allows no member a second subtask, a restriction changes nothing.
        if unit.iter().any(|&v| graph.vertices()[v].max_parallelism > 1) {
            for &v in unit {
                reports[v].findings.extend(describe_restriction(&graph.vertices()[v]).map(finding));
            }
        }
    }
    for (v, vertex) in graph.vertices().iter().enumerate().filter(|(_, vertex)| !vertex.finished) {
        let (vertex_load, limit) = (&load.vertices[v], reports[v].limit);
        // Skew inherited over a FORWARD edge is reported at its origin.
        let inherits =
            matches!(&vertex.inputs[..], [only] if only.ship_strategy == ShipStrategy::Forward);
        let skew = vertex_load.skew.filter(|_| !inherits);
        was_hot[v] = skew.is_some_and(|skew| skew.hot)
            && (was_hot[v]
                || vertex_load.busiest >= MIN_HOT_KEY_UTILIZATION
                || limit == Some(Limit::HotKey));
        let diagnoses = [
            skew.filter(|_| was_hot[v]).map(describe_hot_key),
            skew.filter(|skew| skew.keyed && skew.has_idle_subtasks)
                .map(|skew| describe_too_few_keys(vertex, skew)),
            skew.filter(|skew| skew.uneven)
                .and_then(|_| diagnose_uneven_key_groups(vertex, graph.get_partition_count(v)?)),
            diagnose_too_few_partitions(
                vertex,
                skew,
                limit.filter(|_| vertex_load.capacity < Some(vertex_load.required_capacity)),
            ),
            (vertex_load.ineffective
                && !skew.is_some_and(|skew| skew.hot || skew.has_idle_subtasks))
            .then(describe_external_system),
            diagnose_needless_rebalance(observation, load, model, v).filter(|_| {
                vertex
                    .inputs
                    .iter()
                    .all(|input| reports[input.from].recommended == reports[v].recommended)
            }),
        ];
        reports[v].findings.extend(diagnoses.into_iter().flatten().map(finding));
    }
}

fn describe_restriction(vertex: &Vertex) -> Diagnosis {
    let rule = vertex.find_restriction().filter(|_| !vertex.finished)?;
    let message = format!("It stays at parallelism {}. {}", vertex.parallelism, rule.describe());
    Some((FindingKind::NonParallelOperator, message))
}

/// The members with the minimum and the maximum `key`, if they differ.
fn find_extremes<'a>(
    graph: &'a Graph,
    group: &Group,
    key: fn(&&Vertex) -> u32,
) -> Option<[&'a Vertex; 2]> {
    let members = group.members.iter().map(|&v| &graph.vertices()[v]);
    let (min, max) = (members.clone().min_by_key(key)?, members.max_by_key(key)?);
    (key(&min) != key(&max)).then_some([min, max])
}

fn diagnose_single_member(graph: &Graph, group: &Group) -> Diagnosis {
    let [only] = group.members[..] else { return None };
    let name = graph.vertices()[only].group.as_ref()?;
    Some((
        FindingKind::GroupMismatch,
        format!("No other vertex is in its group, {name:?}. Check spec.vertices."),
    ))
}

fn diagnose_group_mismatch(graph: &Graph, group: &Group, fixed: Option<Limit>) -> Diagnosis {
    let [lowest, highest] = find_extremes(graph, group, |vertex| vertex.parallelism)?;
    let remedy = match group.blocker.map(|v| &graph.vertices()[v]) {
        Some(blocker) if blocker.find_restriction().is_some() => format!(
            "Each is scaled separately, because {} must keep its parallelism (NonParallelOperator).",
            blocker.quote_name()
        ),
        Some(blocker) => format!(
            "Each is scaled separately, because {} cannot go above {}. Raise its maxParallelism or its \
             partitions.",
            blocker.quote_name(),
            blocker.get_max_safe_parallelism()
        ),
        None if fixed.is_some() => {
            format!("They stay so, because of one of them: {}.", fixed?.describe())
        }
        None if group.is_hudi => "Hudi feeds its writers evenly only when the two are equal. Auto \
                                  mode aligns them; in the job, set write.bucket_assign.tasks to \
                                  write.tasks."
            .into(),
        None => "Auto mode aligns them; in the job, give them one parallelism.".into(),
    };
    let [lowest, highest] =
        [lowest, highest].map(|v| format!("{} runs at {}", v.quote_name(), v.parallelism));
    Some((FindingKind::GroupMismatch, format!("{lowest} and {highest}. {remedy}")))
}

fn diagnose_key_group_mismatch(graph: &Graph, group: &Group) -> Diagnosis {
    let [min_text, max] =
        find_extremes(graph, group, |vertex| vertex.max_parallelism)?.map(|vertex| {
            format!("{} has maxParallelism {}", vertex.quote_name(), vertex.max_parallelism)
        });
    let message = format!(
        "{min_text} and {max}, so one key goes to different subtasks of the two. Set \
         pipeline.max-parallelism. Flink cannot restore keyed state under another value."
    );
    Some((FindingKind::MaxParallelismMismatch, message))
}

fn describe_hot_key(
    Skew { distribution: spread, even_share: due, .. }: Skew,
) -> (FindingKind, String) {
    let message = format!(
        "Subtask {} gets {:.0}% of the records, where {:.0}% would be even. More subtasks do not \
         split a key: add a salt to it and merge the results, or aggregate before the keyBy.",
        spread.busiest_subtask,
        100.0 * spread.share,
        100.0 * due,
    );
    (FindingKind::HotKey, message)
}

fn describe_too_few_keys(vertex: &Vertex, skew: Skew) -> (FindingKind, String) {
    let message = format!(
        "{} of its {} subtasks get no records, so it is not scaled up for its load. Choose a key with more \
         values, or more buckets.",
        skew.distribution.idle_subtasks, vertex.parallelism
    );
    (FindingKind::TooFewKeys, message)
}

fn diagnose_uneven_key_groups(vertex: &Vertex, groups: u32) -> Diagnosis {
    let (parallelism, divides) =
        (vertex.parallelism, |parallelism: &u32| groups.is_multiple_of(*parallelism));
    let (below, above) =
        ((1..parallelism).rev().find(divides)?, (parallelism..=groups).find(divides)?);
    let message = format!(
        "Of {groups} key groups, some of its {parallelism} subtasks have {} and others {}. Run it at a \
         divisor, {below} or {above}, or set scaling.parallelism-alignment.mode to EVENLY_SPREAD.",
        groups.div_ceil(parallelism),
        groups / parallelism,
    );
    Some((FindingKind::UnevenKeyGroups, message))
}

fn diagnose_too_few_partitions(
    vertex: &Vertex,
    skew: Option<Skew>,
    limit: Option<Limit>,
) -> Diagnosis {
    let parallelism = vertex.parallelism;
    let evidence =
        match (vertex.partitions, skew.filter(|skew| skew.has_idle_subtasks && vertex.is_source()))
        {
            (Some(count), _) if count < parallelism => {
                format!("It has {count} partitions for {parallelism} subtasks")
            }
            (Some(count), _) if limit == Some(Limit::Partitions) => {
                format!("Its load needs more subtasks than its {count} partitions allow")
            }
            (_, Some(skew)) => {
                format!(
                    "{} of its {parallelism} subtasks read nothing",
                    skew.distribution.idle_subtasks
                )
            }
            _ => return None,
        };
    let message = format!(
        "{evidence}. Spread the input over more partitions, or put any work that is chained to the \
         source behind a rebalance()."
    );
    Some((FindingKind::TooFewPartitions, message))
}

fn describe_external_system() -> (FindingKind, String) {
    let message = "Its records are spread evenly, yet its last scale-up added no throughput: the \
                   subtasks wait for something that they share. Raise the limits of the system \
                   that it calls, or batch the calls.";
    (FindingKind::SlowExternalSystem, message.into())
}

/// Never for a keyed edge, whose removal would change the results.
fn diagnose_needless_rebalance(
    observation: &Observation,
    load: &JobLoad,
    model: &JobModel,
    v: usize,
) -> Diagnosis {
    let (vertex, counters) = (&observation.graph.vertices()[v], &observation.counters[v]);
    let [input] = &vertex.inputs[..] else { return None };
    let producer = &observation.graph.vertices()[input.from];
    let chains = input.ship_strategy == ShipStrategy::Rebalance
        && (producer.parallelism, &producer.slot_group) == (vertex.parallelism, &vertex.slot_group);
    let corrects_skew = model.vertices[input.from].capacity.skew() >= MIN_REBALANCE_SKEW
        || load.vertices[input.from].skew.is_some_and(|skew| {
            f64::from(skew.distribution.share * producer.parallelism as f32) >= MIN_REBALANCE_SKEW
        });
    // Without the rebalance, the producer's limit would be this vertex's too.
    let may_outgrow = producer.get_max_safe_parallelism() <= vertex.parallelism;
    let bytes = load.vertices[v].demand * counters.bytes_in / counters.records_in.max(1.0);
    (chains && !corrects_skew && !may_outgrow && bytes >= 1.0).then(|| {
        let message = format!(
            "A rebalance joins it to {}, which also runs at {}. Chained, they would not serialize \
             and send {}/s, and would scale as one. Remove the rebalance(), and give both one \
             parallelism in the job.",
            producer.quote_name(),
            producer.parallelism,
            crate::format::format_bytes(bytes),
        );
        (FindingKind::NeedlessRebalance, message)
    })
}
