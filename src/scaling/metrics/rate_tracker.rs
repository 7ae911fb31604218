//! Turns counters into rates, and keeps those of the last metrics window.

use std::collections::VecDeque;

use crate::scaling::model::stats::ratio;
use crate::scaling::model::window_state::MAX_UNACCOUNTED_GAP;
use crate::scaling::model::{Counters, Observation, Policy, Seconds, Vertex};

/// A time lag says little about the arrival rate once the source makes almost no progress.
const MIN_PROGRESS_RATIO: f64 = 0.15;

/// Beyond this many samples, old ones are merged, so that no setting makes a poll costly.
const MAX_SAMPLE_COUNT: usize = 1500;

/// A vertex's means over some time, per second and over all its subtasks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    /// Busy subtasks. Zero for a vertex that has no busy time.
    pub busy: f64,
    /// Back-pressured subtasks.
    pub back_pressured: f64,
    pub backlog_growth: f64,
    /// For a source, the records that it read plus the growth of its backlog.
    pub arrival: f64,
}

impl Rates {
    /// The means between two readings of a vertex's counters.
    pub fn between(vertex: &Vertex, previous_reading: &Counters, now: &Counters) -> Self {
        let per_second =
            |change: f64| ratio(change, now.clock - previous_reading.clock).unwrap_or(0.0);
        let change = |now: Option<f64>, previous_reading: Option<f64>| {
            now.zip(previous_reading).map_or(0.0, |(a, b)| a - b)
        };
        let output = per_second(now.records_out - previous_reading.records_out);
        // A legacy source counts only what it emits.
        let counts_input = !vertex.is_source() || now.records_in > 0.0;
        let input = if counts_input {
            per_second(now.records_in - previous_reading.records_in)
        } else {
            output
        };
        let busy = per_second(change(now.busy, previous_reading.busy));
        let back_pressured = per_second(now.back_pressured - previous_reading.back_pressured);
        let mut rates = Self { input, output, busy, back_pressured, ..Self::default() };
        rates.backlog_growth = match now.backlog {
            Some(_) => per_second(change(now.backlog, previous_reading.backlog)),
            // A source whose lag grows by half a second each second reads half of what arrives.
            None if !rates.is_idle(vertex) => {
                let progress = 1.0 - per_second(change(now.time_lag, previous_reading.time_lag));
                input / progress.max(MIN_PROGRESS_RATIO) - input
            }
            None => 0.0,
        };
        Self { arrival: input + rates.backlog_growth, ..rates }
    }

    /// Whether a source mostly waits for records, so that any lag in time is not its own.
    pub fn is_idle(&self, vertex: &Vertex) -> bool {
        !vertex.legacy_source
            && self.busy + self.back_pressured < 0.25 * f64::from(vertex.parallelism)
    }

    fn add(&mut self, other: &Self, weight: f64) {
        self.input += weight * other.input;
        self.output += weight * other.output;
        self.busy += weight * other.busy;
        self.back_pressured += weight * other.back_pressured;
        self.backlog_growth += weight * other.backlog_growth;
        self.arrival += weight * other.arrival;
    }
}

/// The time between two observations of one run.
#[derive(Clone, Debug)]
pub struct RateSample {
    pub end: Seconds,
    pub seconds: Seconds,
    /// It belongs to the current run, and began after the stabilization interval.
    pub settled: bool,
    pub rates: Vec<Rates>,
}

/// A retained sample, in `f32` because each job keeps a metrics window of them.
#[derive(Debug)]
struct CompactSample {
    end: Seconds,
    seconds: Seconds,
    settled: bool,
    /// Each vertex's input, output, busy and back-pressured subtasks.
    work: Box<[[f32; 4]]>,
    /// Backlog growth and arrival rate by vertex index, where the input rate does not imply them.
    backlogs: Box<[(u32, [f32; 2])]>,
}

impl CompactSample {
    fn new(RateSample { end, seconds, settled, rates }: RateSample) -> Self {
        let work =
            |it: &Rates| [it.input, it.output, it.busy, it.back_pressured].map(|rate| rate as f32);
        let backlogs =
            (0..).zip(&rates).filter(|(_, it)| it.backlog_growth != 0.0 || it.arrival != it.input);
        let backlogs = backlogs.map(|(v, it)| (v, [it.backlog_growth as f32, it.arrival as f32]));
        Self {
            end,
            seconds,
            settled,
            work: rates.iter().map(work).collect(),
            backlogs: backlogs.collect(),
        }
    }

    fn rates(&self, v: usize) -> Rates {
        let [input, output, busy, back_pressured] = self.work[v].map(f64::from);
        let found = self.backlogs.binary_search_by_key(&v, |&(v, _)| v as usize);
        let [backlog_growth, arrival] =
            found.map_or([0.0, input], |at| self.backlogs[at].1.map(f64::from));
        Rates { input, output, busy, back_pressured, backlog_growth, arrival }
    }
}

pub enum CounterReading {
    /// The sample, and how much of it counts towards scale-down windows.
    Fresh(RateSample, Seconds),
    /// The same counters as before, first observed this long ago.
    Repeated(Seconds),
    /// There is nothing to compare with yet.
    First,
}

impl CounterReading {
    /// Whether there was a metrics gap or a restart since the previous reading.
    fn is_gap(&self) -> bool {
        matches!(self, Self::First | Self::Fresh(_, 0.0))
    }
}

/// Means over the metrics window and over its last two short intervals.
pub struct MeanRates {
    pub window: Vec<Rates>,
    pub latest: Vec<Rates>,
    pub previous: Vec<Rates>,
    /// The approximate duration of each short interval.
    pub interval: Seconds,
    /// Both short intervals are settled.
    pub settled: bool,
}

/// The counters needed for rates, in less than half the memory of [`Counters`]. NaN is unknown.
#[derive(Debug)]
struct CounterTotals([f64; 7]);

impl CounterTotals {
    fn from_counters(counters: &Counters) -> Self {
        let [busy, backlog, lag] =
            [counters.busy, counters.backlog, counters.time_lag].map(|it| it.unwrap_or(f64::NAN));
        Self([
            counters.clock,
            counters.records_in,
            counters.records_out,
            counters.back_pressured,
            busy,
            backlog,
            lag,
        ])
    }

    fn to_counters(&self) -> Counters {
        let [clock, records_in, records_out, back_pressured, optional @ ..] = self.0;
        let [busy, backlog, time_lag] = optional.map(|it| Some(it).filter(|it| !it.is_nan()));
        Counters {
            clock,
            records_in,
            records_out,
            back_pressured,
            busy,
            backlog,
            time_lag,
            ..Counters::default()
        }
    }
}

#[derive(Debug)]
struct CounterBaseline {
    run: u64,
    observed_at: Seconds,
    totals: Box<[CounterTotals]>,
    /// No poll has failed since.
    is_contiguous: bool,
}

#[derive(Debug, Default)]
pub struct RateTracker {
    baseline: Option<CounterBaseline>,
    samples: VecDeque<CompactSample>,
    /// The newest sample ends at the baseline.
    current: bool,
    /// Set from a metrics gap within one run until the scale-down windows have been given it.
    gap_start: Option<Box<GapStart>>,
}

#[derive(Debug)]
struct GapStart {
    baseline: CounterBaseline,
    /// Each vertex's arrival rate just before the gap.
    arrivals: Vec<f64>,
}

/// A metrics gap, as the cumulative counters on both sides of it show it.
pub struct MeasuredGap {
    pub started_at: Seconds,
    /// For each vertex, an upper estimate of its arrival rate over any one metrics window.
    pub peak_arrivals: Vec<f64>,
}

/// How long the youngest vertex that still runs has been processing.
pub fn get_uptime(observation: &Observation) -> Seconds {
    let running =
        observation.graph.vertices().iter().zip(&observation.counters).filter(|(v, _)| !v.finished);
    running.map(|(_, counters)| counters.clock).reduce(f64::min).unwrap_or(0.0)
}

/// The maximum time between two readings with no lost poll. Flink refreshes its metrics every ten
/// seconds, however often it is queried.
pub fn get_max_sample_duration(policy: &Policy) -> Seconds {
    (3.0 * policy.poll_interval).max(30.0)
}

impl RateTracker {
    pub fn mark_metrics_gap(&mut self) {
        if let Some(baseline) = &mut self.baseline {
            baseline.is_contiguous = false;
        }
    }

    pub fn read_counters(
        &mut self,
        policy: &Policy,
        observation: &Observation,
        now: Seconds,
    ) -> CounterReading {
        let reading = self.compare_to_baseline(policy, observation, now);
        self.gap_start.take_if(|start| start.baseline.run != observation.run);
        if reading.is_gap() && self.gap_start.is_none() {
            let arrivals = self.compute_means(policy).map(|means| means.latest).unwrap_or_default();
            let arrivals = arrivals.iter().map(|rates| rates.arrival).collect();
            let baseline = self.baseline.take().filter(|baseline| baseline.run == observation.run);
            self.gap_start = baseline.map(|baseline| Box::new(GapStart { baseline, arrivals }));
        }
        if matches!(reading, CounterReading::First) {
            self.current = false;
            self.samples.iter_mut().for_each(|sample| sample.settled = false);
        }
        if !matches!(reading, CounterReading::Repeated(_)) {
            // Sources register their backlog gauges as they start, which would look like a spike.
            let started = get_uptime(observation) >= policy.stabilization_interval.min(30.0);
            self.baseline = started.then(|| CounterBaseline {
                run: observation.run,
                observed_at: now,
                totals: observation.counters.iter().map(CounterTotals::from_counters).collect(),
                is_contiguous: true,
            });
        }
        reading
    }

    fn compare_to_baseline(
        &self,
        policy: &Policy,
        observation: &Observation,
        now: Seconds,
    ) -> CounterReading {
        let Some(previous_reading) =
            self.baseline.as_ref().filter(|baseline| baseline.run == observation.run)
        else {
            return CounterReading::First;
        };
        let earlier: Vec<_> =
            previous_reading.totals.iter().map(CounterTotals::to_counters).collect();
        let pairs =
            || observation.graph.vertices().iter().zip(earlier.iter().zip(&observation.counters));
        let running = || pairs().filter(|(vertex, _)| !vertex.finished).map(|(_, pair)| pair);
        let seconds = running().map(|(a, b)| b.clock - a.clock).reduce(f64::min).unwrap_or(0.0);
        let reset =
            running().any(|(a, b)| b.records_in < a.records_in || b.records_out < a.records_out);
        // A mean over a long gap would hide whatever peaked in it.
        let too_long = seconds > MAX_UNACCOUNTED_GAP.max(get_max_sample_duration(policy));
        if reset || too_long || seconds < -1.0 {
            return CounterReading::First;
        }
        if seconds < 0.01 {
            return CounterReading::Repeated(now - previous_reading.observed_at);
        }
        let rates = pairs().map(|(vertex, (a, b))| match vertex.finished {
            true => Rates::default(),
            false => Rates::between(vertex, a, b),
        });
        let settled = get_uptime(observation) - seconds >= policy.stabilization_interval;
        let is_valid = previous_reading.is_contiguous && seconds <= get_max_sample_duration(policy);
        let sample = RateSample { end: now, seconds, settled, rates: rates.collect() };
        CounterReading::Fresh(sample, if is_valid { seconds } else { 0.0 })
    }

    /// The gap that has ended since the last call, if the counters cover it. They give only its
    /// total, so all records above the lower of the rates at its ends are assumed to have arrived
    /// within one metrics window.
    pub fn take_gap(
        &mut self,
        policy: &Policy,
        observation: &Observation,
        means: &MeanRates,
    ) -> Option<MeasuredGap> {
        let GapStart { baseline, arrivals } = *self.gap_start.take()?;
        let estimate_peak = |(index, vertex): (usize, &Vertex)| {
            let (start, end) = (baseline.totals[index].to_counters(), &observation.counters[index]);
            if !vertex.is_source() || vertex.finished {
                return Some(0.0);
            }
            let seconds = end.clock - start.clock;
            let mean = Rates::between(vertex, &start, end).arrival.max(0.0);
            let before = arrivals.get(index).copied().unwrap_or(mean);
            let base = mean.min(before).min(means.latest[index].arrival);
            let peak = base + (mean - base) * (seconds / policy.metrics_window).max(1.0);
            (seconds > 0.0 && end.records_out >= start.records_out).then_some(peak)
        };
        let peaks = observation.graph.vertices().iter().enumerate().map(estimate_peak);
        Some(MeasuredGap {
            started_at: baseline.observed_at,
            peak_arrivals: peaks.collect::<Option<_>>()?,
        })
    }

    /// Samples are kept across restarts: arrivals and ratios do not depend on the parallelism.
    pub fn push_sample(&mut self, policy: &Policy, sample: RateSample) {
        let retention =
            policy.metrics_window.max(2.0 * sample.seconds + get_max_sample_duration(policy));
        self.samples.retain(|old| (0.0..retention).contains(&(sample.end - old.end)));
        if self.samples.len() >= MAX_SAMPLE_COUNT {
            self.merge_old_samples();
        }
        self.samples.reserve_exact(1);
        self.samples.push_back(CompactSample::new(sample));
        self.current = true;
    }

    /// Replaces the two shortest neighbours in the older half by their mean.
    fn merge_old_samples(&mut self) {
        let pair_seconds =
            |index: &usize| self.samples[*index].seconds + self.samples[index + 1].seconds;
        let shortest =
            (0..self.samples.len() / 2).min_by(|a, b| pair_seconds(a).total_cmp(&pair_seconds(b)));
        let index = shortest.unwrap_or(0);
        let merged = RateSample {
            end: self.samples[index + 1].end,
            seconds: pair_seconds(&index),
            settled: self.samples[index].settled && self.samples[index + 1].settled,
            rates: self.compute_mean(self.samples.len() - index - 2, 2),
        };
        self.samples[index + 1] = CompactSample::new(merged);
        self.samples.remove(index);
    }

    /// `None` until there are two samples, as one sample alone justifies no restart.
    pub fn compute_means(&self, policy: &Policy) -> Option<MeanRates> {
        let newest = self.samples.back().filter(|_| self.current)?;
        let interval = 0.9 * (policy.metrics_window / 4.0).min(60.0);
        let latest = self.count_samples_covering(0, interval).min(self.samples.len() - 1);
        let previous = self.count_samples_covering(latest, interval);
        let within = |sample: &&CompactSample| newest.end - sample.end < policy.metrics_window;
        let window = self.samples.iter().rev().take_while(within).count().max(1);
        (latest > 0).then(|| MeanRates {
            window: self.compute_mean(0, window),
            latest: self.compute_mean(0, latest),
            previous: self.compute_mean(latest, previous),
            interval: interval.max(newest.seconds),
            settled: self.iter_newest_first(0).take(latest + previous).all(|sample| sample.settled),
        })
    }

    /// The lowest rate that would have kept a source within `tolerance` of its newest arrivals.
    pub fn compute_burst_rate(&self, source: usize, lookback: Seconds, tolerance: Seconds) -> f64 {
        let (mut records, mut seconds, mut highest) = (0.0, tolerance, 0.0_f64);
        for sample in self.iter_newest_first(0).take(self.count_samples_covering(0, lookback)) {
            records += sample.rates(source).arrival * sample.seconds;
            seconds += sample.seconds;
            highest = highest.max(records / seconds);
        }
        highest
    }

    fn iter_newest_first(&self, skip: usize) -> impl Iterator<Item = &CompactSample> + Clone {
        self.samples.iter().rev().skip(skip)
    }

    fn count_samples_covering(&self, skip: usize, seconds: Seconds) -> usize {
        let mut covered = 0.0;
        let needed = self.iter_newest_first(skip).take_while(|sample| {
            let is_needed = covered < seconds;
            covered += sample.seconds;
            is_needed
        });
        needed.count()
    }

    fn compute_mean(&self, skip: usize, count: usize) -> Vec<Rates> {
        let samples = self.iter_newest_first(skip).take(count);
        let seconds: Seconds = samples.clone().map(|sample| sample.seconds).sum();
        let mut sums = vec![Rates::default(); self.samples[0].work.len()];
        for sample in samples {
            let weight = sample.seconds / seconds;
            sums.iter_mut().enumerate().for_each(|(v, sum)| sum.add(&sample.rates(v), weight));
        }
        // Busy time and backlog can both fall. Clamping single samples would bias their mean.
        for sum in &mut sums {
            sum.busy = sum.busy.max(0.0);
            sum.arrival = sum.arrival.max(0.0);
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_metrics_window_keeps_a_bounded_number_of_samples_with_the_same_mean() {
        let policy = Policy { poll_interval: 0.1, metrics_window: 86_400.0, ..Policy::default() };
        let mut tracker = RateTracker::default();
        for second in 0..2000 {
            let rate = f64::from(second);
            let rates = vec![Rates { input: rate, arrival: rate, ..Rates::default() }];
            tracker
                .push_sample(&policy, RateSample { end: rate, seconds: 1.0, settled: true, rates });
        }
        assert_eq!(tracker.samples.len(), MAX_SAMPLE_COUNT);
        assert!((tracker.compute_means(&policy).unwrap().window[0].arrival - 999.5).abs() < 0.01);
    }
}
