//! A client for the REST API of Flink 1.20 and 2.x, which returns typed observations.
//!
//! ```no_run
//! # use tidemark::flink::{Connector, Limits, Observer, PollResult, JobSelector};
//! # async fn example() -> anyhow::Result<()> {
//! // Keep both between polls.
//! let connector = Connector::new(Limits::default());
//! let cluster = connector.connect_url("http://orders-rest.shop:8081".parse()?);
//! let mut observer = Observer::new(cluster, JobSelector::Only);
//!
//! if let PollResult::Running(observation) = observer.observe(&[]).await?
//!     && let Some(job) = observer.job()
//! {
//!     let vertices = observation.graph.vertices().iter();
//!     let doubled = vertices.map(|vertex| (vertex.id.clone(), 2 * vertex.parallelism));
//!     if job.is_adaptive().await? && job.get_checkpoint_status().await?.last.is_some() {
//!         job.set_requirements(&doubled.collect()).await?;
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! - A [`Connector`] owns a connection pool and any [`Credentials`], and creates a [`Cluster`] from
//!   a base URL or from a Service behind the Kubernetes API server.
//! - An [`Observer`] finds the job that a [`JobSelector`] matches, finds it again after a redeploy,
//!   and turns each poll into a [`PollResult`]. Its future is cancellation-safe.
//! - A [`FlinkJob`] is a cheap handle for checkpoints and resource requirements.
//!
//! Flink accepts a request long before it applies it, and may never apply it. Only
//! [`PollResult::graph`] has the running parallelism. `docs/flink.md` lists the Flink behaviours
//! that this module depends on.

mod checkpoints;
mod class_path;
mod credentials;
mod error;
mod failures;
mod freshness;
mod job;
mod memory;
mod metric_names;
mod observer;
mod source;
mod state_capacity;
mod subtask_tracker;
mod tls;
mod topology;
mod transport;
mod wire;

pub use credentials::{Credentials, CredentialsError};
pub use error::{FlinkError, RequestFailure, RequestStep};
pub use job::{FlinkJob, JobSelector};
pub use memory::TaskManager;
pub use observer::{Observer, PollResult};
pub use tls::build_crypto_provider as crypto_provider;
pub use transport::{Cluster, Connector, Limits};
pub use wire::JobState;
