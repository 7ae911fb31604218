//! Every setting, and every option of the built-in autoscaler.
//!
//! Parsing, defaults, bounds and both pages of docs come from this table.

use super::NoteKind::{self, BuiltInSwitch, Superseded, Unsupported};
use super::field::SettingType;
use super::{Settings, ValueError, value};
use crate::format::{format_size, parse_quantity};
use crate::scaling::{Seconds, VertexRule};

const HOUR: Seconds = 3600.0;
const DAY: Seconds = 24.0 * HOUR;
/// Flink's own limit.
const MAX_PARALLELISM: u32 = 32_768;

pub(super) struct Setting {
    pub key: &'static str,
    pub old_names: &'static [&'static str],
    pub default: Option<&'static str>,
    /// Set if the built-in autoscaler has the option too: its default, and the extra values it
    /// accepts.
    pub built_in: Option<(Option<&'static str>, BuiltInLeniency)>,
    pub field: SettingType,
    pub description: &'static str,
}

/// The values that a [`SettingType`] rejects but the built-in autoscaler accepts.
#[derive(Clone, Copy)]
pub(super) enum BuiltInLeniency {
    Nothing,
    /// Numbers within these bounds, which are clamped to the field's.
    Within(f64, f64),
    /// Any text: the kind of note, the reason, and a function that returns the substitute.
    Anything(NoteKind, &'static str, fn(&str) -> String),
}

const SHARES: BuiltInLeniency = BuiltInLeniency::Within(0.0, 1.0);
const NON_NEGATIVE: BuiltInLeniency = BuiltInLeniency::Within(0.0, f64::INFINITY);
const INTEGERS: BuiltInLeniency = BuiltInLeniency::Within(i32::MIN as f64, i32::MAX as f64);

/// An option of the built-in autoscaler that sets nothing, and what Tidemark does `instead`.
const fn build_noted_option(key: &'static str, kind: NoteKind, instead: &'static str) -> Setting {
    let field = SettingType::NoteOnly(kind);
    Setting { key, old_names: &[], default: None, built_in: None, field, description: instead }
}

const RESTARTS: &str = "Restarts are always measured, as the median of the last five, unless \
                        restart.time is set with tracking off.";
const THROUGHPUT: &str = "A source that is behind always has its capacity measured by throughput.";
const CONTENTION: &str = "Contention between subtasks is always estimated.";
const EFFECTIVENESS: &str =
    "Scaling up always stops where more subtasks would add little capacity.";
const HISTORY: &str = "Tidemark keeps two weeks of demand and of measured capacity.";
const PLUGINS: &str = "Tidemark does not load Java plugins.";

pub(super) const TABLE: &[Setting] = &[
    Setting {
        key: "mode",
        old_names: &[],
        default: Some("auto"),
        built_in: None,
        field: SettingType::Text("auto, advise or off", |s, text| {
            s.mode = value::parse_mode(text)?;
            Ok(s.mode.to_string())
        }),
        description: "`auto` rescales the job, `advise` decides and reports but changes nothing, \
                  and `off` ignores the job.",
    },
    Setting {
        key: "apply",
        old_names: &[],
        default: Some("auto"),
        built_in: None,
        field: SettingType::Text("auto or rest", |s, text| {
            s.apply = value::parse_apply_method(text)?;
            Ok(s.apply.to_string())
        }),
        description: "`rest` applies parallelism through Flink's REST API only, and leaves the \
                  FlinkDeployment or FlinkSessionJob unchanged. It needs the adaptive \
                  scheduler.",
    },
    Setting {
        key: "url",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("an http or https address", |s, text| {
            Ok(s.url.insert(value::parse_url(text)?).to_string())
        }),
        description: "The address of Flink's REST API, in place of a deployment's Service. Its \
                  host must be allowed by `tidemark run --allow-host`.",
    },
    Setting {
        key: "stateless",
        old_names: &[],
        default: Some("false"),
        built_in: None,
        field: SettingType::Flag(|s, v| s.rescale.stateless = v),
        description: "Declares that a rescale may discard the job's state, as one does without \
                  checkpoints or with `upgradeMode: stateless`.",
    },
    Setting {
        key: "poll.interval",
        old_names: &[],
        default: Some("1m"),
        built_in: None,
        field: SettingType::Duration(0.1, HOUR, |s, v| s.policy.poll_interval = v),
        description: "How often Flink's metrics are read.",
    },
    Setting {
        key: "metrics.window",
        old_names: &[],
        default: Some("15m"),
        built_in: Some((Some("15m"), BuiltInLeniency::Within(0.1, f64::INFINITY))),
        field: SettingType::Duration(0.1, DAY, |s, v| s.policy.metrics_window = v),
        description: "How far back rates are averaged. At least `poll.interval`.",
    },
    Setting {
        key: "stabilization.interval",
        old_names: &[],
        default: Some("5m"),
        built_in: Some((Some("5m"), NON_NEGATIVE)),
        field: SettingType::Duration(0.0, DAY, |s, v| s.policy.stabilization_interval = v),
        description: "How long after a restart the job is not rescaled and its capacity is not \
                  learned.",
    },
    Setting {
        key: "utilization.target",
        old_names: &["target.utilization"],
        default: None,
        built_in: Some((Some("0.7"), SHARES)),
        field: SettingType::Number(0.01, 1.0, |s, v| s.policy.utilization_target = Some(v)),
        description: "The target busy ratio. It overrides the planner's own target and safety margin.",
    },
    Setting {
        key: "utilization.min",
        old_names: &[],
        default: None,
        built_in: Some((Some("target - boundary"), BuiltInLeniency::Nothing)),
        field: SettingType::Number(0.0, 1.0, |s, v| s.policy.utilization_min = Some(v)),
        description: "A due scale-down is applied once a vertex is less busy than this, \
                  regardless of the restart's cost. At most `utilization.target`.",
    },
    Setting {
        key: "utilization.max",
        old_names: &[],
        default: None,
        built_in: Some((Some("target + boundary"), SHARES)),
        field: SettingType::Number(0.01, 1.0, |s, v| s.policy.utilization_max = Some(v)),
        description: "A vertex busier than this is scaled up. At least `utilization.target`.",
    },
    Setting {
        key: "target.utilization.boundary",
        old_names: &[],
        default: None,
        built_in: Some((Some("0.3"), NON_NEGATIVE)),
        field: SettingType::Number(0.0, 1.0, |_, _| ()),
        description: "Sets `utilization.min` and `utilization.max`, where they are unset, this far \
                  from `utilization.target`, or from 0.7 without one.",
    },
    Setting {
        key: "scale-down.interval",
        old_names: &["scale-up.grace-period"],
        default: Some("1h"),
        built_in: Some((Some("1h"), NON_NEGATIVE)),
        field: SettingType::Duration(0.0, 90.0 * DAY, |s, v| s.policy.scale_down_interval = v),
        description: "The length of the scale-down window: how long a vertex's recommended \
                  parallelism must stay below its current one. It is then scaled down to the \
                  highest recommendation of that interval.",
    },
    Setting {
        key: "scale-down.max-factor",
        old_names: &[],
        default: None,
        built_in: Some((Some("0.6"), NON_NEGATIVE)),
        field: SettingType::Number(0.0, 1.0, |s, v| s.policy.scale_down_max_factor = Some(v)),
        description: "The largest fraction of a vertex's subtasks removed in one step. Unset, it is \
                  0.6 unless measured capacity supports more.",
    },
    Setting {
        key: "scale-down.min-freed-slots",
        old_names: &[],
        default: Some("1"),
        built_in: None,
        field: SettingType::Count(0, MAX_PARALLELISM, |s, v| {
            s.policy.scale_down_min_freed_slots = v
        }),
        description: "The job restarts for a pure scale-down only if that frees this many slots. \
                  With 0, a due scale-down is applied at once.",
    },
    Setting {
        key: "scale-up.max-factor",
        old_names: &[],
        default: None,
        built_in: Some((Some("100000"), NON_NEGATIVE)),
        field: SettingType::Number(0.0, i32::MAX as f64, |s, v| {
            s.policy.scale_up_max_factor = Some(v)
        }),
        description: "The largest fraction of a vertex's subtasks added in one step: 1 allows \
                  doubling.",
    },
    Setting {
        key: "catch-up.duration",
        old_names: &[],
        default: Some("30m"),
        built_in: Some((Some("30m"), NON_NEGATIVE)),
        field: SettingType::Duration(0.0, 7.0 * DAY, |s, v| s.policy.catch_up_duration = v),
        description: "The time in which a backlog should drain. 0 ignores the backlog.",
    },
    Setting {
        key: "catch-up.max-factor",
        old_names: &[],
        default: Some("2"),
        built_in: None,
        field: SettingType::Number(1.0, 1000.0, |s, v| s.policy.catch_up_max_factor = v),
        description: "The maximum factor by which a backlog may raise the required capacity above \
                  the arrival rate.",
    },
    Setting {
        key: "restart.time",
        old_names: &[],
        default: None,
        built_in: Some((Some("5m"), NON_NEGATIVE)),
        field: SettingType::Duration(0.0, DAY, |s, v| s.policy.restart_time = Some(v)),
        description: "The downtime of a restart. Unset, it is measured.",
    },
    Setting {
        key: "vertex.min-parallelism",
        old_names: &[],
        default: Some("1"),
        built_in: Some((Some("1"), INTEGERS)),
        field: SettingType::Count(1, MAX_PARALLELISM, |s, v| s.policy.vertex_min_parallelism = v),
        description: "The minimum parallelism of every vertex.",
    },
    Setting {
        key: "vertex.max-parallelism",
        old_names: &[],
        default: Some("200"),
        built_in: Some((Some("200"), INTEGERS)),
        field: SettingType::Count(1, MAX_PARALLELISM, |s, v| s.policy.vertex_max_parallelism = v),
        description: "The maximum parallelism of every vertex.",
    },
    Setting {
        key: "vertex.exclude.ids",
        old_names: &[],
        default: None,
        built_in: Some((
            None,
            BuiltInLeniency::Anything(
                NoteKind::Doubtful,
                "Anything but 32 hex digits matches no vertex",
                value::filter_vertex_ids,
            ),
        )),
        field: SettingType::Text("vertex ids, as `a;b` or `[a, b]`", set_excluded_ids),
        description: "Vertices that keep their parallelism.",
    },
    Setting {
        key: "vertex.rescalable.ids",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("vertex ids, as `a;b` or `[a, b]`", |s, text| {
            s.policy.rescalable_ids = Vec::from_iter(value::parse_vertex_ids(text)?);
            Ok(s.policy.rescalable_ids.join(";"))
        }),
        description: "Vertices that may be rescaled despite \
                  [`NonParallelOperator`](scaling.md#operators-that-keep-their-parallelism).",
    },
    Setting {
        key: "scaling.parallelism-alignment.mode",
        old_names: &["scaling.key-group.partitions.adjust.mode"],
        default: Some("BALANCED"),
        built_in: Some((
            Some("BALANCED"),
            BuiltInLeniency::Anything(
                Unsupported,
                "Write BALANCED, EVENLY_SPREAD or OFF: any other name is that of a Java plugin",
                |_| "BALANCED".into(),
            ),
        )),
        field: SettingType::Text("BALANCED, EVENLY_SPREAD or OFF", |s, text| {
            let (alignment, name) = value::parse_alignment(text)?;
            s.policy.alignment = alignment;
            Ok(name.into())
        }),
        description: "The allowed parallelism of a vertex with partitions or key groups: values \
                  that reduce the load of its busiest subtask, divisors of their count, or any.",
    },
    Setting {
        key: "source.splits",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Count(1, i32::MAX as u32, |s, v| s.policy.source_splits = Some(v)),
        description: "The split count of a source that reports no partitions, unless a rule in \
                  `spec.vertices` sets it.",
    },
    Setting {
        key: "excluded.periods",
        old_names: &[],
        default: None,
        built_in: Some((None, BuiltInLeniency::Nothing)),
        field: SettingType::Text("periods, as `a;b` or `[a, b]`", set_excluded_periods),
        description: "[Times](settings.md#excluded-periods) at which the job is not rescaled.",
    },
    Setting {
        key: "excluded.time-zone",
        old_names: &[],
        default: Some("UTC"),
        built_in: None,
        field: SettingType::Text("a time zone such as Europe/Berlin", |s, text| {
            Ok(s.policy.excluded_periods.set_zone(text)?.into())
        }),
        description: "The time zone of `excluded.periods`.",
    },
    Setting {
        key: "quota.cpu",
        old_names: &[],
        default: None,
        built_in: Some((None, BuiltInLeniency::Nothing)),
        field: SettingType::Text("cores, such as 16 or 500m", |s, text| {
            Ok(s.quota_cpu.insert(parse_quantity(text)?).to_string())
        }),
        description: "The CPU limit for the job's TaskManagers in total. A scale-up is reduced \
                  to fit.",
    },
    Setting {
        key: "quota.memory",
        old_names: &[],
        default: None,
        built_in: Some((None, BuiltInLeniency::Nothing)),
        field: SettingType::Text("a size", |s, text| {
            Ok(format_size(*s.quota_memory.insert(value::parse_bytes(text)?)))
        }),
        description: "The memory limit for the job's TaskManagers in total. A scale-up is reduced \
                  to fit.",
    },
    Setting {
        key: "memory.gc-pressure.threshold",
        old_names: &[],
        default: Some("1"),
        built_in: Some((Some("1"), BuiltInLeniency::Nothing)),
        field: SettingType::Number(0.0, 1.0, |s, v| {
            s.policy.gc_pressure_threshold = (v < 1.0).then_some(v)
        }),
        description: "Nothing is rescaled while a TaskManager spends more than this share of its \
                  time collecting garbage. 1 turns the guard off. Left at its default, \
                  [a quarter](memory.md#garbage-collection) blocks only scale-downs.",
    },
    Setting {
        key: "memory.heap-usage.threshold",
        old_names: &[],
        default: Some("1"),
        built_in: Some((Some("1"), BuiltInLeniency::Nothing)),
        field: SettingType::Number(0.0, 1.0, |s, v| {
            s.policy.heap_usage_threshold = (v < 1.0).then_some(v)
        }),
        description: "Nothing is rescaled while a TaskManager uses more than this share of its \
                  heap. 1 turns the guard off.",
    },
    Setting {
        key: "memory.window",
        old_names: &[],
        default: Some("24h"),
        built_in: None,
        field: SettingType::Duration(1.0, 31.0 * DAY, |s, v| s.memory_window = v),
        description: "How long peaks of memory use and of record size are retained, and how long \
                  the job is observed before any [memory setting](memory.md) is relaxed.",
    },
    Setting {
        key: "memory.tuning.enabled",
        old_names: &[],
        default: Some("false"),
        built_in: Some((Some("false"), BuiltInLeniency::Nothing)),
        field: SettingType::Flag(|s, v| s.tuning.enabled = v),
        description: "Apply the advice on [TaskManager memory](memory.md#taskmanagers) along with \
                  a rescale.",
    },
    Setting {
        key: "memory.tuning.overhead",
        old_names: &[],
        default: Some("0.2"),
        built_in: Some((Some("0.2"), NON_NEGATIVE)),
        field: SettingType::Number(0.0, 100.0, |s, v| s.tuning.overhead = v),
        description: "The headroom over the peak use of heap and metaspace.",
    },
    Setting {
        key: "memory.tuning.maximize-managed-memory",
        old_names: &[],
        default: Some("false"),
        built_in: Some((Some("false"), BuiltInLeniency::Nothing)),
        field: SettingType::Flag(|s, v| s.tuning.maximize_managed = v),
        description: "Where the job uses managed memory, add all saved memory to it.",
    },
    Setting {
        key: "memory.tuning.scale-down-compensation.enabled",
        old_names: &[],
        default: Some("true"),
        built_in: Some((Some("true"), BuiltInLeniency::Nothing)),
        field: SettingType::Flag(|s, v| s.tuning.compensates = v),
        description: "Give each TaskManager more heap when their count decreases.",
    },
    Setting {
        key: "memory.tuning.max-size",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("a size", |s, text| {
            Ok(format_size(*s.tuning.max_size.insert(value::parse_bytes(text)?)))
        }),
        description: "The maximum memory that tuning may give a TaskManager. Unset, it is the \
                  deployed size.",
    },
    Setting {
        key: "orc.writers",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("vertex ids or name globs, as `a;b` or `[a, b]`", |s, text| {
            s.orc.writers = value::parse_list(text);
            Ok(s.orc.writers.join(";"))
        }),
        description: "The vertices that [write ORC files](memory.md#orc-writers).",
    },
    Setting {
        key: "orc.apply",
        old_names: &[],
        default: Some("false"),
        built_in: None,
        field: SettingType::Flag(|s, v| s.orc.applies = v),
        description: "Apply the advice on ORC's settings, with a redeploy if they are too loose.",
    },
    Setting {
        key: "orc.open-files",
        old_names: &[],
        default: Some("3"),
        built_in: None,
        field: SettingType::Count(1, 100_000, |s, v| s.orc.open_files = v),
        description: "The files that one subtask writes at once.",
    },
    Setting {
        key: "orc.batch-rows",
        old_names: &[],
        default: Some("1024"),
        built_in: None,
        field: SettingType::Count(1, 1_000_000, |s, v| s.orc.batch_rows = v),
        description: "The rows that a writer passes to ORC at once. Flink's ORC format always uses \
                  1024.",
    },
    Setting {
        key: "orc.record-size",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("a size", |s, text| {
            Ok(format_size(*s.orc.record_size.insert(value::parse_bytes(text)?)))
        }),
        description: "The minimum assumed size of a record. A writer that is chained to its \
                  source needs it.",
    },
    Setting {
        key: "orc.heap-share",
        old_names: &[],
        default: Some("0.5"),
        built_in: None,
        field: SettingType::Number(0.01, 1.0, |s, v| s.orc.heap_share = v),
        description: "The share of a TaskManager's heap that its writers may use in total.",
    },
    Setting {
        key: "orc.overhead-factor",
        old_names: &[],
        default: Some("6"),
        built_in: None,
        field: SettingType::Number(1.0, 1000.0, |s, v| s.orc.overhead_factor = v),
        description: "The memory that a record is assumed to need until the next memory check, as \
                  a multiple of its size.",
    },
    Setting {
        key: "forecast.enabled",
        old_names: &[],
        default: Some("true"),
        built_in: None,
        field: SettingType::Flag(|s, v| s.policy.forecast_enabled = v),
        description: "Plan from the job's demand history. When false, the forecast is flat.",
    },
    Setting {
        key: "forecast.period",
        old_names: &[],
        default: Some("24h"),
        built_in: None,
        field: SettingType::Duration(10.0, 31.0 * DAY, |s, v| s.policy.forecast_period = v),
        description: "The seasonal period of demand, which the planner treats as one day.",
    },
    Setting {
        key: "outage.max-duration",
        old_names: &[],
        default: Some("4h"),
        built_in: None,
        field: SettingType::Duration(0.0, 7.0 * DAY, |s, v| s.policy.outage_max_duration = v),
        description: "How long a sharp drop in input is treated as an outage before it counts as \
                  real demand.",
    },
    Setting {
        key: "checkpoint.max-wait",
        old_names: &[],
        default: Some("5m"),
        built_in: None,
        field: SettingType::Duration(0.0, DAY, |s, v| s.rescale.checkpoint_wait = v),
        description: "How long a scale-up waits for a fresh checkpoint before it proceeds from \
                  the last completed one.",
    },
    Setting {
        key: "rollback.enabled",
        old_names: &[],
        default: Some("true"),
        built_in: None,
        field: SettingType::Flag(|s, v| s.rescale.rollback.enabled = v),
        description: "Undo a rescale after which the job [stays down or crash-loops](safety.md).",
    },
    Setting {
        key: "rollback.deadline",
        old_names: &[],
        default: Some("10m"),
        built_in: None,
        field: SettingType::Duration(1.0, DAY, |s, v| s.rescale.rollback.deadline = v),
        description: "How long the job may be down after a rescale. Its usual restart time and the \
                  time to restore its state are added.",
    },
    Setting {
        key: "rollback.avoid-for",
        old_names: &[],
        default: Some("1h"),
        built_in: None,
        field: SettingType::Duration(1.0, 30.0 * DAY, |s, v| s.rescale.rollback.avoid_for = v),
        description: "How long a change that was rolled back is not tried again. It doubles with each \
                  rollback in a row.",
    },
    Setting {
        key: "restart.budget",
        old_names: &[],
        default: Some("6"),
        built_in: None,
        field: SettingType::Count(0, 1000, |s, v| s.rescale.restart_budget.restarts = v),
        description: "The capacity of the job's token bucket of restarts. 0 is no limit.",
    },
    Setting {
        key: "restart.budget-refill",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Duration(0.1, 7.0 * DAY, |s, v| {
            s.rescale.restart_budget.refill = Some(v)
        }),
        description: "The time to refill one restart of the budget. Unset, it is twice \
                  `stabilization.interval`, and at least three polls.",
    },
    Setting {
        key: "fleet.restarts-per-minute",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Count(1, 1_000_000, |s, v| s.fleet_restarts = Some(v)),
        description: "How many jobs may restart in a minute. Unset, it is 2% of them, and at least \
                  20. Only a fleet default can set it.",
    },
    Setting {
        key: "state.max-per-task-manager",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("a size", |s, text| {
            Ok(format_size(*s.state_per_task_manager.insert(value::parse_bytes(text)?)))
        }),
        description: "The maximum checkpointed state that a scale-down may put on one TaskManager. \
                  Unset, it is [half of its heap or disk](safety.md#state).",
    },
    Setting {
        key: "flink.rest-client.timeout",
        old_names: &[],
        default: Some("10s"),
        built_in: Some((Some("10s"), NON_NEGATIVE)),
        field: SettingType::Duration(0.1, 600.0, |s, v| s.rest_timeout = v),
        description: "The timeout of one request to Flink.",
    },
    Setting {
        key: "flink.rest-client.tls",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Flag(|s, v| s.rest_tls = Some(v)),
        description: "Whether Flink's Service uses TLS. Unset, it follows the job's \
                  `security.ssl.rest.enabled`.",
    },
    Setting {
        key: "flink.rest-client.secret",
        old_names: &[],
        default: None,
        built_in: None,
        field: SettingType::Text("a Secret's name", |s, text| {
            Ok(s.rest_secret.insert(value::parse_secret_name(text)?).clone())
        }),
        description: "A Secret in the job's namespace with certificates or credentials for \
                  [Flink's REST API](secured-endpoints.md).",
    },
    build_noted_option(
        "enabled",
        BuiltInSwitch,
        "While it is true, Tidemark only advises. It never sets Tidemark's mode.",
    ),
    build_noted_option(
        "scaling.enabled",
        BuiltInSwitch,
        "It never sets Tidemark's mode. For advice alone, set mode to advise.",
    ),
    build_noted_option(
        "metrics.busy-time.aggregator",
        Superseded,
        "Capacity always comes from the busiest subtask.",
    ),
    build_noted_option("restart.time-tracking.enabled", Superseded, RESTARTS),
    build_noted_option("restart.time-tracking.limit", Superseded, RESTARTS),
    build_noted_option(
        "backlog-processing.lag-threshold",
        Superseded,
        "Capacity is planned to drain a backlog in catch-up.duration, and no vertex on its path is \
         scaled down while it does not drain.",
    ),
    build_noted_option("observed-true-processing-rate.lag-threshold", Superseded, THROUGHPUT),
    build_noted_option("observed-true-processing-rate.switch-threshold", Superseded, THROUGHPUT),
    build_noted_option("observed-true-processing-rate.min-observations", Superseded, THROUGHPUT),
    build_noted_option("observed-scalability.enabled", Superseded, CONTENTION),
    build_noted_option("observed-scalability.min-observations", Superseded, CONTENTION),
    build_noted_option("observed-scalability.coefficient-min", Superseded, CONTENTION),
    build_noted_option("scaling.effectiveness.detection.enabled", Superseded, EFFECTIVENESS),
    build_noted_option("scaling.effectiveness.threshold", Superseded, EFFECTIVENESS),
    build_noted_option("history.max.count", Superseded, HISTORY),
    build_noted_option("history.max.age", Superseded, HISTORY),
    build_noted_option(
        "scaling.event.interval",
        Superseded,
        "An event is published when something changes.",
    ),
    build_noted_option("metrics.custom-evaluators", Unsupported, PLUGINS),
    build_noted_option("metrics.custom-evaluator.*", Unsupported, PLUGINS),
    build_noted_option("scaling.custom-executors", Unsupported, PLUGINS),
    build_noted_option("scaling.custom-executor.*", Unsupported, PLUGINS),
    build_noted_option("scaling.parallelism-alignment.mode.*", Unsupported, PLUGINS),
];

fn set_excluded_ids(settings: &mut Settings, text: &str) -> Result<String, ValueError> {
    let ids = Vec::from_iter(value::parse_vertex_ids(text)?);
    let rule = |pattern| VertexRule { pattern, exclude: Some(true), ..VertexRule::default() };
    settings.policy.rules = ids.iter().cloned().map(rule).collect();
    Ok(ids.join(";"))
}

fn set_excluded_periods(settings: &mut Settings, text: &str) -> Result<String, ValueError> {
    let periods = value::parse_list(text);
    settings.policy.excluded_periods.set_periods(&periods)?;
    Ok(periods.join(";"))
}
