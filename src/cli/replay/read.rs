//! Loads the job graph and the load for `tidemark replay`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{ArgGroup, Args};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use url::Url;

use crate::cli::set_args::parse_key_value;
use crate::flink::{self, Connector, Limits, Observer};
use crate::replay::{LabelMatchers, Prometheus, QueryRange, Samples, TaskMetrics, read_csv};
use crate::scaling::Seconds;
use crate::settings::{BareNumber, ValueError, parse_duration};
use crate::simulate::{CsvFormat, DateOrder, DecimalMark, Scenario};

#[derive(Args)]
#[command(group = ArgGroup::new("shape").required(true).args(["job", "flink"]))]
#[command(group = ArgGroup::new("load").required(true).args(["csv", "prometheus"]))]
pub struct HistorySourceArgs {
    /// The job's vertices, as in a scenario of `tidemark simulate`
    #[arg(value_name = "JOB.yaml")]
    job: Option<PathBuf>,

    /// Times, and each source's arrival rate in records per second
    #[arg(long, value_name = "FILE.csv", help_heading = "From a CSV", conflicts_with = "flink")]
    csv: Option<PathBuf>,
    /// The column of each source, in their order, where the names differ
    #[arg(long = "column", value_name = "NAME", help_heading = "From a CSV")]
    columns: Vec<String>,
    /// The zone of times that specify none, such as Europe/Berlin; the default is UTC
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get, help_heading = "From a CSV")]
    time_zone: Option<TimeZone>,
    /// How to read 01/02/2026, where no row shows it
    #[arg(long, value_name = "dmy|mdy", help_heading = "From a CSV")]
    date_order: Option<DateOrder>,
    /// How to read 1,500 and 1.500, where no row shows it
    #[arg(long, value_name = "point|comma", help_heading = "From a CSV")]
    decimal_mark: Option<DecimalMark>,

    #[command(flatten, next_help_heading = "From Prometheus")]
    metrics: PrometheusArgs,
}

#[derive(Args)]
struct PrometheusArgs {
    /// A server that scrapes Flink's Prometheus reporter
    #[arg(long, value_name = "URL", requires = "job_name")]
    prometheus: Option<Url>,
    /// The job's name in Flink
    #[arg(long, value_name = "NAME", conflicts_with = "csv")]
    job_name: Option<String>,
    /// A label that the job's series must have, such as namespace=shop
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_key_value, conflicts_with = "csv")]
    labels: Vec<(String, String)>,
    /// Flink's REST API, to read the vertices from in place of JOB.yaml
    #[arg(long, value_name = "URL")]
    flink: Option<Url>,
    /// How long a rescale stops the job, with --flink
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_seconds, conflicts_with = "job")]
    restart_time: Seconds,
    /// How much history to read
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = parse_seconds, conflicts_with = "csv")]
    last: Seconds,
    /// When it ends, such as 2026-03-01T00:00:00Z; the default is now
    #[arg(long, value_name = "TIME", conflicts_with = "csv")]
    until: Option<Timestamp>,
    /// The time between samples; no shorter than the scrape interval
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_seconds, conflicts_with = "csv")]
    step: Seconds,
    /// A bearer token for the server
    #[arg(long, env = "PROMETHEUS_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

fn parse_seconds(text: &str) -> Result<Seconds, ValueError> {
    parse_duration(text, BareNumber::Ambiguous)
}

pub struct RecordedHistory {
    pub job: Scenario,
    /// One for each source.
    pub arrivals: Vec<Samples>,
    /// Some times have no zone, so UTC was assumed.
    pub zone_assumed: bool,
    pub notes: Vec<String>,
}

impl HistorySourceArgs {
    pub async fn read_history(self) -> anyhow::Result<RecordedHistory> {
        let (mut job, ids) = match &self.job {
            Some(file) => (Scenario::load_job(file)?, Vec::new()),
            None => self.metrics.fetch_running_job().await?,
        };
        let (arrivals, zone_assumed, notes) = match &self.csv {
            Some(file) => {
                let Self { time_zone: zone, date_order, decimal_mark, .. } = self;
                let csv_format = CsvFormat { zone, date_order, decimal_mark };
                let read = read_csv(file, &job.source_names(), &self.columns, &csv_format)?;
                (read.0, read.1, Vec::new())
            }
            None => {
                let (arrivals, notes) =
                    self.metrics.fetch_metrics().await?.calibrate_scenario(&mut job, &ids)?;
                (arrivals, false, notes)
            }
        };
        job.set_arrivals(&arrivals)?;
        Ok(RecordedHistory { job, arrivals, zone_assumed, notes })
    }
}

impl PrometheusArgs {
    fn job_name(&self) -> &str {
        self.job_name.as_deref().unwrap_or_default()
    }

    /// Also returns the vertex ids.
    async fn fetch_running_job(&self) -> anyhow::Result<(Scenario, Vec<String>)> {
        let url = self.flink.clone().context("give JOB.yaml or --flink")?;
        let name = self.job_name();
        let cluster = Connector::new(Limits::default()).connect_url(url);
        let mut observer = Observer::new(cluster, flink::JobSelector::Name(name.into()));
        // The first request only makes the JobManager fetch the metrics that describe sources.
        let mut poll_result = observer.observe(&[]).await?;
        for _ in 0..15 {
            if !matches!(poll_result, flink::PollResult::MetricsNotReady { .. }) {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            poll_result = observer.observe(&[]).await?;
        }
        let graph = poll_result
            .graph()
            .with_context(|| format!("{name:?} is not a running streaming job"))?;
        let job = Scenario::from_graph(name, graph, self.restart_time)?;
        Ok((
            job,
            graph.topological_order().iter().map(|&v| graph.vertices()[v].id.clone()).collect(),
        ))
    }

    async fn fetch_metrics(&self) -> anyhow::Result<TaskMetrics> {
        let url = self.prometheus.clone().context("give --csv or --prometheus")?;
        let end = self.until.unwrap_or_else(Timestamp::now).as_second().max(0) as u64;
        let grid = QueryRange::new(end.saturating_sub(self.last as u64), end, self.step as u64)?;
        let selector = LabelMatchers::new(self.job_name(), &self.labels)?;
        let server = Prometheus::new(url, self.token.clone())?;
        let mut progress = ProgressReporter::new("Reading Prometheus");
        TaskMetrics::fetch(&server, &selector, grid, |done, total| progress.update(done, total))
            .await
    }
}

/// On standard error: one line that is rewritten on a terminal, or else a line every five seconds.
pub struct ProgressReporter {
    bar: ProgressBar,
    printed_at: Instant,
}

impl ProgressReporter {
    pub fn new(label: &'static str) -> Self {
        let style =
            ProgressStyle::with_template("{msg}: {pos} of {len}").expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_message(label);
        Self { bar, printed_at: Instant::now() }
    }

    pub fn update(&mut self, done: usize, total: usize) {
        self.bar.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
        if self.bar.is_hidden() && self.printed_at.elapsed() >= Duration::from_secs(5) {
            self.printed_at = Instant::now();
            // A closed standard error must not abort the replay.
            let _ = writeln!(io::stderr(), "{}: {done} of {total}", self.bar.message());
        }
    }
}
