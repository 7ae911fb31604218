//! Tests that need no server and no `make setup`: the CLI, formats, fuzzing and the Flink client.

mod architecture;
mod chart;
mod check;
mod decisions;
mod flink;
mod formats;
mod fuzz;
mod input;
mod replay;
mod simulate;
#[path = "../support/mod.rs"]
mod support;
