//! Leader election: reads the Lease, executes [`election`]'s action, and updates the [`Fence`].
//!
//! Each write has the resourceVersion that was read, so one of two concurrent writes fails. A term
//! survives an API server outage with its fence closed, and ends if the leader may have changed.

mod election;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ListParams};
use kube::{Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use self::election::{Election, ElectionAction, LeaseRecord};
use super::build_post_params;
use super::fence::Fence;

/// Identifies Tidemark's Leases.
const LABEL: &str = "tidemark.dev/lease";

#[derive(Clone)]
pub struct LeaseOptions {
    /// A dedicated client, so that a renewal does not queue behind the jobs' requests.
    pub client: Client,
    pub namespace: String,
    pub name: String,
    /// Whole seconds.
    pub duration: Duration,
    /// Stand by while any other Tidemark in the cluster holds a Lease.
    pub yields_to_others: bool,
}

#[derive(Clone, Default)]
pub enum Role {
    #[default]
    Unknown,
    Standby,
    /// Each term has its own fence, so a task left from one term cannot write in the next.
    Leader(Fence),
}

pub struct LeaseCandidate {
    options: LeaseOptions,
    api: Api<Lease>,
    identity: String,
    /// This candidate's Lease, as `NAMESPACE/NAME`.
    key: String,
    election: Election,
    role: watch::Sender<Role>,
    /// The Lease named in the last "standing by" log line.
    awaited_lease: Option<String>,
}

impl LeaseCandidate {
    pub fn new(options: LeaseOptions, role: watch::Sender<Role>) -> anyhow::Result<Self> {
        let host = hostname::get().context("cannot read the hostname")?;
        let identity = format!("{}_{:016x}", host.display(), fastrand::u64(..));
        let key = format!("{}/{}", options.namespace, options.name);
        let api = Api::namespaced(options.client.clone(), &options.namespace);
        let election = Election::new(identity.clone(), key.clone());
        Ok(Self { options, api, identity, key, election, role, awaited_lease: None })
    }

    /// Runs the election until `shutdown` resolves, then releases the Lease if it is held.
    pub async fn run(mut self, shutdown: impl Future) {
        tokio::select! {
            _ = self.run_election() => {}
            _ = shutdown => {}
        }
        self.step_down();
        if let Err(error) = run_with_timeout(self.options.duration / 3, self.release_lease()).await
        {
            warn!(lease = self.key, "cannot release the Lease: {error:#}");
        }
    }

    async fn run_election(&mut self) {
        let (duration, mut last_error) = (self.options.duration, None);
        loop {
            let message = run_with_timeout(duration / 3, self.run_round()).await.err();
            let message = message.map(|error| format!("{error:#}"));
            if let Some(message) = message.as_ref().filter(|_| message != last_error) {
                warn!(lease = self.key, "{message}");
            }
            last_error = message;
            let renewed = last_error.is_none() && self.get_fence().is_some();
            sleep(if renewed { duration * 2 / 15 } else { duration / 15 }).await;
        }
    }

    async fn run_round(&mut self) -> anyhow::Result<()> {
        let mut leases = self.read_leases().await?;
        let records =
            leases.iter().map(|(key, lease)| (key.clone(), build_record(lease))).collect();
        match self.election.next_action(&records, Instant::now()) {
            ElectionAction::Renew => {}
            ElectionAction::Acquire => self.step_down(),
            ElectionAction::StandBy { lease } => {
                self.step_down();
                if self.awaited_lease.as_ref() != Some(&lease) {
                    let holder = records.get(&lease).and_then(|record| record.holder.as_deref());
                    info!(lease, holder, "standing by");
                    self.awaited_lease = Some(lease);
                    self.role.send_replace(Role::Standby);
                }
                return Ok(());
            }
        }
        let sent = Instant::now();
        match self.write_lease(leases.remove(&self.key)).await {
            // Another candidate wrote first. The next round reads the new holder.
            Err(kube::Error::Api(status)) if status.code == 409 => return Ok(()),
            written => written.context("cannot write the Lease")?,
        };
        let term = self.get_fence();
        let fence = term.clone().unwrap_or_default();
        fence.open_until(election::compute_write_deadline(sent, self.options.duration));
        if term.is_none() {
            info!(lease = self.key, holder = self.identity, "leading");
            self.awaited_lease = None;
            self.role.send_replace(Role::Leader(fence));
        }
        Ok(())
    }

    async fn read_leases(&self) -> anyhow::Result<BTreeMap<String, Lease>> {
        let own_lease =
            self.api.get_opt(&self.options.name).await.context("cannot read the Lease")?;
        let mut leases = Vec::new();
        if self.options.yields_to_others {
            let all = Api::<Lease>::all(self.options.client.clone());
            let all = all.list(&ListParams::default().labels(LABEL)).await;
            let hint = "cannot list other Tidemarks' Leases; --lease-namespace skips this check";
            leases = all.context(hint)?.items;
        }
        let key = |lease: &Lease| {
            format!("{}/{}", lease.namespace().unwrap_or_default(), lease.name_any())
        };
        Ok(leases.into_iter().chain(own_lease).map(|lease| (key(&lease), lease)).collect())
    }

    async fn write_lease(&self, existing: Option<Lease>) -> kube::Result<Lease> {
        let (exists, mut lease) = (existing.is_some(), existing.unwrap_or_default());
        lease.metadata.name = Some(self.options.name.clone());
        lease.labels_mut().insert(LABEL.into(), "true".into());
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = self.options.duration.as_secs().try_into().ok();
        match exists {
            true => self.api.replace(&self.options.name, &build_post_params(), &lease).await,
            false => self.api.create(&build_post_params(), &lease).await,
        }
    }

    async fn release_lease(&self) -> anyhow::Result<()> {
        while let Some(mut lease) = self.api.get_opt(&self.options.name).await? {
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take_if(|holder| *holder == self.identity).is_none() {
                break;
            }
            match self.api.replace(&self.options.name, &build_post_params(), &lease).await {
                // The last renewal may have been in flight.
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                written => return Ok(written.map(drop)?),
            }
        }
        Ok(())
    }

    fn get_fence(&self) -> Option<Fence> {
        match &*self.role.borrow() {
            Role::Leader(fence) => Some(fence.clone()),
            _ => None,
        }
    }

    fn step_down(&self) {
        if let Some(fence) = self.get_fence() {
            fence.close();
            info!(lease = self.key, "no longer leading");
            self.role.send_replace(Role::Standby);
        }
    }
}

fn build_record(lease: &Lease) -> LeaseRecord {
    let spec = lease.spec.clone().unwrap_or_default();
    let seconds = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
    LeaseRecord {
        version: lease.resource_version().unwrap_or_default(),
        holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
        duration: Duration::from_secs(seconds.into()),
    }
}

async fn run_with_timeout(
    limit: Duration,
    requests: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    timeout(limit, requests).await.context("the Lease request timed out")?
}
