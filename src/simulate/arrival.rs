//! A source's arrival rate, as a pure function of the tick.

use super::TICK;

/// Points sorted by x, never empty: linear between them and constant beyond the ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve(pub(super) Vec<(f64, f64)>);

impl Curve {
    fn interpolate(&self, x: f64) -> f64 {
        let next = self.0.partition_point(|point| point.0 <= x);
        let (x0, y0) = self.0[next.saturating_sub(1)];
        match self.0.get(next) {
            Some(&(x1, y1)) if next > 0 => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
            _ => y0,
        }
    }

    pub(super) fn end(&self) -> f64 {
        self.0[self.0.len() - 1].0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Arrival {
    /// The curve's x is in seconds.
    Trace { trace: Curve, scale: f64 },
    /// The curves' x is in hours. The cycle repeats after its last point.
    Shape { level: Curve, cycle: Option<Curve>, wobble: f64 },
}

impl Arrival {
    pub(super) fn zero() -> Self {
        Self::Trace { trace: Curve(vec![(0.0, 0.0)]), scale: 1.0 }
    }

    /// Records per second during `tick`, at the source with the index `vertex`.
    pub(super) fn compute_rate(&self, tick: u64, vertex: usize) -> f64 {
        match self {
            Self::Trace { trace, scale } => scale * trace.interpolate(TICK * tick as f64),
            Self::Shape { level, cycle, wobble } => {
                let hours = tick as f64 / (3600.0 / TICK);
                let hour = hours as u64;
                let [from, to] =
                    [hour, hour + 1].map(|hour| generate_noise(hour, 100 + vertex as u64));
                let drift = from + (to - from) * (hours - hour as f64);
                let season =
                    cycle.as_ref().map_or(1.0, |cycle| cycle.interpolate(hours % cycle.end()));
                level.interpolate(hours) * season * (1.0 + wobble * drift)
            }
        }
    }
}

/// SplitMix64, mapped to [-1, 1). It is stateless, so every policy gets the same noise.
pub(super) fn generate_noise(step: u64, stream: u64) -> f64 {
    let z = (step * 256 + stream + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    ((z ^ (z >> 31)) >> 11) as f64 / (1u64 << 52) as f64 - 1.0
}
