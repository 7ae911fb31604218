//! `tidemark check`

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::bail;
use clap::Args;

use super::set_args::SetArgs;
use crate::check::{CheckReport, Checker};
use crate::format::sanitize_text;
use crate::settings::{EffectiveValue, SettingOrigin};

const MAX_LINE_BYTES: usize = 4096;

#[derive(Args)]
pub struct CheckArgs {
    /// Manifests in YAML or JSON; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    fleet: SetArgs,

    /// Print only errors and warnings
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(args: CheckArgs) -> anyhow::Result<()> {
    let (fleet, _) = args.fleet.resolve()?;
    let mut checker = Checker::default();
    for path in &args.files {
        match path.as_os_str() == "-" {
            true => checker.read_file("standard input", Ok(io::stdin().lock())),
            false => checker.read_file(&path.to_string_lossy(), File::open(path)),
        }
    }

    let mut out = BufWriter::new(io::stdout().lock());
    let (mut written, mut diagnostics) = (Ok(()), String::new());
    let (mut checked, mut errors, mut warnings) = (0, 0, 0);
    for report in checker.build_reports(&fleet) {
        let location = match &report.subject {
            Some(subject) => format!("{}: {subject}", report.file),
            None => report.file.clone(),
        };
        // A closed pipe must not turn a failure into a success, so checking continues.
        if !args.quiet && report.subject.is_some() {
            written = written.and_then(|()| write_settings(&mut out, &location, &report));
        }
        for (label, messages) in [("error", &report.errors), ("warning", &report.warnings)] {
            diagnostics.extend(
                messages.iter().map(|text| sanitize_line(&format!("{label}: {location}: {text}"))),
            );
        }
        checked += usize::from(report.subject.is_some());
        errors += report.errors.len();
        warnings += report.warnings.len();
    }
    let written = written.and_then(|()| out.flush());
    let skipped = checker.get_skipped_count();
    let summary =
        format!("checked: {checked}, skipped: {skipped}, errors: {errors}, warnings: {warnings}");
    let reported = io::stderr().write_all(diagnostics.as_bytes());
    if errors > 0 {
        bail!("the check failed ({summary})");
    }
    if checked + skipped == 0 {
        bail!("the input is empty; if a command writes it, that one may have failed");
    }
    written.and(reported)?;
    Ok(writeln!(io::stderr(), "ok ({summary})")?)
}

fn write_settings(out: &mut impl Write, location: &str, report: &CheckReport) -> io::Result<()> {
    let mut text = sanitize_line(location);
    let mut settings: Vec<_> = report.effective.iter().collect();
    settings.sort_by_key(|(_, effective)| std::cmp::Reverse(effective.origin));
    let key_width = settings.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
    for (key, EffectiveValue { origin, written_key, value }) in settings {
        let written = if *origin > SettingOrigin::Fleet { &**written_key } else { "" };
        text +=
            &sanitize_line(format!("  {key:<key_width$} {value:<9} {origin} {written}").trim_end());
    }
    text.extend(report.notes.iter().map(|note| sanitize_line(&format!("  note: {note}"))));
    writeln!(out, "{text}")
}

fn sanitize_line(text: &str) -> String {
    sanitize_text(text, MAX_LINE_BYTES) + "\n"
}
