//! The client, made blocking like the rest of the harness.

use tidemark::flink::{
    Cluster, Connector, FlinkError, FlinkJob, JobSelector, Limits, Observer, PollResult,
};
use tidemark::scaling::{Counters, Observation, Vertex};
use tokio::runtime::Runtime;

use super::wait_for;

pub struct BlockingClient {
    pub runtime: Runtime,
    pub observer: Observer,
    pub detail_vertex_ids: Vec<String>,
}

impl BlockingClient {
    pub fn new(url: &str, selector: JobSelector) -> Self {
        Self::with(Limits::default(), selector, |connector| {
            connector.connect_url(url.parse().unwrap())
        })
    }

    pub fn with(
        limits: Limits,
        selector: JobSelector,
        to: impl FnOnce(Connector) -> Cluster,
    ) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let cluster = runtime.block_on(async { to(Connector::new(limits)) });
        Self { runtime, observer: Observer::new(cluster, selector), detail_vertex_ids: Vec::new() }
    }

    pub fn observe(&mut self) -> Result<PollResult, FlinkError> {
        self.runtime.block_on(require_send(self.observer.observe(&self.detail_vertex_ids)))
    }

    pub fn job(&self) -> &FlinkJob {
        self.observer.job().unwrap()
    }

    pub fn query_job<T>(&self, query: impl AsyncFnOnce(&FlinkJob) -> T) -> T {
        self.runtime.block_on(query(self.job()))
    }

    /// Polls once, and expects an observation.
    #[track_caller]
    pub fn expect_observation(&mut self) -> Observation {
        match self.observe() {
            Ok(PollResult::Running(observation)) => observation,
            other => panic!("not an observation: {other:?}"),
        }
    }

    #[track_caller]
    pub fn wait_for_observation(
        &mut self,
        description: &str,
        predicate: impl Fn(&Observation) -> bool,
    ) -> Observation {
        wait_for(description, || match self.observe().unwrap() {
            PollResult::Running(observation) => Some(observation).filter(&predicate),
            _ => None,
        })
    }
}

/// The controller polls from spawned tasks.
fn require_send<F: Future + Send>(future: F) -> F {
    future
}

#[track_caller]
pub fn find_vertex<'a>(observation: &'a Observation, name: &str) -> (&'a Vertex, &'a Counters) {
    let mut vertices = observation.graph.vertices().iter().zip(&observation.counters);
    vertices.find(|(vertex, _)| vertex.name == name).expect("a vertex of that name")
}
