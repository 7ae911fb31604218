//! `tidemark run`

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use kube::core::Selector;
use kube::{Client, Config};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::set_args::SetArgs;
use crate::k8s::request_limit::{limit_concurrency, raise_open_file_limit};
use crate::k8s::{LeaseOptions, parse_selector};
use crate::runtime::{self, RuntimeOptions};
use crate::settings::{BareNumber, is_object_name, parse_duration};

#[derive(Args)]
pub struct RunArgs {
    /// A host, or host:port, that a job's url may name, such as '*.flink.example.com'
    #[arg(long = "allow-host", value_name = "GLOB")]
    allowed_hosts: Vec<String>,

    #[command(flatten)]
    fleet: SetArgs,

    /// Watch this namespace, and not all. Repeatable
    #[arg(long = "watch-namespace", value_name = "NAME", value_parser = parse_name)]
    namespaces: Vec<String>,

    /// Manage only the jobs and Shuffles with these labels, as one shard of the fleet
    #[arg(long, value_name = "LABELS", value_parser = parse_selector, requires = "lease_name")]
    selector: Option<Selector>,

    /// The Lease that replicas share. Each shard needs its own [default: tidemark]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    lease_name: Option<String>,

    /// The default is the pod's, or the kubeconfig's. Outside a cluster and without this flag,
    /// Tidemark stands by while any other in the cluster holds a Lease
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    lease_namespace: Option<String>,

    /// How long after its last renewal the Lease expires
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_lease_duration)]
    lease_duration: Duration,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,

    /// Publish metrics for each vertex too: up to seven series a vertex
    #[arg(long)]
    vertex_metrics: bool,

    /// RUST_LOG sets the level
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Json,
    Text,
}

/// A Lease's name is also a label value, so it has the same length limit as a namespace.
fn parse_name(text: &str) -> anyhow::Result<String> {
    let valid = is_object_name(text) && text.len() <= 63;
    valid.then(|| text.into()).context("expected a Kubernetes name of at most 63 characters")
}

fn parse_lease_duration(text: &str) -> anyhow::Result<Duration> {
    let seconds = parse_duration(text, BareNumber::Ambiguous)?;
    let valid = seconds.fract() == 0.0 && (2.0..=600.0).contains(&seconds);
    valid
        .then(|| Duration::from_secs_f64(seconds))
        .context("expected whole seconds, from 2s to 10m")
}

/// Runs on one thread, which 10,000 jobs keep 10% busy. Each additional thread would have its own
/// heap and be woken in turn, so the cost would grow with the node's core count.
#[tokio::main(flavor = "current_thread")]
pub async fn run(args: RunArgs) -> anyhow::Result<()> {
    let fleet = args.fleet.resolve()?;
    start_logging(args.log_format);
    raise_open_file_limit();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let config = Config::infer().await.context("cannot find a Kubernetes cluster")?;
    let in_cluster = Config::incluster().is_ok_and(|own| own.cluster_url == config.cluster_url);
    let mut no_retry_config = config.clone();
    no_retry_config.default_retry = false;
    let proxy = (!in_cluster).then(|| Client::try_from(no_retry_config)).transpose()?;
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    let (version, listen) = (env!("CARGO_PKG_VERSION"), listener.local_addr()?);
    info!(version, %listen, cluster = %config.cluster_url, in_cluster, "starting");

    let lease = LeaseOptions {
        client: Client::try_from(config.clone())?,
        yields_to_others: !in_cluster && args.lease_namespace.is_none(),
        namespace: args.lease_namespace.unwrap_or_else(|| config.default_namespace.clone()),
        name: args.lease_name.unwrap_or_else(|| "tidemark".into()),
        duration: args.lease_duration,
    };
    let options = RuntimeOptions {
        client: limit_concurrency(Client::try_from(config)?),
        proxy,
        allowed_hosts: args.allowed_hosts,
        namespaces: args.namespaces.into_iter().collect(),
        selector: args.selector,
        lease,
        vertex_metrics: args.vertex_metrics,
        fleet,
    };
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    runtime::run(options, listener, shutdown).await
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy());
    let logs = logs.with_writer(io::stderr);
    match format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).with_target(false).init(),
    }
}
