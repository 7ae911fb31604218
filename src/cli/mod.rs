//! The command line: one file per command.
//!
//! Commands write to standard output with `write!` and pass the error up, never with `println!`,
//! which panics when the reader has closed the pipe.

mod check;
mod crds;
mod error;
mod export;
mod inspect;
mod intervene;
mod jobs;
mod replay;
mod rollback;
mod run;
mod selection;
mod set_args;
mod simulate;
mod takeover;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::settings;

#[derive(Parser)]
#[command(name = "tidemark", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List jobs with their slots, their lag, and the next action or the reason for a hold
    Status(inspect::status::StatusArgs),
    /// Explain the parallelism of each vertex of a job, and show its recent rescales
    Explain(inspect::explain::ExplainArgs),
    /// Write an HTML page of a job's last two weeks
    Report(inspect::report::ReportArgs),
    /// Stop restarting jobs
    Pause(intervene::PauseArgs),
    /// End a pause
    Resume(jobs::JobSelection),
    /// Pin the parallelism of vertices
    Pin(intervene::PinArgs),
    /// Let pinned vertices be scaled again
    Unpin(intervene::UnpinArgs),
    /// Prepare jobs for a known event
    Expect(intervene::ExpectArgs),
    /// Run the operator against the cluster of the current kubeconfig, or the one it is in
    Run(run::RunArgs),
    /// Check manifests with no cluster, and show their effective settings
    Check(check::CheckArgs),
    /// Print the StreamJob CustomResourceDefinition, for `kubectl apply -f -`
    Crds(crds::CrdsArgs),
    /// Move jobs from the Flink operator's autoscaler to Tidemark, or back, with no restart
    Takeover(takeover::TakeoverArgs),
    /// Undo a job's last rescale, and avoid that parallelism for a while
    Rollback(jobs::JobArgs),
    /// Print the current parallelism of jobs, as a patch for their manifests
    Export(selection::ResourceSelection),
    /// Run the autoscaler on a model of a job, with no cluster
    Simulate(simulate::SimulateArgs),
    /// Run the autoscaler on a job's recorded load, and compare settings
    Replay(Box<replay::ReplayArgs>),
    /// Print every setting with its default and its description
    Settings,
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Status(args) => inspect::status::run(args),
            Self::Explain(args) => inspect::explain::run(args),
            Self::Report(args) => inspect::report::run(args),
            Self::Pause(args) => intervene::pause(args),
            Self::Resume(jobs) => intervene::resume(jobs),
            Self::Pin(args) => intervene::pin(args),
            Self::Unpin(args) => intervene::unpin(args),
            Self::Expect(args) => intervene::expect(args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tidemark", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Run(args) => run::run(args),
            Self::Check(args) => check::run(args),
            Self::Crds(args) => crds::run(args),
            Self::Takeover(args) => takeover::run(args),
            Self::Rollback(args) => rollback::run(args),
            Self::Export(selection) => export::run(selection),
            Self::Simulate(args) => simulate::run(args),
            Self::Replay(args) => replay::run(*args),
            Self::Settings => Ok(write!(io::stdout(), "{}", settings::render_reference_page())?),
        }
    }
}

pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Err(error) if !is_closed_pipe(&error) => {
            // If standard error is closed too, only the exit code reports the failure.
            let _ = writeln!(io::stderr(), "error: {}", error::describe_error(&error));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Matches only an unwrapped I/O error: a broken server connection is wrapped in its client's
/// error.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
