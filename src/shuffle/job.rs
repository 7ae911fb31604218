//! The fields of a Kubernetes Job that decisions depend on.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchJob {
    pub uid: String,
    pub indexed: bool,
    pub completions: u32,
    pub parallelism: u32,
    pub suspended: bool,
    /// Whether it has ever run. From then on its pod template is immutable.
    pub started: bool,
    /// The number of running and ready pods.
    pub ready: u32,
    /// The indexes that have succeeded, as Kubernetes writes them: `1,3-5`.
    pub completed: String,
    pub end: Option<JobResult>,
    /// The uid of the Shuffle that sized it.
    pub sized_by: Option<String>,
    /// Whether it is marked as unable to finish without that Shuffle.
    pub is_dependent: bool,
    /// The ranges in its pod template.
    pub ranges: Option<String>,
    /// The parallelism that Tidemark last set. `None` until Tidemark resumes the Job.
    pub released: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobResult {
    Complete,
    /// The reason and message of the Job's condition.
    Failed(String),
}

impl BatchJob {
    pub fn completed_indexes(&self) -> impl Iterator<Item = u32> {
        let intervals = self.completed.split(',').filter_map(|interval| {
            let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
            Some(first.parse().ok()?..last.parse::<u32>().ok()?.saturating_add(1))
        });
        intervals.flat_map(|interval| interval.start..interval.end.min(self.completions))
    }
}
