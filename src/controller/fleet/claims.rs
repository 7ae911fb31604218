//! Ensures one writer per Flink job, even if two StreamJobs address it differently.

use std::collections::HashMap;
use std::sync::Mutex;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::StreamJob;
use crate::flink::Cluster;
use crate::flink_operator::derived::is_derived;
use crate::k8s::lock;
use crate::scaling::{Hold, Reason};

/// The StreamJobs in auto mode, and the Flink job that each last observed.
#[derive(Default)]
pub struct Claims(Mutex<ClaimIndex>);

#[derive(Default)]
struct ClaimIndex {
    /// By Flink's job id, each with its StreamJob's uid.
    claims: HashMap<String, Vec<(String, Claim)>>,
    job_ids: HashMap<String, String>,
}

struct Claim {
    /// The lowest wins: a user's StreamJob before a derived one, then the older.
    rank: (bool, Option<Timestamp>, String),
    cluster: Cluster,
    run: Option<u64>,
    /// The uid of the last winning claim. Two pollers observe a new run at different times.
    lost_to: Option<String>,
}

impl Claims {
    /// Returns a hold if another StreamJob's claim takes precedence.
    ///
    /// Job ids can be fixed by configuration, so equal ids are one job only at one address or in
    /// one run.
    pub fn claim_job(
        &self,
        object: &StreamJob,
        job_id: &str,
        cluster: &Cluster,
        run: Option<u64>,
    ) -> Option<Hold> {
        let uid = object.uid()?;
        let name = format!("{}/{}", object.namespace()?, object.name_any());
        let created = object.creation_timestamp().map(|time| time.0);
        let rank = (is_derived(object), created, name);

        let mut index = lock(&self.0);
        let previous = index.remove(&uid);
        let lost_to = previous.as_ref().and_then(|claim| claim.lost_to.as_ref());
        let run = run.or(previous.as_ref().and_then(|claim| claim.run));
        index.job_ids.insert(uid.clone(), job_id.into());
        let claims = index.claims.entry(job_id.into()).or_default();
        let same_job = claims.iter().filter(|(uid, other)| {
            other.cluster == *cluster || (run.is_some() && other.run == run) || lost_to == Some(uid)
        });
        let winner = same_job.min_by_key(|(_, other)| &other.rank);
        let winner = winner.filter(|(_, winner)| winner.rank < rank);
        let hold = winner.map(|(_, winner)| {
            // A name in another namespace must not be disclosed.
            let name = &winner.rank.2;
            let subject = match name.split_once('/').map(|(other, _)| other)
                == object.namespace().as_deref()
            {
                true => format!("StreamJob {name}"),
                false => "A StreamJob in another namespace".into(),
            };
            let message = format!("{subject} controls this job, so this one only advises.");
            Hold::new(Reason::DuplicateTarget, message)
        });
        let lost_to = winner.map(|(uid, _)| uid.clone());
        claims.reserve_exact(1);
        claims.push((uid, Claim { rank, cluster: cluster.clone(), run, lost_to }));
        hold
    }

    pub fn release_claim(&self, uid: &str) {
        lock(&self.0).remove(uid);
    }
}

impl ClaimIndex {
    fn remove(&mut self, uid: &str) -> Option<Claim> {
        let job_id = self.job_ids.remove(uid)?;
        let claims = self.claims.get_mut(&job_id)?;
        let (_, claim) = claims.swap_remove(claims.iter().position(|(other, _)| other == uid)?);
        if claims.is_empty() {
            self.claims.remove(&job_id);
        }
        Some(claim)
    }
}
