//! Summaries of samples in which NaN stands for a missing one.

/// The quantile `share` of `samples`, with linear interpolation.
pub fn quantile(samples: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut known: Vec<f64> = samples.into_iter().filter(|sample| !sample.is_nan()).collect();
    let rank = share * known.len().checked_sub(1)? as f64;
    let (_, &mut below, above) = known.select_nth_unstable_by(rank as usize, f64::total_cmp);
    let above = above.iter().copied().reduce(f64::min).unwrap_or(below);
    Some(below + (above - below) * rank.fract())
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(samples, 0.5)
}

pub fn mean(samples: impl IntoIterator<Item = f64>) -> Option<f64> {
    let known = samples.into_iter().filter(|sample| !sample.is_nan());
    let (sum, count) = known.fold((0.0, 0.0), |(sum, count), sample| (sum + sample, count + 1.0));
    ratio(sum, count)
}

/// The quotient, or `None` if `denominator` is not above 1e-9.
pub fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 1e-9).then(|| numerator / denominator)
}
