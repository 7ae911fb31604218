//! Kubernetes support for the controllers: leader election, caches, per-object tasks and writes.

pub mod backoff;
pub mod clock;
pub mod config_map;
pub mod error;
pub mod events;
pub mod fence;
pub mod lease;
pub mod poller;
mod request;
pub mod request_limit;
pub mod selector;
pub mod store;
pub mod stream_job;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clock::read_wall_clock;
pub use error::{ApiRequestError, describe_api_error};
pub use events::publish_event;
pub use fence::{Fence, Fenced};
pub use lease::LeaseOptions;
pub use request::{build_api, build_dynamic_api, build_patch_params, build_post_params};
pub use selector::parse_selector;
pub use stream_job::{build_map_patch, patch_stream_job};

/// The field manager of every write, and the source of every event.
pub const MANAGER: &str = "tidemark";

/// Ignores poisoning: one job's panic must not stop the others, and leaves shared maps valid.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
