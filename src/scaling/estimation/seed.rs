//! Externally recorded demand, used to initialize a job's history.
//!
//! A seed fills only buckets that the job has not observed, so applying it is idempotent.

use super::job_model::{JobModel, VertexModel};
use crate::scaling::forecast::demand::Demand;
use crate::scaling::forecast::history::{BUCKETS_PER_DAY, DemandHistory, MAX_BUCKETS};
use crate::scaling::model::stats::median;
use crate::scaling::model::{Seconds, VertexIdentity};

/// Samples further apart than this many usual steps, and than a bucket, have a gap between them.
const GAP_STEPS: f64 = 3.0;

impl JobModel {
    /// A model with only the demand of `sources`: each an id and its (time, rate) samples in order.
    pub fn from_demand<'a>(
        sources: impl IntoIterator<Item = (String, &'a [(Seconds, f64)])>,
        period: Seconds,
        now: Seconds,
    ) -> Self {
        let vertex_model = |(id, samples)| {
            let mut demand = Demand::default();
            demand.history = build_history(samples, period, now);
            let identity = VertexIdentity { id, ..VertexIdentity::default() };
            VertexModel { identity, demand: Some(Box::new(demand)), ..VertexModel::default() }
        };
        let mut model = Self::default();
        model.vertices = sources.into_iter().map(vertex_model).collect();
        model
    }

    pub fn has_vertices(&self) -> bool {
        !self.vertices.is_empty()
    }

    /// The longest duration that the history of any source covers.
    pub fn get_history_duration(&self, period: Seconds) -> Seconds {
        let demands = self.vertices.iter().filter_map(|vertex_model| vertex_model.demand.as_ref());
        demands.map(|demand| count_known_buckets(&demand.history)).max().unwrap_or(0) as f64
            * period
            / BUCKETS_PER_DAY as f64
    }

    /// Fills the gaps in each source's history from `seed`, and says whether there were any.
    /// `None` if the seed has nothing for this job's sources and this `period`.
    pub fn apply_seed(&mut self, mut seed: Self, period: Seconds, now: Seconds) -> Option<bool> {
        let mut filled = None;
        for vertex_model in &mut self.vertices {
            let seeded =
                seed.vertices.iter_mut().find(|it| it.identity.id == vertex_model.identity.id);
            let seeded = seeded.and_then(|seeded| seeded.demand.take());
            let (Some(own), Some(mut seeded)) = (&mut vertex_model.demand, seeded) else {
                continue;
            };
            // A seed that has only expired is not an error.
            let mut unexpired = seeded.history.clone();
            unexpired.advance(
                period,
                (unexpired.open_bucket() as f64 + 0.5) * period / BUCKETS_PER_DAY as f64,
            );
            let usable = unexpired.len() > 0;
            own.history.advance(period, now);
            seeded.history.advance(period, now);
            if usable {
                let merged = merge_histories(&own.history, &seeded.history, period, now);
                let grew = count_known_buckets(&merged) > count_known_buckets(&own.history);
                *filled.get_or_insert(false) |= grew;
                if grew {
                    own.history = merged;
                }
            }
        }
        self.changed_at = (filled == Some(true)).then_some(now).or(self.changed_at);
        filled
    }
}

fn count_known_buckets(history: &DemandHistory) -> usize {
    history.iter_newest(MAX_BUCKETS).filter(|rate| !rate.is_nan()).count()
}

/// The closed buckets of two histories that have both been advanced to `now`.
fn merge_histories(
    own: &DemandHistory,
    seeded: &DemandHistory,
    period: Seconds,
    now: Seconds,
) -> DemandHistory {
    let width = period / BUCKETS_PER_DAY as f64;
    let by_age =
        |history: &DemandHistory| history.iter_newest(MAX_BUCKETS).rev().collect::<Vec<_>>();
    let choices = [by_age(own), by_age(seeded)];
    let mut merged = DemandHistory::default();
    for age in (0..MAX_BUCKETS).rev() {
        if let Some(&rate) = choices.iter().filter_map(|it| it.get(age)).find(|r| !r.is_nan()) {
            merged.record(
                period,
                (own.open_bucket() - age as i64) as f64 * width,
                width,
                rate,
                0.0,
            );
        }
    }
    merged.advance(period, now);
    merged
}

fn build_history(samples: &[(Seconds, f64)], period: Seconds, now: Seconds) -> DemandHistory {
    let samples = &samples[..samples.partition_point(|&(time, _)| time <= now)];
    let steps = samples.windows(2).map(|pair| pair[1].0 - pair[0].0);
    let max_step = (GAP_STEPS * median(steps).unwrap_or(0.0)).max(period / BUCKETS_PER_DAY as f64);
    let mut history = DemandHistory::default();
    for pair in samples.windows(2) {
        let ((start, before), (end, after)) = (pair[0], pair[1]);
        if end - start <= max_step {
            history.record(period, end, end - start, f64::midpoint(before, after), 0.0);
        }
    }
    history.advance(period, now);
    history
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Seconds = 86_400.0;
    const NOW: Seconds = 20_000.0 * PERIOD;

    /// A source with a steady rate over these hours before now.
    fn build_steady_model(id: &str, hours: &[std::ops::Range<u32>], rate: f64) -> JobModel {
        let minutes = hours.iter().flat_map(|hours| (60 * hours.start..=60 * hours.end).rev());
        let samples: Vec<_> = minutes.map(|ago| (NOW - 60.0 * f64::from(ago), rate)).collect();
        JobModel::from_demand([(id.to_owned(), &samples[..])], PERIOD, NOW)
    }

    #[test]
    fn a_seed_fills_only_unobserved_buckets_and_keeps_its_gaps() {
        let (mut own, seed) = (
            build_steady_model("a", &[2..3, 0..1], 7.0),
            build_steady_model("a", &[5..6, 0..4], 100.0),
        );
        assert_eq!(own.apply_seed(seed.clone(), PERIOD, NOW), Some(true));
        let history = &own.vertices[0].demand.as_ref().unwrap().history;
        let hourly: Vec<_> =
            history.iter_newest(99).step_by(6).map(|rate| format!("{rate:.0}")).collect();
        assert_eq!(hourly, ["100", "NaN", "100", "7", "100", "7"]);
        assert_eq!(own.get_history_duration(PERIOD), 5.0 * 3600.0);
        assert_eq!(own.apply_seed(seed.clone(), PERIOD, NOW), Some(false));

        assert_eq!(own.clone().apply_seed(seed.clone(), PERIOD / 2.0, NOW), None);
        assert_eq!(build_steady_model("b", &[], 0.0).apply_seed(seed, PERIOD, NOW), None);
    }
}
