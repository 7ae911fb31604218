//! Converting a poll's results to status, and detecting significant changes in it.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::api::{Advice, LagStatus, StreamJobStatus, VertexStatus, build_condition};
use crate::controller::hash::compute_hash;
use crate::controller::observe::memory::adviser::MemoryAdviceKind;
use crate::controller::storage::status_codec;
use crate::format::{convert_to_seconds, round_to_timestamp, sanitize_text};
use crate::rescale::PendingEvent;
use crate::scaling::{
    Evaluation, Finding, Graph, Hold, Lag, ParallelismMap, Reason, ReasonCategory,
    ScaleDownWindows, Seconds, VertexReport,
};
use crate::scaling::{FindingKind, VertexIdentity};
use crate::settings::{self};

const MAX_NOTES: usize = 64;
const MAX_NOTE_LENGTH: usize = 512;
/// Over all of a job's vertices.
const MAX_FINDINGS: usize = 128;
const MAX_NAME_LENGTH: usize = 256;
/// Status must stay small. A name or topic list over these limits is omitted, and so cannot match
/// its vertex in a new version of the job.
const MAX_FULL_NAME_LENGTH: usize = 2048;
/// Bytes, shared equally among a job's vertices.
const FULL_NAME_BUDGET: usize = 256_000;
const MAX_TOPICS: usize = 64;
pub const MAX_MESSAGE_LENGTH: usize = 2048;

/// Lists the running vertices, without measurements. A removed vertex is kept in `former_vertices`
/// while `spec` has a parallelism for it.
pub fn set_graph(
    status: &mut StreamJobStatus,
    graph: &Graph,
    spec: &ParallelismMap,
    built_in: Option<&ParallelismMap>,
    former_vertices: &mut Vec<VertexIdentity>,
) {
    let indexes: HashMap<_, usize> = graph.vertices().iter().map(|v| &v.id).zip(0..).collect();
    let (mut known, mut removed) =
        (vec![VertexStatus::default(); graph.vertices().len()], Vec::new());
    for previous in status.vertices.drain(..) {
        match indexes.get(&previous.id) {
            Some(&index) => known[index] = previous,
            None => removed.push(previous),
        }
    }
    status.vertices.reserve_exact(known.len());
    let max_full_name_length = MAX_FULL_NAME_LENGTH.min(FULL_NAME_BUDGET / known.len());
    for (vertex, known) in graph.vertices().iter().zip(known) {
        let name = sanitize_text(&vertex.name, MAX_NAME_LENGTH);
        let shortened = name != vertex.name && vertex.name.len() <= max_full_name_length;
        // Topics come from metrics, which a job that has just started lacks.
        let has_topics = (1..=MAX_TOPICS).contains(&vertex.topics.len());
        status.vertices.push(VertexStatus {
            id: vertex.id.clone(),
            name,
            full_name: shortened.then(|| vertex.name.clone()),
            topics: if has_topics { vertex.topics.clone() } else { known.topics },
            parallelism: vertex.parallelism,
            built_in: built_in.and_then(|parallelism| parallelism.get(&vertex.id).copied()),
            scale_down: known.scale_down,
            findings: if known.parallelism == vertex.parallelism {
                known.findings
            } else {
                Vec::new()
            },
            ..VertexStatus::default()
        });
    }
    for (members, unit) in graph.units().iter().filter(|members| members.len() > 1).zip(1..) {
        members.iter().for_each(|&v| status.vertices[v].unit = Some(unit));
    }
    former_vertices.extend(removed.into_iter().map(|removed| VertexIdentity {
        id: removed.id,
        name: removed.full_name.unwrap_or(removed.name),
        topics: removed.topics,
    }));
    let is_running = |id: &String| indexes.contains_key(id);
    former_vertices.retain(|former| spec.contains_key(&former.id) && !is_running(&former.id));
    status.slots = Some(graph.count_slots(&graph.get_parallelism()));
}

/// Without an `evaluation`, every measurement is unknown. It must be of the graph that was set
/// last.
pub fn set_measurements(status: &mut StreamJobStatus, evaluation: Option<&Evaluation>) {
    let unknown = VertexReport::default();
    for (index, vertex) in status.vertices.iter_mut().enumerate() {
        let report = evaluation.and_then(|e| e.vertices.get(index)).unwrap_or(&unknown);
        vertex.recommended = report.recommended;
        vertex.limit = report.limit.map(|limit| <&str>::from(limit).into());
        vertex.demand = report.demand.and_then(round_measurement);
        vertex.forecast = report.forecast.and_then(round_measurement);
        vertex.capacity = report.capacity.and_then(round_measurement);
        vertex.busy = report.busy.and_then(round_measurement);
        vertex.lag = report.lag.map(|lag| match lag {
            Lag::Unknown => LagStatus { state: "Unknown".into(), records: None, seconds: None },
            Lag::Known { records, seconds } => LagStatus {
                state: "Known".into(),
                records: round_measurement(records),
                seconds: round_measurement(seconds),
            },
        });
        if let Some(window) = &report.scale_down {
            vertex.scale_down = Some(status_codec::encode_window(&window.state, window.not_before));
        }
    }
    status.backlog_drained_at = evaluation.and_then(|e| e.drained_at).map(round_to_timestamp);
    if let Some(evaluation) = evaluation {
        status.restart_seconds = round_measurement(evaluation.restart_time);
        status.unmatched_rules = evaluation.unmatched_rules.clone();
    }
}

/// Cost-saving advice causes neither an event nor a write, as a whole fleet may get it at once.
fn is_cost_saving(advice: &Advice) -> bool {
    advice.kind.parse() == Ok(FindingKind::NeedlessRebalance)
        || advice.kind.parse() == Ok(MemoryAdviceKind::TaskManagerResizable)
}

/// Returns the kind and the message of each new piece of advice.
pub fn replace_advice<K>(shown: &mut Vec<Advice>, advice: Vec<(K, Advice)>) -> Vec<(K, String)> {
    let previous = std::mem::replace(shown, Vec::with_capacity(advice.len()));
    let mut new_advice = Vec::new();
    for (kind, mut advice) in advice {
        advice.message = sanitize_text(&advice.message, MAX_NOTE_LENGTH);
        if !is_cost_saving(&advice) && previous.iter().all(|old| old.kind != advice.kind) {
            new_advice.push((kind, advice.message.clone()));
        }
        shown.push(advice);
    }
    new_advice
}

/// Returns an event for each finding that is new.
pub fn set_findings(status: &mut StreamJobStatus, evaluation: &Evaluation) -> Vec<PendingEvent> {
    let (mut events, mut remaining) = (Vec::new(), MAX_FINDINGS);
    let reports = status.vertices.iter_mut().zip(&evaluation.vertices);
    for (vertex, report) in reports.filter(|(_, report)| report.demand.is_some()) {
        let found =
            report.findings.iter().take(remaining).map(|Finding { kind: symptom, message }| {
                let (kind, message) = (<&str>::from(symptom).into(), message.clone());
                (*symptom, Advice { kind, message, ..Advice::default() })
            });
        for (symptom, message) in replace_advice(&mut vertex.findings, found.collect()) {
            events.push(PendingEvent::warning(
                symptom.into(),
                format!("{:.60}: {message}", vertex.name),
            ));
        }
        remaining -= vertex.findings.len();
    }
    events
}

/// `gap` has the scale-down interval and the time of a poll without an evaluation. Such time does
/// not count towards a scale-down window, so it delays each scale-down.
pub fn set_windows(
    status: &mut StreamJobStatus,
    windows: &ScaleDownWindows,
    gap: Option<(Seconds, Seconds)>,
) {
    for vertex in &mut status.vertices {
        let not_before =
            vertex.scale_down.as_ref().map_or(0.0, |shown| convert_to_seconds(shown.not_before));
        vertex.scale_down = windows.open.get(&vertex.id).map(|window| {
            let earliest = gap.map_or(0.0, |(interval, now)| now + interval - window.counted);
            status_codec::encode_window(window, not_before.max(earliest))
        });
    }
    status.last_scale_down_at = windows.last_scale_down_at.map(round_to_timestamp);
}

/// Returns one event for the notes that status did not have yet.
pub fn set_notes(
    status: &mut StreamJobStatus,
    notes: &[settings::SettingNote],
) -> Option<PendingEvent> {
    let mut notes: Vec<_> = notes.iter().collect();
    // Status and events are both truncated, so warnings go first.
    notes.sort_by_key(|note| !note.kind.is_warning());
    notes.truncate(MAX_NOTES);
    let shown = |note: &settings::SettingNote| sanitize_text(&note.to_string(), MAX_NOTE_LENGTH);
    let previous = std::mem::replace(&mut status.notes, notes.iter().map(|n| shown(n)).collect());
    notes.retain(|note| !previous.contains(&shown(note)));
    let event =
        if notes.first()?.kind.is_warning() { PendingEvent::warning } else { PendingEvent::normal };
    let each: Vec<_> = notes.iter().map(|note| format!("{} is {}", note.key, note.kind)).collect();
    Some(event("SettingsNoted", format!("See status.notes: {}.", each.join("; "))))
}

/// Rounds to two decimals. `None` unless finite, as JSON has no infinity.
fn round_measurement(value: f64) -> Option<f64> {
    Some((value * 100.0).round() / 100.0).filter(|value| value.is_finite())
}

/// `Reconciling` and `Stalled` exist only while they are true, as kstatus expects.
pub fn set_conditions(
    status: &mut StreamJobStatus,
    hold: &Hold,
    evaluated: bool,
    is_auto: bool,
    now: Seconds,
) {
    let category = hold.reason.get_category();
    let ready = matches!(
        category,
        ReasonCategory::Steady | ReasonCategory::Measuring | ReasonCategory::Limited
    );
    let measuring = category == ReasonCategory::Measuring || hold.reason == Reason::MetricsMissing;
    let able = (ready || hold.reason == Reason::HistoryNotStored) && is_auto;
    // The flag marks the conditions from which a person or a tool reads the message.
    let desired = [
        ("Ready", Some(ready), true),
        ("ScalingActive", Some(evaluated && !measuring), false),
        ("AbleToScale", Some(able), false),
        ("ScalingLimited", Some(category == ReasonCategory::Limited), false),
        ("Reconciling", (category == ReasonCategory::Changing).then_some(true), true),
        ("Stalled", (category == ReasonCategory::Stalled).then_some(true), true),
    ];
    let previous = std::mem::take(&mut status.conditions);
    for (kind, is_true, has_message) in desired {
        let Some(is_true) = is_true else { continue };
        let message =
            if has_message { sanitize_text(&hold.message, MAX_MESSAGE_LENGTH) } else { "".into() };
        let (reason, generation) = ((hold.reason.into(), message), status.observed_generation);
        status.conditions.push(build_condition(
            &previous,
            (kind, is_true),
            reason,
            generation,
            round_to_timestamp(now),
        ));
    }
}

/// The hold that the `Ready` condition shows.
pub fn get_reported_hold(status: &StreamJobStatus) -> Option<Hold> {
    let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready")?;
    Some(Hold::new(ready.reason.parse().ok()?, &ready.message))
}

/// A summary of the written status, sufficient to decide whether another write is needed.
pub struct StatusDigest {
    pub observed_at: Option<Timestamp>,
    /// The hash of all fields but `observed_at`.
    full_hash: u64,
    stable_hash: u64,
}

impl StatusDigest {
    pub fn new(status: &StreamJobStatus) -> Self {
        let (observed_at, stable_hash) =
            (status.observed_at, hash_status(&strip_volatile_fields(status)));
        Self { observed_at, full_hash: hash_measurements(status), stable_hash }
    }

    pub fn has_same_measurements(&self, status: &StreamJobStatus) -> bool {
        self.full_hash == hash_measurements(status)
    }

    /// Whether `status` differs in more than the fields that change at every poll. Scale-down
    /// windows are compared by [`ScaleDownWindows::must_replace`].
    pub fn differs_from(&self, status: &StreamJobStatus) -> bool {
        self.stable_hash != hash_status(&strip_volatile_fields(status))
    }
}

fn hash_measurements(status: &StreamJobStatus) -> u64 {
    hash_status(&StreamJobStatus { observed_at: None, ..status.clone() })
}

fn hash_status(status: &StreamJobStatus) -> u64 {
    compute_hash(serde_json::to_vec(status).ok())
}

fn strip_volatile_fields(status: &StreamJobStatus) -> StreamJobStatus {
    let mut stable = StreamJobStatus {
        observed_at: None,
        restart_seconds: None,
        recommended_slots: None,
        backlog_drained_at: status.backlog_drained_at.map(|_| round_to_timestamp(0.0)),
        ..status.clone()
    };
    // A failed rescale's message is stable, and says whether Tidemark has given up.
    for condition in &mut stable.conditions {
        if condition.reason.parse() != Ok(Reason::RescaleFailed) {
            condition.message.clear();
        }
    }
    if let Some(verification) = &mut stable.verification {
        verification.down_seconds = (verification.down_seconds / 60.0).floor();
    }
    let kinds = |all: &[Advice]| {
        let significant = all.iter().filter(|it| !is_cost_saving(it));
        significant.map(|it| Advice { kind: it.kind.clone(), ..Advice::default() }).collect()
    };
    stable.memory = kinds(&stable.memory);
    for vertex in &mut stable.vertices {
        *vertex = VertexStatus {
            findings: kinds(&vertex.findings),
            id: std::mem::take(&mut vertex.id),
            topics: std::mem::take(&mut vertex.topics),
            parallelism: vertex.parallelism,
            unit: vertex.unit,
            built_in: vertex.built_in,
            // Below the running parallelism, only the scale-down window's target is significant.
            recommended: vertex.recommended.map(|parallelism| parallelism.max(vertex.parallelism)),
            lag: vertex.lag.take().map(|lag| LagStatus { records: None, seconds: None, ..lag }),
            ..VertexStatus::default()
        };
    }
    stable
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_status(reason: Reason, demand: f64, recommended: u32) -> StreamJobStatus {
        let (demand, recommended) = (Some(demand), Some(recommended));
        let vertex = VertexStatus { parallelism: 8, demand, recommended, ..Default::default() };
        let mut status = StreamJobStatus { vertices: vec![vertex], ..Default::default() };
        set_conditions(&mut status, &Hold::new(reason, format!("{demand:?}")), true, true, 0.0);
        status
    }

    #[test]
    fn settings_notes_are_published_once_and_removed_with_their_options() {
        let mut status = StreamJobStatus::default();
        let mut poll = |keys: &[&str]| {
            let fleet = keys.iter().map(|key| (key.to_string(), "1".into())).collect();
            let layers = settings::SettingLayers { fleet, ..Default::default() };
            let notes = settings::Settings::resolve(&layers).unwrap().notes;
            (set_notes(&mut status, &notes), status.notes.len())
        };
        let (old, plugin) = ("history.max.age", "scaling.custom-executors");
        let message = format!("See status.notes: {old} is superseded.");
        assert_eq!(poll(&[old]), (Some(PendingEvent::normal("SettingsNoted", message)), 1));
        assert_eq!(poll(&[old]), (None, 1));
        let message = format!("See status.notes: {plugin} is unsupported.");
        assert_eq!(
            poll(&[old, plugin]),
            (Some(PendingEvent::warning("SettingsNoted", message)), 2)
        );
        assert_eq!(poll(&[]), (None, 0));
    }

    #[test]
    fn drifting_measurements_cause_no_write() {
        let stored = StatusDigest::new(&build_status(Reason::ScaleDownWindow, 100.0, 5));
        assert!(!stored.differs_from(&build_status(Reason::ScaleDownWindow, 83.0, 4)));
        assert!(stored.differs_from(&build_status(Reason::ScaleDownWindow, 100.0, 9)));
        assert!(stored.differs_from(&build_status(Reason::NoSlotsFreed, 100.0, 5)));
    }

    #[test]
    fn advice_is_published_once_unless_it_only_saves_cost() {
        let mut status = StreamJobStatus::default();
        let mut advise = |kind: &str| {
            let written = StatusDigest::new(&status);
            let advice = Advice { kind: kind.into(), ..Advice::default() };
            (
                replace_advice(&mut status.memory, vec![((), advice)]).len(),
                written.differs_from(&status),
            )
        };
        assert_eq!(
            ["TaskManagerResizable", "GcPressure", "GcPressure"].map(&mut advise),
            [(0, false), (1, true), (0, false)]
        );
    }

    #[test]
    fn a_transition_time_moves_only_when_its_condition_flips() {
        let mut status = StreamJobStatus::default();
        let mut ready_since = |reason, now| {
            set_conditions(&mut status, &Hold::new(reason, ""), true, true, now);
            let stalled = status.conditions.iter().any(|condition| condition.type_ == "Stalled");
            (convert_to_seconds(status.conditions[0].last_transition_time.0), stalled)
        };
        assert_eq!(ready_since(Reason::WithinTarget, 1.0), (1.0, false));
        assert_eq!(ready_since(Reason::ScaleDownWindow, 2.0), (1.0, false));
        assert_eq!(ready_since(Reason::InvalidSettings, 3.0), (3.0, true));
        assert_eq!(ready_since(Reason::FlinkSlow, 4.0), (3.0, false));
    }
}
