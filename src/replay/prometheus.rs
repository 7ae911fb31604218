//! Range queries of any length, in pages that Prometheus accepts.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use url::Url;

/// Prometheus rejects more than 11,000 points per series. Fewer also keep each query short.
const PAGE_POINTS: u64 = 2880;
const MAX_POINTS: u64 = 200_000;
const MAX_RESPONSE_MEBIBYTES: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(150);

pub type SeriesLabels = BTreeMap<String, String>;
/// Keyed by Unix time. Non-finite values are omitted.
pub type SeriesValues = BTreeMap<u64, f64>;

/// The evaluation times of a range query, in Unix seconds.
#[derive(Clone, Copy)]
pub struct QueryRange {
    start: u64,
    end: u64,
    pub(super) step: u64,
}

impl QueryRange {
    pub fn new(start: u64, end: u64, step: u64) -> anyhow::Result<Self> {
        ensure!(step > 0, "the step must be at least a second");
        ensure!(start < end, "the history must start before it ends");
        let points = (end - start) / step;
        ensure!(points <= MAX_POINTS, "{points} steps are over the limit of {MAX_POINTS}");
        Ok(Self { start, end, step })
    }

    /// The first and the last time of each page.
    pub(super) fn iter_pages(self) -> impl Iterator<Item = (u64, u64)> {
        let length = PAGE_POINTS.saturating_mul(self.step);
        let starts = (self.start..=self.end).step_by(length as usize);
        starts.map(move |start| (start, self.end.min(start.saturating_add(length - self.step))))
    }
}

pub struct Prometheus {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum QueryResponse {
    Success { data: Matrix },
    Error { error: String },
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<MatrixSeries>,
}

#[derive(Deserialize)]
struct MatrixSeries {
    metric: SeriesLabels,
    values: Vec<(f64, String)>,
}

impl Prometheus {
    /// `base` may have a path prefix, and a user and password.
    pub fn new(base: Url, token: Option<String>) -> anyhow::Result<Self> {
        ensure!(["http", "https"].contains(&base.scheme()), "the URL must start with http(s)://");
        // Fails only if a provider is already installed.
        let _ = crate::flink::crypto_provider().install_default();
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        Ok(Self { http: http.timeout(TIMEOUT).build()?, base, token })
    }

    /// Calls `on_page` after each page.
    pub(super) async fn query_range(
        &self,
        query: &str,
        grid: QueryRange,
        mut on_page: impl FnMut(),
    ) -> anyhow::Result<BTreeMap<SeriesLabels, SeriesValues>> {
        let mut series = BTreeMap::<_, SeriesValues>::new();
        for (start, end) in grid.iter_pages() {
            let mut url = self.base.clone();
            url.set_path(&format!("{}/api/v1/query_range", self.base.path().trim_end_matches('/')));
            let times = [("start", start), ("end", end), ("step", grid.step)];
            url.query_pairs_mut()
                .append_pair("query", query)
                .extend_pairs(times.map(|(name, seconds)| (name, seconds.to_string())));
            let page = self.fetch_page(url).await.with_context(|| {
                format!("cannot read Prometheus at {}", self.base.origin().ascii_serialization())
            })?;
            for MatrixSeries { metric, values } in page {
                let finite = values.into_iter().filter_map(|(time, value)| {
                    Some((time as u64, value.parse().ok().filter(|v: &f64| v.is_finite())?))
                });
                series.entry(metric).or_default().extend(finite);
            }
            on_page();
        }
        Ok(series)
    }

    async fn fetch_page(&self, url: Url) -> anyhow::Result<Vec<MatrixSeries>> {
        let mut request = self.http.get(url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= MAX_RESPONSE_MEBIBYTES << 20,
                "its response is over the limit of {MAX_RESPONSE_MEBIBYTES} MiB"
            );
        }
        match serde_json::from_slice(&body) {
            Ok(QueryResponse::Success { data }) => Ok(data.result),
            Ok(QueryResponse::Error { error }) => bail!("it says {error:.300?}"),
            Err(_) => bail!(
                "it answered {} with no query result; check the URL and the credentials",
                response.status()
            ),
        }
    }
}
