//! The ratio of the records on an edge to the input of its producer.
//!
//! Most edges are steady, and their ratio is the mean over the metrics window. An edge behind a
//! window operator alternates silence and bursts; its ratio is measured over complete periods.

use serde::{Deserialize, Serialize};

use crate::scaling::metrics::rate_tracker::Rates;
use crate::scaling::model::stats::ratio;
use crate::scaling::model::{Graph, Policy, Seconds};

/// An edge is silent below this share of its usual ratio.
const SILENCE_THRESHOLD: f64 = 0.05;

/// A producer's input rate, and its output rate on one edge, in records per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    #[serde(rename = "taken")]
    input: f64,
    #[serde(rename = "sent")]
    output: f64,
}

impl Flow {
    pub fn ratio(self) -> Option<f64> {
        ratio(self.output, self.input)
    }
}

/// The flow on each input of each vertex. Flink counts records by vertex, not by edge.
pub fn compute_flows(graph: &Graph, rates: &[Rates]) -> Vec<Vec<Flow>> {
    let vertices = graph.vertices();
    let mut fan_out = vec![0_u32; vertices.len()];
    vertices.iter().flat_map(|vertex| &vertex.inputs).for_each(|input| fan_out[input.from] += 1);
    let compute_input_flows = |to: usize| {
        let producers = || vertices[to].inputs.iter().map(|input| input.from);
        let sum_output = |shared: bool| -> f64 {
            producers().filter(|&v| (fan_out[v] > 1) == shared).map(|v| rates[v].output).sum()
        };
        let (exclusive, shared) = (sum_output(false), sum_output(true));
        let remainder = (rates[to].input - exclusive).max(0.0);
        // The producer's own count is preferred, because network buffers do not affect it. Only a
        // broadcast delivers far more than was sent.
        let copies = ratio(rates[to].input, exclusive).filter(|&n| shared == 0.0 && n > 1.75);
        let share = |v: usize| match fan_out[v] {
            1 => copies.unwrap_or(1.0),
            _ => ratio(remainder, shared).unwrap_or(0.0),
        };
        producers()
            .map(|v| Flow { input: rates[v].input, output: rates[v].output * share(v) })
            .collect()
    };
    (0..vertices.len()).map(compute_input_flows).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EdgeModel {
    ratio: Option<f64>,
    #[serde(rename = "rhythm", default, skip_serializing_if = "Option::is_none")]
    burst_pattern: Option<Box<BurstPattern>>,
}

/// The burst timing of an edge that has been silent while its producer had input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BurstPattern {
    /// From the end of one burst to the end of the next.
    pub period: Option<Seconds>,
    last_burst: Seconds,
    /// How long the current burst has lasted.
    burst: Seconds,
    /// The period so far: its length, its records, and whether it began as a burst ended.
    elapsed: Seconds,
    total: Flow,
    #[serde(rename = "whole")]
    is_complete: bool,
    /// There was a metrics gap since the last sample, which may hide the end of a burst.
    #[serde(skip)]
    follows_gap: bool,
}

impl BurstPattern {
    /// How long a burst may stall the sources.
    pub fn get_stall_duration(&self) -> Seconds {
        self.burst.max(self.last_burst)
    }
}

impl EdgeModel {
    /// Zero if the producer has never been observed to receive a record.
    pub fn ratio(&self) -> f64 {
        self.ratio.unwrap_or(0.0)
    }

    pub fn burst_pattern(&self) -> Option<&BurstPattern> {
        self.burst_pattern.as_deref()
    }

    /// Whether it has a burst pattern, and a burst has been observed.
    pub fn is_bursting(&self) -> bool {
        self.burst_pattern
            .as_ref()
            .is_some_and(|burst_pattern| burst_pattern.get_stall_duration() > 0.0)
    }

    /// Ends the measurement of the current burst period at a metrics gap or a restart: the next
    /// burst includes input that was not observed. `elapsed` keeps running, so that an edge that
    /// stays silent becomes overdue however often the job restarts.
    pub fn mark_metrics_gap(&mut self) {
        if let Some(burst_pattern) = &mut self.burst_pattern {
            (burst_pattern.is_complete, burst_pattern.total, burst_pattern.follows_gap) =
                (false, Flow::default(), true);
        }
    }

    /// Records one sample. `lifetime` is the edge's flow since the job started.
    pub fn record_sample(&mut self, policy: &Policy, flow: Flow, seconds: Seconds, lifetime: Flow) {
        if flow == Flow::default() {
            return;
        }
        let measured = self
            .burst_pattern
            .as_ref()
            .and_then(|burst_pattern| burst_pattern.period)
            .and(self.ratio);
        let expected = flow.input * measured.or(lifetime.ratio()).unwrap_or(0.0);
        let (silent, is_burst) =
            (flow.output <= SILENCE_THRESHOLD * expected, flow.output > 3.0 * expected);
        // Observation may begin in the middle of a burst.
        if self.burst_pattern.is_none() && (silent || (is_burst && self.ratio.is_none())) {
            self.burst_pattern = Some(Box::default());
        }
        let Some(burst_pattern) = self.burst_pattern.as_deref_mut() else { return };
        let is_complete = !std::mem::take(&mut burst_pattern.follows_gap);

        // Silence for longer than any window operator's period is accepted as the edge's ratio.
        let overdue = burst_pattern.elapsed > 1.05 * policy.forecast_period;
        if (silent && burst_pattern.burst > 0.0) || overdue {
            if burst_pattern.is_complete || overdue {
                self.ratio = burst_pattern.total.ratio().or(self.ratio);
                burst_pattern.period = Some(burst_pattern.elapsed);
            }
            let (period, last_burst) = (burst_pattern.period, burst_pattern.burst);
            *burst_pattern =
                BurstPattern { period, last_burst, is_complete, ..BurstPattern::default() };
        }
        burst_pattern.elapsed += seconds;
        burst_pattern.total.input += flow.input * seconds;
        burst_pattern.total.output += flow.output * seconds;
        if !silent {
            burst_pattern.burst += seconds;
        }

        // A burst much longer than the preceding silence is a steady flow.
        let max_burst = match burst_pattern.period {
            None if is_burst => f64::INFINITY,
            period => {
                period.unwrap_or(0.0).max(2.0 * (burst_pattern.elapsed - burst_pattern.burst))
            }
        };
        if burst_pattern.burst
            > max_burst.min(policy.forecast_period / 24.0).max(policy.metrics_window)
        {
            self.burst_pattern = None;
        }
    }

    /// Takes the ratio of a steady edge from the means of the metrics window.
    pub fn update_steady_ratio(&mut self, mean: Flow) {
        if self.burst_pattern.is_none() {
            self.ratio = mean.ratio().or(self.ratio);
        }
    }
}

/// The highest value of the last one to two intervals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeakTracker {
    earlier: f64,
    present: f64,
    elapsed: Seconds,
}

impl PeakTracker {
    pub fn record(&mut self, value: f64, seconds: Seconds, interval: Seconds) {
        if self.elapsed > interval {
            *self = Self { earlier: self.present, ..Self::default() };
        }
        self.present = self.present.max(value);
        self.elapsed += seconds;
    }

    pub fn get_max(&self) -> f64 {
        self.earlier.max(self.present)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ratio after `samples`: `.` is silent, `B` a burst of four samples' input, `?` a gap.
    fn measure_ratio(samples: &str) -> f64 {
        let policy =
            Policy { metrics_window: 60.0, forecast_period: 86_400.0, ..Policy::default() };
        let build_flow = |output| Flow { input: 100.0, output };
        let mut edge = EdgeModel::default();
        for sample in samples.chars() {
            match sample {
                '?' => edge.mark_metrics_gap(),
                'B' => edge.record_sample(&policy, build_flow(400.0), 10.0, build_flow(100.0)),
                _ => edge.record_sample(&policy, build_flow(0.0), 10.0, build_flow(100.0)),
            }
        }
        edge.ratio()
    }

    #[test]
    fn a_burst_period_with_a_metrics_gap_does_not_set_the_ratio() {
        assert_eq!(measure_ratio("...B...B.B."), 2.0, "without a gap, a short period sets it");
        assert_eq!(measure_ratio("...B...B.?B."), 1.0, "gap between bursts");
        assert_eq!(measure_ratio("...B...B...B?.B."), 1.0, "gap at the end of a burst");
        assert_eq!(measure_ratio("...B...B.?B.B."), 2.0, "the next complete period sets it");
    }

    #[test]
    fn a_metrics_gap_does_not_change_an_edge_without_a_burst_pattern() {
        let mut edge = EdgeModel { ratio: Some(2.0), burst_pattern: None };
        edge.mark_metrics_gap();
        assert_eq!(edge, EdgeModel { ratio: Some(2.0), burst_pattern: None });
    }
}
