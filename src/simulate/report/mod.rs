//! A [`JobTimeSeries`] as one HTML page, with no script and nothing to fetch.

mod chart;

use std::fmt::{self, Display, Formatter, Write};

use self::chart::{Chart, ChartLine, render_restart_lines};
use super::series::{JobTimeSeries, MAX_POINTS, VertexTimeSeries};
use crate::format::is_formatting;
use crate::scaling::timeline::TimelinePoint;

/// The widths, in screens, that `style.css` can stretch the charts to.
const ZOOMS: [u64; 3] = [1, 4, 16];
const LABELS_PER_SCREEN: u64 = 8;
/// Bounds the page for a job with many vertices.
const MAX_TOTAL_POINTS: usize = 12 * MAX_POINTS;

/// The page, through [`Display`].
pub struct HtmlReport<'a> {
    series: &'a JobTimeSeries,
    /// How many points of the series make one point of a chart.
    merge_factor: usize,
    width: usize,
}

impl<'a> HtmlReport<'a> {
    pub fn new(series: &'a JobTimeSeries) -> Self {
        let points = series.vertices.iter().fold(1, |max, vertex| vertex.points.len().max(max));
        let allowed = (MAX_TOTAL_POINTS / series.vertices.len().max(1)).clamp(1, MAX_POINTS);
        let merge_factor = points.div_ceil(allowed);
        Self { series, merge_factor, width: points.div_ceil(merge_factor) }
    }

    fn seconds_per_point(&self) -> u64 {
        self.series.step.max(1) * self.merge_factor as u64
    }

    /// The offset of `time` on the axis, from 0 to 1.
    fn compute_offset(&self, time: u64) -> f64 {
        (time as f64 - self.series.start as f64) / self.total_seconds() as f64
    }

    fn total_seconds(&self) -> u64 {
        self.seconds_per_point() * self.width as u64
    }

    fn write_summary(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "<header class=text><h1>{}</h1>", EscapedText(&self.series.title))?;
        for note in self.series.notes.iter().filter(|note| !note.is_empty()) {
            write!(f, "<p>{}</p>", EscapedText(note))?;
        }
        let span = match self.seconds_per_point() {
            seconds if seconds.is_multiple_of(60) => format!("{} min", seconds / 60),
            seconds => format!("{seconds} s"),
        };
        write!(f, "<p>Lines show the highest value of every {span}.</p><dl>")?;
        for (label, value) in &self.series.statistics {
            write!(f, "<div><dt>{}</dt><dd>{}</dd></div>", EscapedText(label), EscapedText(value))?;
        }
        writeln!(f, "</dl></header>")
    }

    fn write_axis(&self, f: &mut Formatter) -> fmt::Result {
        let JobTimeSeries { clock, start, rescales, .. } = self.series;
        write!(f, "<nav><div class='text legend'>")?;
        for class in ["demand", "forecast", "capacity", "parallelism", "lag"] {
            write!(f, "<span class={class}>{class}</span>")?;
        }
        write!(f, "<a href='#rescales'>▾ rescales</a><b>Zoom</b>")?;
        for zoom in ZOOMS {
            let checked = if zoom == 1 { " checked" } else { "" };
            write!(f, "<label><input type=radio name=zoom id=x{zoom}{checked}>{zoom}×</label>")?;
        }
        write!(f, "</div><div class=axis>")?;
        for zoom in ZOOMS {
            let min_step = self.total_seconds().div_ceil(zoom * LABELS_PER_SCREEN);
            let step = [60, 300, 900, 3600, 10_800, 21_600, 43_200]
                .into_iter()
                .find(|&step| step >= min_step)
                .unwrap_or(min_step.next_multiple_of(86_400));
            for time in
                (start.next_multiple_of(step)..start + self.total_seconds()).step_by(step as usize)
            {
                let (left, label) = (100.0 * self.compute_offset(time), clock.format_time(time));
                let label = label.trim_end_matches(" 00:00");
                write!(f, "<span class=x{zoom} style='left:{left:.3}%'>{label}</span>")?;
            }
        }
        for (index, rescale) in rescales.iter().enumerate() {
            write!(
                f,
                "<a href='#r{index}' style='left:{:.3}%' title='{} {}'>▾</a>",
                100.0 * self.compute_offset(rescale.time),
                clock.format_time(rescale.time),
                EscapedText(&rescale.reason)
            )?;
        }
        let offsets =
            rescales.iter().map(|rescale| self.compute_offset(rescale.time) * self.width as f64);
        writeln!(f, "</div></nav>{}", render_restart_lines(offsets))
    }

    fn write_vertex(&self, f: &mut Formatter, vertex: &VertexTimeSeries) -> fmt::Result {
        let highest = |points: &[TimelinePoint]| {
            points.iter().copied().fold(TimelinePoint::default(), TimelinePoint::merge_max)
        };
        let points: Vec<_> = vertex.points.chunks(self.merge_factor).map(highest).collect();
        let line = |class, value: fn(&TimelinePoint) -> Option<f64>| ChartLine {
            class,
            values: points.iter().map(value).collect(),
        };
        let chart = |class, unit, lines| Chart { class, unit, width: self.width, lines };
        let rates = vec![
            line("forecast", |point| point.forecast),
            line("capacity", |point| point.capacity),
            line("demand", |point| point.demand),
        ];
        let parallelism = vec![line("parallelism", |point| point.parallelism.map(f64::from))];
        writeln!(
            f,
            "<section><h2 class=text>{}</h2>{}{}{}</section>",
            EscapedText(&vertex.name),
            chart("tall", "records/s", rates),
            chart("low", "subtasks", parallelism),
            chart("low", "lag, s", vec![line("lag", |point| point.lag)]),
        )
    }

    fn write_rescales(&self, f: &mut Formatter) -> fmt::Result {
        let JobTimeSeries { vertices, rescales, clock, .. } = self.series;
        write!(f, "<section class=text id=rescales><h2>Rescales</h2>")?;
        if rescales.is_empty() {
            return writeln!(f, "<p>The job was not rescaled.</p></section>");
        }
        write!(f, "<div class=scroll><table><tr><th>Time")?;
        for vertex in vertices {
            write!(f, "<th>{}", EscapedText(&vertex.name))?;
        }
        writeln!(f, "<th>Reason")?;
        let mut previous: Vec<_> =
            vertices.iter().map(|vertex| vertex.points.first()?.parallelism).collect();
        for (index, rescale) in rescales.iter().enumerate() {
            write!(f, "<tr id=r{index}><td>{}", clock.format_time(rescale.time))?;
            for (&parallelism, previous) in rescale.parallelism.iter().zip(&mut previous) {
                match previous.replace(parallelism) {
                    Some(previous) if parallelism > previous => {
                        write!(f, "<td class=up>{parallelism}")?
                    }
                    Some(previous) if parallelism < previous => {
                        write!(f, "<td class=down>{parallelism}")?
                    }
                    _ => write!(f, "<td>{parallelism}")?,
                }
            }
            writeln!(
                f,
                "<td><b>{}</b> {}",
                EscapedText(&rescale.reason),
                EscapedText(&rescale.message)
            )?;
        }
        writeln!(f, "</table></div></section>")
    }
}

impl Display for HtmlReport<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(
            f,
            "<!doctype html>\n<html lang=en><meta charset=utf-8>\
             <meta name=viewport content='width=device-width,initial-scale=1'>\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
             <title>{} · Tidemark</title><style>{}</style><body>",
            EscapedText(&self.series.title),
            include_str!("style.css")
        )?;
        self.write_summary(f)?;
        write!(f, "<main>")?;
        self.write_axis(f)?;
        for vertex in &self.series.vertices {
            self.write_vertex(f, vertex)?;
        }
        write!(f, "</main>")?;
        self.write_rescales(f)?;
        writeln!(f, "</body></html>")
    }
}

/// Untrusted text, escaped for an HTML element or a quoted attribute.
struct EscapedText<'a>(&'a str);

impl Display for EscapedText<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ if is_formatting(c) => f.write_char(' '),
            _ => f.write_char(c),
        })
    }
}
