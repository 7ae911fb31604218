//! `tidemark crds`

use std::io::{self, Write};

use clap::Args;

use crate::api;

#[derive(Args)]
pub struct CrdsArgs {
    /// Print the optional Shuffle CRD instead
    #[arg(long)]
    shuffle: bool,
}

pub fn run(args: CrdsArgs) -> anyhow::Result<()> {
    Ok(write!(
        io::stdout(),
        "{}",
        if args.shuffle { api::render_shuffle_crd() } else { api::render_stream_job_crd() }
    )?)
}
