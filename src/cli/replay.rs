//! `tidemark replay`: a job's recorded load under the scaling core, with settings side by side.

mod compare;
mod read;
mod seed;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use super::selection::ClusterArgs;
use super::set_args::SetArgs;
use super::simulate::OutputFormat;
use crate::format::serialize_printable_json;

#[derive(Args)]
#[command(mut_arg("pairs", |set| set.help("A setting; give a key twice to compare its values")))]
pub struct ReplayArgs {
    #[command(flatten)]
    set: SetArgs,
    /// How to print the comparison
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: OutputFormat,
    /// Also write charts to this page; several variants get FILE-1.html, FILE-2.html and so on
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Add the adverse conditions of `tidemark simulate --harsh`
    #[arg(long)]
    harsh: bool,
    /// Instead of comparing, seed this StreamJob's demand history with the rates
    #[arg(long, value_name = "JOB", conflicts_with_all = ["report", "harsh", "output"])]
    seed: Option<String>,
    #[command(flatten)]
    origin: read::HistorySourceArgs,
    #[command(flatten, next_help_heading = "The cluster, for --seed")]
    connection: ClusterArgs,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: ReplayArgs) -> anyhow::Result<()> {
    let variants = compare::build_variants(&args.set)?;
    ensure!(args.seed.is_none() || variants.len() == 1, "--seed takes one value for each setting");
    let mut history = args.origin.read_history().await?;
    let mut out = BufWriter::new(io::stdout());
    if let Some(job) = &args.seed {
        let period = variants[0].settings.policy.forecast_period;
        writeln!(out, "{}", seed::seed_history(&history, job, period, &args.connection).await?)?;
        return Ok(out.flush()?);
    }
    if args.harsh {
        history.job.harsh.enable_all();
    }
    let comparison = compare::compare_variants(&history, &variants, args.report.as_deref())?;
    match args.output {
        OutputFormat::Table => comparison.write_table(&mut out)?,
        OutputFormat::Json => writeln!(out, "{}", serialize_printable_json(&comparison)?)?,
    }
    Ok(out.flush()?)
}
