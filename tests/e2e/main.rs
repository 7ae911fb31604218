//! Tests against real Flink, Prometheus and Kafka.

mod autoscaling;
mod deployments;
mod fake_operator;
mod flink_client;
mod in_place;
mod kafka;
mod memory;
mod migration;
mod monitoring;
mod mutual_tls;
mod restrictions;
mod safety;
mod skew;
#[path = "../support/mod.rs"]
mod support;
