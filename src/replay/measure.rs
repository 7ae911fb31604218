//! Arrivals, speeds and selectivities, from the series of Flink's standard Prometheus reporter.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::prometheus::{Prometheus, QueryRange, SeriesLabels, SeriesValues};
use super::{Samples, escape_label_value};
use crate::simulate::Scenario;

const TASK: &str = "flink_taskmanager_job_task";
const BY_TASK: &str = "sum by (task_id, task_name)";

/// The label matchers of one job. User input is quoted.
pub struct LabelMatchers(String);

impl LabelMatchers {
    pub fn new(job_name: &str, labels: &[(String, String)]) -> anyhow::Result<Self> {
        // A JSON string is a PromQL string too.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let name_pattern = format!("{}|{}", regex::escape(job_name), escape_label_value(job_name));
        let mut matchers = format!("job_name=~{}", quoted(&name_pattern));
        for (name, value) in labels {
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            ensure!(is_name, "{name:?} is not the name of a label");
            matchers += &format!(",{name}={}", quoted(value));
        }
        Ok(Self(matchers))
    }
}

type ValuesByTask = BTreeMap<SeriesLabels, SeriesValues>;

/// Sums over each task's subtasks. Rates are means over two steps, so that they have two samples
/// even where a step is as short as the scrape interval.
pub struct TaskMetrics {
    step: u64,
    records_in: ValuesByTask,
    records_out: ValuesByTask,
    source_records: ValuesByTask,
    backlog: ValuesByTask,
    /// In subtasks.
    busy: ValuesByTask,
}

impl TaskMetrics {
    /// Calls `progress` with the completed and the total page count.
    pub async fn fetch(
        server: &Prometheus,
        LabelMatchers(job): &LabelMatchers,
        grid: QueryRange,
        mut progress: impl FnMut(usize, usize),
    ) -> anyhow::Result<Self> {
        let window = 2 * grid.step;
        let rate = |metric, extra_matchers| {
            format!("{BY_TASK} (rate({TASK}_{metric}{{{job}{extra_matchers}}}[{window}s]))")
        };
        let at_source = |metric| rate(metric, r#",operator_name=~"Source:.*""#);
        let busy = format!("{TASK}_busyTimeMsPerSecond{{{job}}}");
        let (mut done, pages) = (0, 6 * grid.iter_pages().count());
        let mut range = async |query: String| {
            let on_page = || {
                done += 1;
                progress(done, pages);
            };
            server.query_range(&query, grid, on_page).await
        };

        let running = range(format!("count(count by (job_id) ({busy}))")).await?;
        let running: Vec<f64> = running.into_values().flat_map(SeriesValues::into_values).collect();
        ensure!(
            !running.is_empty(),
            "Prometheus has no {busy} in that time; check the job's name, and that Flink's \
             TaskManagers are scraped"
        );
        // Two may overlap for a while, around an upgrade.
        ensure!(
            2 * running.iter().filter(|&&jobs| jobs > 1.0).count() <= running.len(),
            "several jobs match {{{job}}}; tell them apart with --label, such as namespace=shop"
        );
        // A legacy source counts only what it emits.
        let read = ["operator_numRecordsIn", "operator_numRecordsOut"].map(at_source);
        Ok(Self {
            step: grid.step,
            records_in: range(rate("numRecordsIn", "")).await?,
            records_out: range(rate("numRecordsOut", "")).await?,
            source_records: range(read.join(" > 0 or ")).await?,
            backlog: range(format!("{BY_TASK} ({TASK}_operator_pendingRecords{{{job}}})")).await?,
            // The busy-time counter can decrease, which `rate` would treat as a counter reset.
            busy: range(format!("{BY_TASK} (avg_over_time({busy}[{window}s])) / 1000")).await?,
        })
    }

    /// Sets the speeds and selectivities that were measured. Returns each source's arrivals, and
    /// notes on what could not be measured. `ids` are the vertices', if they are known.
    pub fn calibrate_scenario(
        &self,
        job: &mut Scenario,
        ids: &[String],
    ) -> anyhow::Result<(Vec<Samples>, Vec<String>)> {
        let names: Vec<_> =
            job.vertices.iter().map(|vertex| escape_label_value(&vertex.name)).collect();
        let sum_for_vertex = |tasks: &ValuesByTask, index: usize| {
            // Names are more stable than ids when a job is edited, but are not unique.
            let unique = names.iter().filter(|name| **name == names[index]).count() == 1;
            let mut sums = SeriesValues::new();
            for (labels, values) in tasks {
                let named = labels
                    .get("task_name")
                    .is_some_and(|name| escape_label_value(name) == names[index]);
                if (unique && named)
                    || labels.get("task_id").is_some_and(|id| ids.get(index) == Some(id))
                {
                    values
                        .iter()
                        .for_each(|(&time, value)| *sums.entry(time).or_default() += value);
                }
            }
            sums
        };
        let (mut arrivals, mut notes, mut totals) = (Vec::new(), Vec::new(), Vec::new());
        for (index, vertex) in job.vertices.iter_mut().enumerate() {
            let name = &vertex.name;
            let input = sum_for_vertex(
                if vertex.source.is_some() { &self.source_records } else { &self.records_in },
                index,
            );
            if input.is_empty() {
                let known: Vec<_> =
                    self.records_in.keys().filter_map(|l| l.get("task_name")).collect();
                bail!(
                    "Prometheus has no rate for the vertex {name:?}; it has those of {known:?}. \
                     Use Flink's names, and a --step no shorter than the scrape interval"
                );
            }
            if vertex.source.is_some() {
                let backlog = sum_for_vertex(&self.backlog, index);
                if backlog.is_empty() {
                    notes.push(format!(
                        "{name:?} has no pendingRecords: its read rate is used as the arrival rate."
                    ));
                }
                arrivals.push(self.compute_arrivals(&input, &backlog));
            }
            match compute_speed(&input, &sum_for_vertex(&self.busy, index)) {
                Some(speed) => vertex.set_subtask_speed(speed),
                None => notes
                    .push(format!("{name:?} reports no busy time, so its speed is not measured.")),
            }

            let total = |values: &SeriesValues| values.values().sum::<f64>();
            totals.push((total(&input), total(&sum_for_vertex(&self.records_out, index))));
            // Flink has no per-edge counters, so the input is split in proportion to the producers'
            // output.
            let upstream_total: f64 = vertex.inputs.iter().map(|edge| totals[edge.from].1).sum();
            for edge in &mut vertex.inputs {
                let (records_in, records_out) = totals[edge.from];
                if records_in > 0.0 {
                    let share =
                        if upstream_total > 0.0 { records_out / upstream_total } else { 0.0 };
                    edge.selectivity = totals[index].0 * share / records_in;
                }
            }
        }
        Ok((arrivals, notes))
    }

    /// Records read plus backlog growth, timestamped at the midpoint of the range.
    fn compute_arrivals(&self, read: &SeriesValues, backlog: &SeriesValues) -> Samples {
        let window = 2 * self.step;
        let arrival = |(&time, rate): (&u64, &f64)| {
            let ends = backlog.get(&time).zip(backlog.get(&time.saturating_sub(window)));
            let growth = ends.map_or(0.0, |(after, before)| (after - before) / window as f64);
            (time.saturating_sub(self.step) as f64, (rate + growth).max(0.0))
        };
        read.iter().map(arrival).collect()
    }
}

/// Records per busy second of a subtask. The busiest samples have the most weight.
fn compute_speed(input: &SeriesValues, busy: &SeriesValues) -> Option<f64> {
    let both = input.iter().filter_map(|(time, records)| Some((records, busy.get(time)?)));
    let (records, busy) = both.fold((0.0, 0.0), |sum, (r, b)| (sum.0 + r, sum.1 + b));
    (records > 0.0 && busy > 0.0).then(|| records / busy)
}
