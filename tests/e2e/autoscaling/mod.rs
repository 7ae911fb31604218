//! The whole product: a StreamJob on a real API server rescales a real Flink job. These tests
//! mostly wait, so the module's name sorts first and they overlap with the others.

mod planner;
mod window;

use crate::support::{Kubernetes, Tidemark};

fn start_controller() -> (Kubernetes, Tidemark) {
    let kubernetes = Kubernetes::create_namespace();
    let tidemark = Tidemark::start(&kubernetes, &[]);
    (kubernetes, tidemark)
}
