//! The process: leader election, health and metrics, and the tasks of both controllers.
//!
//! A leader term starts with empty caches and no per-job state, and its clients write only while
//! its [`Fence`] is open.

mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::core::Selector;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch::Sender};
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::server::ProcessState;
use crate::controller::fleet::watch::{self, wait_until_listable};
use crate::controller::{AddressResolver, Controller, ControllerMetrics, Services, Shard};
use crate::k8s::lease::{LeaseCandidate, Role};
use crate::k8s::{Fence, LeaseOptions};
use crate::settings::Settings;
use crate::shuffle;

/// Less than a pod's default termination grace period of 30 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct RuntimeOptions {
    pub client: Client,
    /// Outside a cluster, the client with which Services are reached.
    pub proxy: Option<Client>,
    /// Globs for the hosts that a job's URL may name.
    pub allowed_hosts: Vec<String>,
    /// If empty, all namespaces are watched.
    pub namespaces: BTreeSet<String>,
    /// The labels of this shard's jobs.
    pub selector: Option<Selector>,
    pub lease: LeaseOptions,
    /// Whether to publish series for each vertex, and not only for each job.
    pub vertex_metrics: bool,
    /// The fleet's defaults as written, and the settings that they resolve to without other layers.
    pub fleet: (BTreeMap<String, String>, Settings),
}

/// Runs until `shutdown` resolves, then persists in-memory state and releases the Lease. `listener`
/// serves health and metrics.
pub async fn run(
    options: RuntimeOptions,
    listener: TcpListener,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (role, state) = (Sender::default(), Sender::default());
    let (mut roles, (resign, resigned)) = (role.subscribe(), oneshot::channel::<()>());
    let mut server = tokio::spawn(server::serve(listener, state.subscribe()));
    let election = tokio::spawn(LeaseCandidate::new(options.lease.clone(), role)?.run(resigned));

    let mut shutdown = pin!(shutdown);
    let (outcome, mut tasks, term) = loop {
        let (mut tasks, role) = (JoinSet::new(), roles.borrow_and_update().clone());
        state.send_replace(ProcessState::Starting);
        let term = start_role(role, &options, &state, &mut tasks);
        let ended = tokio::select! {
            () = &mut shutdown => break (Ok(()), tasks, term),
            changed = roles.changed() => match changed {
                Ok(()) => continue,
                Err(_) => "the election".into(),
            },
            ended = &mut server => format!("{ended:?}"),
            Some(ended) = tasks.join_next() => format!("{ended:?}"),
        };
        break (Err(anyhow::anyhow!("a controller task ended: {ended}")), tasks, term);
    };
    info!("shutting down");
    tasks.shutdown().await;
    if let Some(controller) = term
        && tokio::time::timeout(SHUTDOWN_TIMEOUT, controller.flush()).await.is_err()
    {
        warn!("stopped before all history was stored");
    }
    drop(resign);
    outcome.and(election.await.map_err(Into::into))
}

/// Spawns the tasks of `role`, which run until aborted. Returns the controller of a leader.
fn start_role(
    role: Role,
    options: &RuntimeOptions,
    state: &Sender<ProcessState>,
    tasks: &mut JoinSet<()>,
) -> Option<Arc<Controller>> {
    match role {
        Role::Unknown => None,
        Role::Standby => {
            let listable = wait_until_listable(options.client.clone(), options.namespaces.clone());
            let state = state.clone();
            tasks.spawn(async move {
                listable.await;
                // This task is aborted when the role changes, and may still run briefly after that.
                state.send_modify(|state| {
                    if let ProcessState::Starting = state {
                        *state = ProcessState::StandingBy;
                    }
                });
                std::future::pending().await
            });
            None
        }
        Role::Leader(fence) => {
            let controller = start_leader(fence, options, tasks);
            state.send_replace(ProcessState::Leading(controller.clone()));
            Some(controller)
        }
    }
}

fn start_leader(
    fence: Fence,
    options: &RuntimeOptions,
    tasks: &mut JoinSet<()>,
) -> Arc<Controller> {
    let (caches, triggers) = watch::create_caches(&options.namespaces, options.selector.clone());
    let (client, caches) = (fence.wrap_client(options.client.clone()), Arc::new(caches));
    watch::spawn_watches(&options.namespaces, tasks, &client, &caches);
    tasks.spawn(shuffle::run(shuffle::ShuffleContext {
        client: client.clone(),
        fence: fence.clone(),
        namespaces: options.namespaces.clone(),
        selector: options.selector.clone().unwrap_or_default(),
    }));
    let services = Services {
        client,
        addresses: AddressResolver::new(
            &options.allowed_hosts,
            options.proxy.clone(),
            fence.clone(),
        ),
        fleet_defaults: options.fleet.0.clone(),
        fleet_settings: options.fleet.1.clone(),
        caches,
        claims: Default::default(),
        scheduler: Default::default(),
        quotas: Default::default(),
        fleet_limits: Default::default(),
        metrics: ControllerMetrics::new(options.vertex_metrics),
    };
    let LeaseOptions { name, duration, .. } = &options.lease;
    let shard = options.selector.as_ref().map(|_| Shard::new(name.clone(), *duration));
    Controller::start(fence, shard, services, triggers, tasks)
}
