//! A JobManager without a JVM. It runs a fluid model of the test job of `tests/testenv/submit.sh`
//! in real time, and rescales it in place like the adaptive scheduler.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use super::{HttpServer, KEYED, Reply, Request, scripted_flink::aggregate_metrics};

/// The name of each vertex, the ship strategy of its input, and its milliseconds per record.
const VERTICES: [(&str, &str, f64); 4] = [
    ("Source: log", "", 0.1),
    ("work", "REBALANCE", 10.0),
    ("forward", "FORWARD", 0.1),
    (KEYED, "HASH", 1.0),
];
const PARTITION_COUNT: u32 = 6;
const CHECKPOINT_INTERVAL_MS: i64 = 2000;
/// From a change of the resource requirements to the restart.
const RESCALE_DELAY_MS: i64 = 1000;
const TIME_STEP_MS: i64 = 100;

pub struct FakeFlink {
    server: HttpServer,
    jobs: Arc<Mutex<Vec<FakeJob>>>,
}

impl FakeFlink {
    pub fn start() -> Self {
        let jobs = Arc::new(Mutex::new(Vec::new()));
        let served_jobs = jobs.clone();
        let server = HttpServer::start(move |request| {
            let not_found = || Reply::Status(404, json!({"errors": ["Not found."]}).to_string());
            handle_request(&mut served_jobs.lock().unwrap(), request)
                .map_or_else(not_found, Reply::Json)
        });
        Self { server, jobs }
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// Starts a job and returns its id. Panics on an option that the model does not implement.
    pub fn submit(&self, name: &str, options: &[&str]) -> String {
        let now = get_epoch_millis();
        let mut job = FakeJob {
            id: format!("{:032x}", fastrand::u128(..)),
            name: name.into(),
            submitted_at: now,
            started_at: now,
            updated_at: now,
            publishes_backlog: true,
            parallelisms: [1; 4],
            ..FakeJob::default()
        };
        for option in options {
            match option.split_once('=') {
                Some(("parallelism", value)) => job.parallelisms = [value.parse().unwrap(); 4],
                Some(("pending", value)) => job.publishes_backlog = value.parse().unwrap(),
                Some(("rate", steps)) => job.rates.extend(steps.split(',').map(|step| {
                    let (second, rate) = step.split_once(':').unwrap();
                    (now + 1000 * second.parse::<i64>().unwrap(), rate.parse::<f64>().unwrap())
                })),
                _ => panic!("FakeFlink does not implement the option {option}"),
            }
        }
        job.upper_bounds = job.parallelisms;
        let id = job.id.clone();
        self.jobs.lock().unwrap().push(job);
        id
    }

    pub fn set_rate(&self, job_id: &str, rate: u32) {
        let mut jobs = self.jobs.lock().unwrap();
        let job = jobs.iter_mut().find(|job| job.id == job_id).unwrap();
        job.rates.push((get_epoch_millis(), rate.into()));
    }
}

fn get_epoch_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn format_vertex_id(index: usize) -> String {
    format!("{:x}", index + 10).repeat(32)
}

/// `None` is a 404.
fn handle_request(jobs: &mut [FakeJob], request: &Request) -> Option<Value> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let segments: Vec<_> = path.split('/').skip(1).collect();
    Some(match segments[..] {
        ["config"] => json!({"features": {"web-rescale": true}}),
        ["taskmanagers"] => json!({"taskmanagers": [{
            "id": "taskmanager", "slotsNumber": 64, "freeSlots": 32,
            "memoryConfiguration": {
                "frameworkHeap": 128 << 20, "taskHeap": 256 << 20, "frameworkOffHeap": 64 << 20,
                "taskOffHeap": 0, "networkMemory": 64 << 20, "managedMemory": 256 << 20,
                "jvmMetaspace": 256 << 20, "jvmOverhead": 192 << 20,
                "totalFlinkMemory": 768 << 20, "totalProcessMemory": 1216 << 20,
            },
        }]}),
        ["taskmanagers", "metrics"] => json!([]),
        ["jobs", "overview"] => {
            let summarize = |job: &FakeJob| json!({"jid": job.id, "name": job.name, "state": "RUNNING", "start-time": job.submitted_at});
            json!({"jobs": jobs.iter().map(summarize).collect::<Value>()})
        }
        ["jobs", id, ref rest @ ..] => {
            let job = jobs.iter_mut().find(|job| job.id == id)?;
            job.advance_to(get_epoch_millis());
            job.handle_request(request, rest, query)?
        }
        _ => return None,
    })
}

/// Times are epoch milliseconds, and arrays are indexed like [`VERTICES`].
#[derive(Default)]
struct FakeJob {
    id: String,
    name: String,
    submitted_at: i64,
    started_at: i64,
    updated_at: i64,
    rescale_at: Option<i64>,
    restart_count: u32,
    /// Each start time with its records per second.
    rates: Vec<(i64, f64)>,
    publishes_backlog: bool,
    backlog: f64,
    parallelisms: [u32; 4],
    upper_bounds: [u32; 4],
    /// Through each vertex since `started_at`.
    record_count: f64,
    /// Since `started_at`, how long the bottleneck has been saturated.
    saturated_ms: f64,
}

impl FakeJob {
    fn advance_to(&mut self, now: i64) {
        while self.updated_at < now {
            let step_ms = TIME_STEP_MS.min(now - self.updated_at);
            let rate = self.rates.iter().rfind(|&&(start, _)| start <= self.updated_at);
            self.backlog += rate.map_or(0.0, |&(_, rate)| rate) * step_ms as f64 / 1000.0;
            let capacity = self.get_capacity(self.find_bottleneck()) * step_ms as f64;
            let processed = self.backlog.min(capacity);
            self.backlog -= processed;
            self.record_count += processed;
            if self.backlog > 0.0 {
                self.saturated_ms += step_ms as f64;
            }
            self.updated_at += step_ms;
            let is_due = self.rescale_at.take_if(|time| *time <= self.updated_at).is_some();
            if is_due && self.parallelisms != self.upper_bounds {
                self.parallelisms = self.upper_bounds;
                self.started_at = self.updated_at;
                self.restart_count += 1;
                (self.record_count, self.saturated_ms) = (0.0, 0.0);
            }
        }
    }

    /// In records per millisecond.
    fn get_capacity(&self, index: usize) -> f64 {
        f64::from(self.parallelisms[index]) / VERTICES[index].2
    }

    fn find_bottleneck(&self) -> usize {
        let compare =
            |&a: &usize, &b: &usize| self.get_capacity(a).total_cmp(&self.get_capacity(b));
        (0..VERTICES.len()).min_by(compare).unwrap()
    }

    fn handle_request(&mut self, request: &Request, path: &[&str], query: &str) -> Option<Value> {
        let find_index =
            |id: &str| (0..VERTICES.len()).find(|&index| format_vertex_id(index) == id);
        Some(match (request.method.as_str(), path) {
            ("GET", []) => self.get_details(),
            ("GET", ["metrics"]) => {
                json!([{"id": "numRestarts", "value": self.restart_count.to_string()}])
            }
            ("GET", ["exceptions"]) => json!({"exceptionHistory": {"entries": []}}),
            ("GET", ["checkpoints", "config"]) => {
                json!({"interval": CHECKPOINT_INTERVAL_MS, "state_backend": "HashMapStateBackend"})
            }
            ("GET", ["checkpoints"]) => {
                let age = (self.updated_at - self.submitted_at) % CHECKPOINT_INTERVAL_MS;
                let last =
                    json!({"latest_ack_timestamp": self.updated_at - age, "state_size": 5000});
                let restored = (self.restart_count > 0).then(|| json!({}));
                json!({"counts": {"in_progress": 0}, "latest": {"completed": last, "restored": restored}})
            }
            ("POST", ["checkpoints"]) => json!({"request-id": self.id}),
            ("GET", ["resource-requirements"]) => (self.upper_bounds.iter().enumerate())
                .map(|(index, bound)| {
                    let bounds = json!({"parallelism": {"lowerBound": 1, "upperBound": bound}});
                    (format_vertex_id(index), bounds)
                })
                .collect(),
            ("PUT", ["resource-requirements"]) => {
                let requirements: Value = serde_json::from_str(&request.body).ok()?;
                let bounds = (0..VERTICES.len()).map(|index| {
                    let bound = &requirements[format_vertex_id(index)]["parallelism"]["upperBound"];
                    u32::try_from(bound.as_u64()?).ok().filter(|&bound| bound > 0)
                });
                self.upper_bounds = bounds.collect::<Option<Vec<_>>>()?.try_into().ok()?;
                self.rescale_at = Some(self.updated_at + RESCALE_DELAY_MS);
                json!({})
            }
            ("GET", ["vertices", id]) => {
                let index = find_index(id)?;
                let subtasks = (0..self.parallelisms[index]).map(|subtask| {
                    json!({"subtask": subtask, "status": "RUNNING", "metrics": self.sum_metrics(index, 1)})
                });
                json!({"subtasks": subtasks.collect::<Value>()})
            }
            ("GET", ["vertices", _, "jm-operator-metrics"]) => json!([]),
            ("GET", ["vertices", _, "subtasks", "metrics"]) => match query.split_once("get=") {
                Some((_, names)) => aggregate_metrics(&self.get_source_metrics(), names),
                None => self.get_source_metrics().into_keys().map(|id| json!({"id": id})).collect(),
            },
            _ => return None,
        })
    }

    fn get_details(&self) -> Value {
        let (mut vertices, mut nodes) = (Vec::new(), Vec::new());
        for (index, (name, ship_strategy, _)) in VERTICES.into_iter().enumerate() {
            let (id, parallelism) = (format_vertex_id(index), self.parallelisms[index]);
            vertices.push(json!({
                "id": id, "name": name, "slotSharingGroupId": "default",
                "parallelism": parallelism, "maxParallelism": 120, "start-time": self.started_at,
                "tasks": {"RUNNING": parallelism}, "metrics": self.sum_metrics(index, parallelism),
            }));
            let input = index
                .checked_sub(1)
                .map(|from| json!({"id": format_vertex_id(from), "ship_strategy": ship_strategy}));
            nodes.push(json!({"id": id, "inputs": Vec::from_iter(input)}));
        }
        json!({
            "state": "RUNNING", "job-type": "STREAMING", "now": self.updated_at,
            "timestamps": {"RUNNING": self.started_at},
            "vertices": vertices, "plan": {"nodes": nodes},
        })
    }

    /// The totals of `subtask_count` subtasks of a vertex. Its subtasks have no skew.
    fn sum_metrics(&self, index: usize, subtask_count: u32) -> Value {
        let (subtasks, cost_ms) = (f64::from(subtask_count), VERTICES[index].2);
        let records = self.record_count * subtasks / f64::from(self.parallelisms[index]);
        let elapsed_ms = (self.updated_at - self.started_at) as f64 * subtasks;
        let bottleneck = self.find_bottleneck();
        let blocked_share = match index < bottleneck {
            true => 1.0 - self.get_capacity(bottleneck) / self.get_capacity(index),
            false => 0.0,
        };
        let (busy_ms, blocked_ms) =
            (records * cost_ms, self.saturated_ms * subtasks * blocked_share);
        let count_if = |is_counted: bool| if is_counted { records.floor() } else { 0.0 };
        json!({
            "read-records": count_if(index > 0), "read-records-complete": true,
            "write-records": count_if(index + 1 < VERTICES.len()), "write-records-complete": true,
            "accumulated-busy-time": busy_ms,
            "accumulated-backpressured-time": blocked_ms,
            "accumulated-idle-time": (elapsed_ms - busy_ms - blocked_ms).max(0.0),
        })
    }

    fn get_source_metrics(&self) -> BTreeMap<String, Value> {
        let totals = self.sum_metrics(0, self.parallelisms[0]);
        let mut metrics = BTreeMap::from(
            [
                ("accumulateBusyTimeMs", "accumulated-busy-time"),
                ("accumulateIdleTimeMs", "accumulated-idle-time"),
                ("accumulateBackPressuredTimeMs", "accumulated-backpressured-time"),
                ("numRecordsOut", "write-records"),
                ("Source__log.numRecordsIn", "write-records"),
                ("Source__log.numRecordsOut", "write-records"),
            ]
            .map(|(name, total)| (name.to_owned(), totals[total].clone())),
        );
        for partition in 0..PARTITION_COUNT {
            let group = format!("Source__log.KafkaSourceReader.topic.events.partition.{partition}");
            metrics.insert(format!("{group}.currentOffset"), json!(0));
        }
        if self.publishes_backlog {
            metrics.insert("Source__log.pendingRecords".into(), json!(self.backlog.floor()));
        }
        metrics
    }
}
