//! Why a vertex's records are spread unevenly over its subtasks.

use super::capacity::compute_even_share;
use crate::scaling::model::{Graph, RecordDistribution, ShipStrategy};

/// With a lower share of idle subtasks, the others have several keys each, and a scale-up helps.
const IDLE_SHARE: f64 = 0.25;
/// A subtask has a hot key when it receives this many times the even share.
const HOT_KEY_FACTOR: f64 = 1.25;
/// The same with few keys, where two often hash to one subtask.
const HOT_KEY_FACTOR_FEW_KEYS: f64 = 2.0;
/// The number of standard deviations that is statistically significant.
const SIGNIFICANT_DEVIATIONS: f64 = 4.0;
/// Key groups are uneven when they give the most loaded subtask this many times the mean.
const UNEVEN_FACTOR: f64 = 1.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Skew {
    pub distribution: RecordDistribution,
    /// The share that the most loaded subtask would get if all keys were alike.
    pub even_share: f64,
    /// Records come by key, to this vertex or to one that forwards them to it.
    pub keyed: bool,
    pub has_idle_subtasks: bool,
    pub hot: bool,
    pub uneven: bool,
}

impl Skew {
    /// `None` for a vertex whose group is mismatched, as that explains any skew.
    pub fn classify(graph: &Graph, v: usize, spread: RecordDistribution) -> Option<Self> {
        let parallelism = graph.vertices()[v].parallelism;
        let (subtasks, share) = (f64::from(parallelism), f64::from(spread.share));
        let even = compute_even_share(graph.get_partition_count(v), parallelism);
        let (keyed, idles) =
            (is_keyed(graph, v), f64::from(spread.idle_subtasks) >= IDLE_SHARE * subtasks);
        let active = parallelism.saturating_sub(spread.idle_subtasks).max(1);
        let noise = SIGNIFICANT_DEVIATIONS * (even / f64::from(spread.records)).sqrt();
        let hot = keyed
            && match idles {
                true => active == 1 || share > HOT_KEY_FACTOR_FEW_KEYS / f64::from(active),
                false => share > (HOT_KEY_FACTOR * even).max(even + noise),
            };
        let uneven = keyed && !hot && !idles && even.min(share) * subtasks >= UNEVEN_FACTOR;
        (!graph.is_mismatched(v)).then_some(Self {
            distribution: spread,
            even_share: even,
            keyed,
            has_idle_subtasks: idles,
            hot,
            uneven,
        })
    }
}

fn is_keyed(graph: &Graph, mut v: usize) -> bool {
    loop {
        let inputs = &graph.vertices()[v].inputs;
        if inputs
            .iter()
            .any(|input| matches!(input.ship_strategy, ShipStrategy::Hash | ShipStrategy::Custom))
        {
            return true;
        }
        match inputs[..] {
            [ref only] if only.ship_strategy == ShipStrategy::Forward => v = only.from,
            _ => return false,
        }
    }
}
