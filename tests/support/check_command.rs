//! Runs `tidemark check`.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub struct CheckOutput {
    pub passed: bool,
    /// With runs of spaces made one.
    pub settings: String,
    pub problems: String,
}

/// Runs in a directory that has `text` as `job.yaml`, which is standard input too.
pub fn run_check(text: impl AsRef<[u8]>, args: &[&str], stdout: Stdio) -> CheckOutput {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("job.yaml");
    fs::write(&path, text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    command.arg("check").args(args).current_dir(&directory);
    let output = command.stdin(File::open(path).unwrap()).stdout(stdout).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    let [settings, problems] =
        [output.stdout, output.stderr].map(|o| String::from_utf8(o).unwrap());
    let words: Vec<_> = settings.split(' ').filter(|word| !word.is_empty()).collect();
    CheckOutput { passed: output.status.success(), settings: words.join(" "), problems }
}

pub fn check_manifest(text: impl AsRef<[u8]>) -> CheckOutput {
    run_check(text, &["job.yaml"], Stdio::piped())
}

#[track_caller]
pub fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

pub const ORDERS_MANIFEST: &str = "\
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: orders
  annotations:
    tidemark.dev/mode: auto
    tidemark.dev/scale-down-interval: 24h
spec:
  flinkConfiguration:
    job.autoscaler:
      scale-down.interval: 3 h
      target: {utilization: 0.6}
      history.max.count: 5
      excluded.periods: ['* * 9,10 * * ?', 1:00-2:00]
  job: {upgradeMode: savepoint}
";
