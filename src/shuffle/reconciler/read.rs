//! Reads a Shuffle's Jobs, and the pods of the indexes that are not counted yet.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::batch::v1 as batch;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Api, ListParams, ObjectMeta};
use kube::core::{Expression, Selector};
use kube::{Client, Resource, ResourceExt};
use serde::Deserialize;

use super::write::{
    DEPENDENT_LABEL, RANGES_ANNOTATION, RELEASED_ANNOTATION, SHUFFLE_NAME_ANNOTATION, SIGNAL_KEY,
    SIZED_BY_ANNOTATION,
};
use crate::api::shuffle::{Shuffle, ShuffleStatus};
use crate::k8s::ApiRequestError;
use crate::settings::is_object_name;
use crate::shuffle::job::{BatchJob, JobResult};
use crate::shuffle::policy::ShufflePolicy;
use crate::shuffle::step::{self, ShuffleSnapshot, SignalConfigMap};

const INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";
const INDEXES_PER_LIST: usize = 100;
const INDEXES_PER_POLL: usize = 1000;

/// A pod without its spec.
#[derive(Resource, Deserialize, Clone, Debug)]
#[resource(inherit = Pod)]
struct EndedPod {
    metadata: ObjectMeta,
    #[serde(default)]
    status: PodStatus,
}

/// Also returns the consumer Job, whose uid and resourceVersion the writes need.
pub async fn read_snapshot(
    client: &Client,
    namespace: &str,
    policy: &ShufflePolicy,
    stored: &ShuffleStatus,
) -> Result<(ShuffleSnapshot, Option<batch::Job>), ApiRequestError> {
    let jobs = Api::<batch::Job>::namespaced(client.clone(), namespace);
    let get = async |name: &str| {
        let job = jobs
            .get_opt(name)
            .await
            .map_err(ApiRequestError::with_step(format!("read Job {name}")))?;
        Ok(job.filter(|job| job.metadata.deletion_timestamp.is_none()))
    };
    let (mut snapshot, mut producers) = (ShuffleSnapshot::default(), Vec::new());
    for name in &policy.producers {
        if let Some(job) = get(name).await? {
            snapshot.producers.insert(name.clone(), summarize_job(&job));
            producers.push((name, job));
        }
    }

    let unread: Vec<_> =
        step::find_uncounted_indexes(stored, &snapshot.producers).take(INDEXES_PER_POLL).collect();
    let pods = Api::namespaced(client.clone(), namespace);
    for (name, job) in producers {
        let indexes: Vec<_> =
            unread.iter().filter(|entry| entry.0 == name).map(|entry| entry.1).collect();
        for indexes in indexes.chunks(INDEXES_PER_LIST) {
            for (index, messages) in read_messages(&pods, &job, indexes).await? {
                snapshot.messages.insert((name.clone(), index), messages);
            }
        }
    }

    let consumer = get(&policy.consumer).await?;
    if let Some(job) = &consumer {
        snapshot.consumer = Some(summarize_job(job));
        snapshot.signal_map = read_signal(&Api::namespaced(client.clone(), namespace), job).await?;
    }
    Ok((snapshot, consumer))
}

/// The termination messages of each index's succeeded pods. An index whose pods are gone has none.
async fn read_messages(
    pods: &Api<EndedPod>,
    job: &batch::Job,
    indexes: &[u32],
) -> Result<BTreeMap<u32, Vec<String>>, ApiRequestError> {
    let job_selector = job.spec.as_ref().and_then(|spec| spec.selector.clone());
    let mut selector = job_selector
        .and_then(|job_selector| Selector::try_from(job_selector).ok())
        .unwrap_or_default();
    let values: BTreeSet<_> = indexes.iter().map(u32::to_string).collect();
    selector.extend(Expression::In(INDEX_LABEL.into(), values));
    let params = ListParams::default().labels_from(&selector).fields("status.phase=Succeeded");
    let step = format!("list the pods of Job {}", job.name_any());
    let listed = pods.list(&params).await.map_err(ApiRequestError::with_step(step))?;

    let mut by_index: BTreeMap<_, _> = indexes.iter().map(|&index| (index, Vec::new())).collect();
    for pod in listed.into_iter().filter(|pod| is_owned(pod, job)) {
        let index = pod.labels().get(INDEX_LABEL).and_then(|index| index.parse().ok());
        let Some(messages) = index.and_then(|index| by_index.get_mut(&index)) else { continue };
        let containers = pod.status.container_statuses.into_iter().flatten();
        messages.extend(containers.filter_map(|container| container.state?.terminated?.message));
    }
    Ok(by_index)
}

pub async fn read_signal(
    maps: &Api<ConfigMap>,
    consumer: &batch::Job,
) -> Result<SignalConfigMap, ApiRequestError> {
    let name = step::format_signal_name(&consumer.name_any());
    let map = maps
        .get_opt(&name)
        .await
        .map_err(ApiRequestError::with_step(format!("read ConfigMap {name}")))?;
    Ok(match map {
        None => SignalConfigMap::Absent,
        Some(map) if !is_owned(&map, consumer) => SignalConfigMap::Foreign,
        Some(map) => {
            SignalConfigMap::Owned(map.data.and_then(|data| data.get(SIGNAL_KEY)?.parse().ok()))
        }
    })
}

fn is_owned(object: &impl Resource, job: &batch::Job) -> bool {
    object.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref())
}

/// The Shuffle that `job` depends on, according to the Job's annotations.
pub fn get_shuffle_reference(job: &batch::Job) -> Option<OwnerReference> {
    // The name becomes a part of a request's path.
    let name =
        job.annotations().get(SHUFFLE_NAME_ANNOTATION).filter(|name| is_object_name(name))?;
    Some(Shuffle::build_reference(name, job.annotations().get(SIZED_BY_ANNOTATION)?))
}

pub fn summarize_job(job: &batch::Job) -> BatchJob {
    let (spec, status) =
        (job.spec.clone().unwrap_or_default(), job.status.clone().unwrap_or_default());
    let count = |count: Option<i32>| count.unwrap_or(0).max(0).unsigned_abs();
    let mut conditions =
        status.conditions.iter().flatten().filter(|condition| condition.status == "True");
    let end = conditions.find_map(|condition| match condition.type_.as_str() {
        "Complete" => Some(JobResult::Complete),
        // FailureTarget is set once the failure is certain, and Failed once all pods have ended.
        "FailureTarget" | "Failed" => {
            let [reason, message] =
                [&condition.reason, &condition.message].map(|text| text.as_deref().unwrap_or(""));
            Some(JobResult::Failed(format!("{reason} ({message})")))
        }
        _ => None,
    });
    let pods = [status.active, status.succeeded, status.failed].map(count);
    BatchJob {
        uid: job.uid().unwrap_or_default(),
        indexed: spec.completion_mode.as_deref() == Some("Indexed"),
        completions: count(spec.completions),
        parallelism: count(spec.parallelism),
        suspended: spec.suspend == Some(true),
        started: status.start_time.is_some() || pods != [0; 3] || end.is_some(),
        ready: count(status.ready),
        completed: status.completed_indexes.unwrap_or_default(),
        end,
        sized_by: job.annotations().get(SIZED_BY_ANNOTATION).cloned(),
        is_dependent: job.labels().contains_key(DEPENDENT_LABEL),
        ranges: spec
            .template
            .metadata
            .and_then(|metadata| metadata.annotations?.remove(RANGES_ANNOTATION)),
        released: job
            .annotations()
            .get(RELEASED_ANNOTATION)
            .and_then(|released| released.parse().ok()),
    }
}
