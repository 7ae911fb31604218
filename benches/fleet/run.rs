//! One case: fill a cluster, start Tidemark, wait until every job is steady, and measure.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tidemark::scaling::Seconds;
use tidemark::settings::{SettingLayers, Settings};

use crate::{
    BenchCase,
    cluster::{ApiRequestCounts, ClusterClient, JobTemplate},
    fake_flink::{FakeFleet, FleetConfig},
    get_unix_time,
    job::LoadModel,
    parse_samples,
    support::{Kubernetes, Tidemark, run_command},
};

const SETUP_TIMEOUT: Duration = Duration::from_secs(900);
const START_TIMEOUT: Duration = Duration::from_secs(900);
/// Linux reports processor time in hundredths of a second.
const CLOCK_TICKS_PER_SECOND: f64 = 100.0;

/// The process and the API server at one moment.
struct UsageSample {
    at: Instant,
    cpu: Seconds,
    /// PollRecord that ended with a job within its target, and all polls.
    polls: (f64, f64),
    requests: ApiRequestCounts,
}

struct BenchHarness {
    tidemark: Tidemark,
    flink: FakeFleet,
    cluster: ClusterClient,
}

pub async fn run_case(case: &BenchCase, binary: &Path) -> anyhow::Result<()> {
    let settings = build_settings(case.speed);
    let policy =
        Settings::resolve(&SettingLayers { fleet: settings.clone(), ..SettingLayers::default() })?
            .policy;
    let kubernetes = Kubernetes::start();
    kubernetes.install_crds();
    kubernetes.install_flink_crds();
    let flink = FakeFleet::start(FleetConfig {
        shape: case.shape,
        load: LoadModel { period: policy.forecast_period, started: get_unix_time() - 86_400.0 },
        faults: case.faults.to_vec(),
        // Tidemark lists them every ten minutes of Flink's time, which is not compressed.
        relist_after: (case.speed > 1.0).then_some(10),
    })?;
    let cluster = ClusterClient::connect(kubernetes.kubeconfig()).await?;
    let history = case.shape.build_history(&policy, get_unix_time());
    print_row("Stored history of a job", format!("{:.1} kB", history.len() as f64 / 1e3));
    let template = JobTemplate { shape: case.shape, history, deployed: case.deployed };
    let added = tokio::time::timeout(SETUP_TIMEOUT, cluster.add_jobs(case.jobs, &template, &flink));
    added.await.context("the API server is too slow")??;

    let settings = settings.iter().map(|(key, value)| format!("--set={key}={value}"));
    let arguments: Vec<_> = settings.chain(["--allow-host=127.1.*".into()]).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let requests = cluster.count_requests().await?;
    let launch = UsageSample { at: Instant::now(), cpu: 0.0, polls: (0.0, 0.0), requests };
    let harness = BenchHarness {
        tidemark: Tidemark::spawn_binary(binary, &kubernetes, &arguments),
        flink,
        cluster,
    };
    let outcome = async {
        harness.measure_cold_start(case, &launch).await?;
        tokio::time::sleep(Duration::from_secs_f64(case.warm_up * policy.poll_interval)).await;
        harness.measure_steady_state(case, policy.poll_interval).await
    };
    outcome.await.with_context(|| {
        let log = harness.tidemark.log();
        let last: Vec<_> = log.lines().rev().take(5).collect();
        format!("Tidemark's log, newest first:\n{}", last.join("\n"))
    })?;
    // With time compressed, the fleet would leave the command no core.
    drop(harness);
    measure_status_command(binary, &kubernetes, case.jobs)
}

/// The defaults that set how often a steady job's work runs, with time passing `speed` times as fast.
fn build_settings(speed: f64) -> BTreeMap<String, String> {
    let defaults = Settings::default().policy;
    let spans = [
        ("poll.interval", defaults.poll_interval),
        ("metrics.window", defaults.metrics_window),
        ("forecast.period", defaults.forecast_period),
        ("scale-down.interval", defaults.scale_down_interval),
    ];
    spans.map(|(key, span)| (key.into(), format!("{:.0}ms", 1000.0 * span / speed))).into()
}

fn measure_status_command(binary: &Path, kubernetes: &Kubernetes, jobs: u32) -> anyhow::Result<()> {
    let (mut status, started) = (Command::new(binary), Instant::now());
    status.arg("status").env("KUBECONFIG", kubernetes.kubeconfig());
    let table = run_command(&mut status, "").map_err(anyhow::Error::msg)?;
    print_row("`tidemark status`", format!("{:.2?}", started.elapsed()));
    ensure!(table.lines().count() == jobs as usize + 1, "the table lacks jobs");
    Ok(())
}

fn print_row(label: &str, value: String) {
    println!("  {label:<47}{value}");
}

impl BenchHarness {
    async fn measure_cold_start(
        &self,
        case: &BenchCase,
        launch: &UsageSample,
    ) -> anyhow::Result<()> {
        let healthy = case.jobs as usize - case.faults.len();
        let mut all_polled = None;
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.flink.count_polled_jobs() < healthy {
                ensure!(launch.at.elapsed() < START_TIMEOUT, "some jobs were never polled");
                continue;
            }
            all_polled.get_or_insert(launch.at.elapsed());
            let reasons = self.count_reasons()?;
            if reasons.get("WithinTarget").is_some_and(|&jobs| jobs >= healthy) {
                break;
            }
            ensure!(launch.at.elapsed() < START_TIMEOUT, "the jobs did not settle: {reasons:?}");
        }
        let (now, jobs) = (self.sample_usage().await?, f64::from(case.jobs));
        let [polled, evaluated] = [all_polled.unwrap_or_default(), now.at - launch.at];
        print_row(
            "Cold start: every job polled, and evaluated",
            format!("{polled:.0?}, {evaluated:.0?}"),
        );
        print_row("Cold start: CPU", format!("{:.1} s", now.cpu));
        let (reads, writes) = now.requests_since(launch);
        let each = format!("{:.1}, {:.1}", reads / jobs, writes / jobs);
        print_row("Cold start: API reads and writes for each job", each);
        Ok(())
    }

    async fn measure_steady_state(&self, case: &BenchCase, poll: Seconds) -> anyhow::Result<()> {
        let before = self.sample_usage().await?;
        self.flink.take_traffic();
        tokio::time::sleep(Duration::from_secs_f64(case.polls * poll)).await;
        let mut traffic = self.flink.take_traffic();
        let after = self.sample_usage().await?;

        let (steady, all) = (after.polls.0 - before.polls.0, after.polls.1 - before.polls.1);
        ensure!(steady > 0.0 && !traffic.gaps.is_empty(), "no job was evaluated");
        print_row("Evaluations within target, of all polls", format!("{steady} of {all}"));
        let (cpu, seconds) = (after.cpu - before.cpu, (after.at - before.at).as_secs_f64());
        print_row("CPU per evaluation", format!("{:.2} ms", 1000.0 * cpu / steady));
        print_row("CPU", format!("{:.3} cores", cpu / seconds));
        let each = |count: u64| count as f64 / traffic.gaps.len() as f64;
        print_row("REST requests per evaluation", format!("{:.2}", each(traffic.requests)));
        print_row("New connections per evaluation", format!("{:.3}", each(traffic.connections)));
        print_row("Response bytes per evaluation", format!("{:.1} kB", each(traffic.bytes) / 1e3));
        let [now, peak] = [self.read_megabytes("VmRSS:")?, self.read_megabytes("VmHWM:")?];
        print_row("Memory (RSS), and its peak", format!("{now:.0} MB, {peak:.0} MB"));
        let (reads, writes) = after.requests_since(&before);
        let periods = f64::from(case.jobs) * seconds * case.speed / 600.0;
        print_row("API writes per job in 10 minutes", format!("{:.2}", writes / periods));
        print_row("API reads per evaluation", format!("{:.3}", reads / all));
        traffic.gaps.sort_by(f64::total_cmp);
        let late =
            |share: f64| traffic.gaps[(share * (traffic.gaps.len() - 1) as f64) as usize] - poll;
        let lateness = format!("{:.3} s, {:.3} s, {:.3} s", late(0.5), late(0.99), late(1.0));
        print_row("Lateness of polls: median, p99, worst", lateness);
        print_row("Jobs at the end", format!("{:?}", self.count_reasons()?));
        Ok(())
    }

    async fn sample_usage(&self) -> anyhow::Result<UsageSample> {
        let page = self.fetch_metrics()?;
        let (at, stat) = (Instant::now(), self.read_proc_file("stat")?);
        let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        let cpu = times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / CLOCK_TICKS_PER_SECOND;
        let polls = |reason: &str| {
            let polls = parse_samples(&page, "tidemark_polls_total");
            polls.filter(|(labels, _)| labels.contains(reason)).map(|(_, count)| count).sum()
        };
        let polls = (polls("WithinTarget"), polls(""));
        Ok(UsageSample { at, cpu, polls, requests: self.cluster.count_requests().await? })
    }

    /// How many jobs have each reason.
    fn count_reasons(&self) -> anyhow::Result<BTreeMap<String, usize>> {
        let mut reasons = BTreeMap::new();
        for (labels, _) in parse_samples(&self.fetch_metrics()?, "tidemark_job_reason") {
            *reasons.entry(labels.rsplit('"').nth(1).unwrap_or_default().into()).or_default() += 1;
        }
        Ok(reasons)
    }

    fn fetch_metrics(&self) -> anyhow::Result<String> {
        self.tidemark.get("/metrics").map_err(anyhow::Error::msg)
    }

    fn read_megabytes(&self, field: &str) -> anyhow::Result<f64> {
        let status = self.read_proc_file("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kibibytes: f64 =
            line.context("Tidemark exited")?.trim_end_matches("kB").trim().parse()?;
        Ok(kibibytes * 1024.0 / 1e6)
    }

    fn read_proc_file(&self, file: &str) -> anyhow::Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.tidemark.id()))?)
    }
}

impl UsageSample {
    /// Reads and writes.
    fn requests_since(&self, earlier: &Self) -> (f64, f64) {
        let (now, then) = (self.requests, earlier.requests);
        (now.reads - then.reads, now.writes - then.writes)
    }
}
