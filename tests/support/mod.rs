//! The test harness: the real binary, real servers from `tests/testenv`, and fakes.
//!
//! ```ignore
//! let cluster = TestHarness::start();
//! let job = Flink::start_fake().submit(&["rate=0:200"]);
//! let tidemark = Tidemark::start(&cluster, &[]);
//! cluster.apply(&job.build_stream_job("orders", &[("utilization-target", "0.7")]));
//! wait_until("a scale-up", || job.get_parallelism("work") > Some(1));
//! ```
//!
//! Everything here blocks, so tests need no runtime. What a value started ends when it is dropped,
//! or with the test process however that ends. A failing test prints the logs of what it started.
//! A test binary includes this as `#[path = "../support/mod.rs"] mod support;`.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of the harness")]

mod check_command;
mod fake_flink;
mod flink;
mod flink_client;
mod flink_resources;
mod harness;
mod http;
mod http_client;
mod kubernetes;
mod process;
mod scripted_flink;
mod tidemark;
mod tls_gateway;

use std::time::{Duration, Instant};

pub use self::{
    check_command::*, flink::*, flink_client::*, flink_resources::*, harness::*, http::*,
    http_client::send_request, kubernetes::*, process::*, scripted_flink::*, tidemark::*,
    tls_gateway::*,
};

/// How long any one wait may last. Only a failing test comes near it, even on a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// Calls `probe` until it returns a value.
#[track_caller]
pub fn wait_for<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(250));
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut predicate: impl FnMut() -> bool) {
    wait_for(description, || predicate().then_some(()));
}

/// Makes `NAME::flink_1_20` and `NAME::flink_2_3` out of each `fn NAME(version: Version)`.
/// A leading `#[attribute]:` applies to every test.
#[allow(unused_macros, reason = "each test binary uses a part of the harness")]
macro_rules! on_both_versions {
    ($($name:ident),+ $(,)?) => {
        $crate::support::on_both_versions!(#[cfg(test)]: $($name),+);
    };
    (#[$attribute:meta]: $($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[$attribute]
            fn flink_1_20() {
                super::$name($crate::support::FlinkVersion::V1_20);
            }

            #[test]
            #[$attribute]
            fn flink_2_3() {
                super::$name($crate::support::FlinkVersion::V2_3);
            }
        }
    )+};
}
pub(crate) use on_both_versions;
