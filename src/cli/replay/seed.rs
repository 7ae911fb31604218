//! `tidemark replay --seed`

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use kube::Api;

use super::read::RecordedHistory;
use crate::api::{StreamJob, VertexStatus};
use crate::cli::selection::ClusterArgs;
use crate::controller::write_seed;
use crate::replay::escape_label_value;
use crate::scaling::{JobModel, Seconds};

/// Returns the message to print.
pub async fn seed_history(
    history: &RecordedHistory,
    name: &str,
    period: Seconds,
    connection: &ClusterArgs,
) -> anyhow::Result<String> {
    ensure!(
        !history.zone_assumed,
        "the file's times name no zone, and a forecast must not be hours off; give --time-zone, \
         such as UTC or Europe/Berlin"
    );
    let client = connection.connect().await?;
    let namespace = connection.namespace(&client);
    let job = Api::<StreamJob>::namespaced(client.clone(), namespace).get_opt(name).await;
    let job = job.context("cannot read the StreamJob")?;
    let job = job.with_context(|| format!("there is no StreamJob {name:?} in {namespace}"))?;
    let vertices = job.status.as_ref().map_or(&[][..], |status| &status.vertices);
    ensure!(!vertices.is_empty(), "Tidemark has not seen {name} run yet; try again once it has");

    let sources = history.job.source_names();
    let ids = sources.iter().map(|source| find_source_id(source, sources.len() == 1, vertices));
    let ids = ids.collect::<Result<Vec<_>, _>>()?;
    let demand = ids.into_iter().zip(history.arrivals.iter().map(Vec::as_slice));
    let seed = JobModel::from_demand(demand, period, Timestamp::now().as_second() as f64);
    let hours = seed.get_history_duration(period) / 3600.0;
    ensure!(
        hours > 0.0,
        "none of the history lies in the last two weeks, which is all that is kept"
    );
    write_seed(&client, &job, &seed).await.context("cannot store the seed")?;
    Ok(format!(
        "streamjob/{name}: offered {hours:.1} hours of demand. The event HistorySeeded follows at \
         its next poll."
    ))
}

/// A job's only source needs no matching name.
fn find_source_id(
    source: &str,
    is_only_source: bool,
    vertices: &[VertexStatus],
) -> anyhow::Result<String> {
    let name = |vertex: &VertexStatus| {
        escape_label_value(vertex.full_name.as_ref().unwrap_or(&vertex.name))
    };
    let sources: Vec<_> = vertices.iter().filter(|v| v.name.starts_with("Source:")).collect();
    let named: Vec<_> = vertices.iter().filter(|v| name(v) == escape_label_value(source)).collect();
    match (&named[..], &sources[..]) {
        ([only], _) => Ok(only.id.clone()),
        ([], [only]) if is_only_source => Ok(only.id.clone()),
        _ => {
            let names: Vec<_> = sources.iter().map(|vertex| &vertex.name).collect();
            bail!("{source:?} does not name one of the job's sources, which are {names:?}")
        }
    }
}
