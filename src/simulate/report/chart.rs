//! One chart as inline SVG. It stretches to any width, so its labels are HTML beside it.

use std::fmt::{self, Write};

/// The resolution of the vertical axis. Integer coordinates keep the paths short.
const HEIGHT: f64 = 400.0;

pub struct ChartLine {
    /// The CSS class that colours it.
    pub class: &'static str,
    pub values: Vec<Option<f64>>,
}

pub struct Chart {
    pub class: &'static str,
    pub unit: &'static str,
    /// The width of the time axis, in points.
    pub width: usize,
    pub lines: Vec<ChartLine>,
}

/// Writes nothing where no value is known.
impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = self.lines.iter().flat_map(|line| &line.values).flatten();
        let Some(peak) = known.copied().filter(|value| value.is_finite()).reduce(f64::max) else {
            return Ok(());
        };
        let axis_max = round_up(peak);
        let Self { class, unit, width, .. } = self;
        write!(
            f,
            "<div class='chart {class}'><div class=scale><span>{}</span><i>{unit}</i><span>0</span></div>\
             <svg viewBox='0 0 {width} {HEIGHT}' preserveAspectRatio=none role=img aria-label='{unit}'>\
             <use href='#restarts'/>",
            abbreviate_number(axis_max)
        )?;
        for line in &self.lines {
            write!(f, "<path class={} d='{}'/>", line.class, build_path(&line.values, axis_max)?)?;
        }
        writeln!(f, "</svg></div>")
    }
}

/// Vertical lines at `offsets`, which every chart draws behind its own.
pub fn render_restart_lines(offsets: impl Iterator<Item = f64>) -> String {
    let lines: String = offsets.map(|x| format!("M{x:.1} 0v{HEIGHT}")).collect();
    format!("<svg class=shared><defs><path id=restarts d='{lines}'/></defs></svg>")
}

/// A step line with one segment for each run of equal heights, and gaps where values are unknown.
fn build_path(values: &[Option<f64>], axis_max: f64) -> Result<String, fmt::Error> {
    let height = |value: f64| (HEIGHT * (1.0 - value.max(0.0) / axis_max)).round() as i32;
    let heights: Vec<_> =
        values.iter().map(|value| value.filter(|v| v.is_finite()).map(height)).collect();
    let mut path = String::new();
    let (mut x, mut previous_y) = (0, None);
    for run in heights.chunk_by(PartialEq::eq) {
        match (previous_y, run[0]) {
            (_, None) => {}
            (None, Some(y)) => write!(path, "M{x} {y}h{}", run.len())?,
            (Some(from), Some(y)) => write!(path, "v{}h{}", y - from, run.len())?,
        }
        (x, previous_y) = (x + run.len(), run[0]);
    }
    Ok(path)
}

/// A round number, at least 1, that is not below `peak`.
fn round_up(peak: f64) -> f64 {
    let peak = peak.max(1.0);
    let step = (10_f64.powf(peak.log10().floor()) / 2.0).max(1.0);
    (peak / step).ceil() * step
}

fn abbreviate_number(value: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (factor, unit) =
        units.into_iter().find(|(factor, _)| value >= *factor).unwrap_or((1.0, ""));
    format!("{}{unit}", value / factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_values_break_the_line_instead_of_drawing_zero() {
        let values = [Some(1.0), Some(1.0), Some(2.0), None, Some(f64::NAN), Some(0.0)];
        assert_eq!(build_path(&values, 2.0).unwrap(), "M0 200h2v-200h1M5 400h1");
    }
}
