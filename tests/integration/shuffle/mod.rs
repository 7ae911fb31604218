//! Shuffles, against the real API server and Job controller. `make test-cluster` has real pods.

mod deletion;
mod failures;
mod harness;
mod kubelet;
mod scope;
mod word_count;
