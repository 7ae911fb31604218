//! A fake of one JobManager, for the faults that a real one does not show on demand.
//!
//! Its job is "Source: in" -FORWARD-> "work". Time passes only when a test says so.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tidemark::flink::JobSelector;

use super::{BlockingClient, HttpServer, Reply, Request};

pub const JOB_ID: &str = "0123456789abcdef0123456789abcdef";
pub const SOURCE_ID: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
pub const WORK_ID: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";
pub const PENDING: &str = "Source__in.pendingRecords";

/// Records a second through both vertices.
pub const RATE: f64 = 100.0;
const START_MILLIS: f64 = 1_700_000_000_000.0;
const MAX_TARGET_LENGTH: usize = 4083;

type ResponseEditor = Box<dyn FnMut(&str, &mut Value) + Send>;

pub struct ScriptedState {
    /// What is served before Flink's own paths.
    pub prefix: String,
    pub jobs: Value,
    /// Seconds since the job was deployed.
    pub now: f64,
    /// The age of the run when the cached sample was taken.
    pub sampled: f64,
    /// After so many more requests, the cache holds this sample.
    pub pending_sample: Option<(usize, f64)>,
    /// The source operator's gauges.
    pub gauges: BTreeMap<String, Value>,
    /// Its enumerator's.
    pub enumerator: BTreeMap<String, String>,
    /// The TaskManagers'.
    pub memory: BTreeMap<String, Value>,
    /// Changes a response, given its path and query after `/jobs/:id`.
    pub edit: ResponseEditor,
}

pub struct ScriptedFlink {
    pub server: HttpServer,
    state: Arc<Mutex<ScriptedState>>,
}

impl ScriptedFlink {
    /// The job has run for an hour.
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(ScriptedState {
            prefix: String::new(),
            jobs: json!([build_job_summary(JOB_ID, "orders", "RUNNING")]),
            now: 3600.0,
            sampled: 3600.0,
            pending_sample: None,
            gauges: [(PENDING.into(), json!(7))].into(),
            enumerator: BTreeMap::new(),
            memory: BTreeMap::new(),
            edit: Box::new(|_, _| {}),
        }));
        let served = state.clone();
        Self { server: HttpServer::start(move |r| served.lock().unwrap().handle_request(r)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, ScriptedState> {
        self.state.lock().unwrap()
    }

    pub fn build_client(&self) -> BlockingClient {
        BlockingClient::new(self.server.url(), JobSelector::Only)
    }

    /// Lets time pass, with a fetch at the end of it.
    pub fn advance(&self, seconds: f64) {
        let mut state = self.state();
        state.now += seconds;
        state.sampled += seconds;
    }

    /// From now on, changes every response about the job as a whole.
    pub fn edit_job(&self, edit: impl Fn(&mut Value) + Send + 'static) {
        self.state().edit = Box::new(move |path, job| {
            if path.is_empty() {
                edit(job);
            }
        });
    }

    /// The requests since the last call, each without the job's id and its query.
    pub fn take_paths(&self) -> Vec<String> {
        let path = |request: Request| {
            let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
            let path = path.replace(&format!("/jobs/{JOB_ID}"), "J").replace(SOURCE_ID, "source");
            path.replace(WORK_ID, "work") + if query.is_empty() { "" } else { "?" }
        };
        self.server.take_requests().into_iter().map(path).collect()
    }
}

pub fn build_job_summary(id: &str, name: &str, state: &str) -> Value {
    json!({"jid": id, "name": name, "state": state, "start-time": START_MILLIS as i64})
}

impl ScriptedState {
    fn handle_request(&mut self, request: &Request) -> Reply {
        let not_found =
            |message: &str| Reply::Status(404, json!({"errors": [message]}).to_string());
        match self.pending_sample.take() {
            Some((0, sample)) => self.sampled = sample,
            pending_sample => {
                self.pending_sample =
                    pending_sample.map(|(requests, sample)| (requests - 1, sample))
            }
        }
        if request.target.len() > MAX_TARGET_LENGTH {
            return not_found("Unable to load requested file /bad-request.");
        }
        let Some(path) = request.target.strip_prefix(&self.prefix) else {
            return not_found("Not under the prefix.");
        };
        if path == "/config" {
            return Reply::Json(json!({"features": {"web-rescale": true}}));
        }
        if path == "/jobs/overview" {
            return Reply::Json(json!({"jobs": self.jobs}));
        }
        if let Some(names) = path.strip_prefix("/taskmanagers/metrics?agg=max&get=") {
            return Reply::Json(aggregate_metrics(&self.memory, names));
        }
        let id = self.jobs[0]["jid"].as_str().unwrap_or(JOB_ID);
        let Some(path) = path.strip_prefix(&format!("/jobs/{id}")) else {
            return not_found("Job not found");
        };
        let mut response = match path.rsplit('/').next().unwrap_or_default() {
            "" => self.get_details(),
            "metrics" => {
                self.get_source_metrics().into_keys().map(|id| json!({"id": id})).collect()
            }
            "metrics?get=numRestarts" => json!([{"id": "numRestarts", "value": "0"}]),
            "config" => json!({"interval": 60_000}),
            "checkpoints" => self.get_checkpoints(),
            SOURCE_ID | WORK_ID => {
                json!({"subtasks": [{"subtask": 0, "status": "RUNNING", "metrics": self.sum_metrics(1.0)}]})
            }
            other if other.starts_with("jm-operator-metrics") => {
                let is_requested =
                    |id: &str| other.split_once("get=").is_none_or(|(_, name)| name == id);
                let gauges = self.enumerator.iter().filter(|(id, _)| is_requested(id));
                gauges.map(|(id, value)| json!({"id": id, "value": value})).collect()
            }
            other => match other.split_once("get=") {
                Some((_, names)) => aggregate_metrics(&self.get_source_metrics(), names),
                None => return not_found("Not found."),
            },
        };
        (self.edit)(path, &mut response);
        Reply::Json(response)
    }

    fn get_details(&self) -> Value {
        let vertex = |id, name| {
            json!({
                "id": id, "name": name, "slotSharingGroupId": "default",
                "parallelism": 2, "maxParallelism": 128, "start-time": START_MILLIS as i64,
                "tasks": {"RUNNING": 2, "FINISHED": 0}, "metrics": self.sum_metrics(2.0),
            })
        };
        json!({
            "state": "RUNNING", "job-type": "STREAMING", "now": START_MILLIS + 1000.0 * self.now,
            "timestamps": {"RUNNING": START_MILLIS as i64},
            "vertices": [vertex(SOURCE_ID, "Source: in"), vertex(WORK_ID, "work")],
            "plan": {"nodes": [
                {"id": WORK_ID, "inputs": [{"id": SOURCE_ID, "ship_strategy": "FORWARD"}]},
                {"id": SOURCE_ID},
            ]},
        })
    }

    /// Each subtask is busy a quarter of the time.
    fn sum_metrics(&self, subtasks: f64) -> Value {
        let (records, time) = (RATE * self.sampled, subtasks * self.sampled);
        json!({
            "read-records": records, "read-records-complete": true,
            "write-records": records, "write-records-complete": true,
            "accumulated-busy-time": 250.0 * time,
            "accumulated-idle-time": 750.0 * time,
            "accumulated-backpressured-time": 0,
        })
    }

    fn get_source_metrics(&self) -> BTreeMap<String, Value> {
        let totals = self.sum_metrics(2.0);
        let standard = [
            ("accumulateBusyTimeMs", "accumulated-busy-time"),
            ("accumulateIdleTimeMs", "accumulated-idle-time"),
            ("accumulateBackPressuredTimeMs", "accumulated-backpressured-time"),
            ("numRecordsOut", "write-records"),
            ("Source__in.numRecordsIn", "read-records"),
            ("Source__in.numRecordsOut", "write-records"),
        ];
        let standard = standard.map(|(name, total)| (name.to_owned(), totals[total].clone()));
        standard.into_iter().chain(self.gauges.clone()).collect()
    }

    /// The last checkpoint completed when the job was ten minutes old.
    fn get_checkpoints(&self) -> Value {
        let completed =
            json!({"latest_ack_timestamp": START_MILLIS + 600_000.0, "state_size": 5000});
        json!({"counts": {"in_progress": 1}, "latest": {"completed": completed, "restored": null}})
    }
}

/// A list stands for the values of several subtasks. As in Flink, `+` is a space, and one unknown
/// name empties the response.
pub fn aggregate_metrics(metrics: &BTreeMap<String, Value>, names: &str) -> Value {
    let names = percent_decode_str(&names.replace('+', " ")).decode_utf8_lossy().into_owned();
    let values = names.split(',').map(|id| {
        Some(match metrics.get(id)? {
            Value::Array(values) => {
                let values = values.iter().filter_map(Value::as_f64);
                json!({"id": id, "sum": values.clone().sum::<f64>(), "max": values.reduce(f64::max)})
            }
            value => json!({"id": id, "sum": value, "max": value}),
        })
    });
    values.collect::<Option<_>>().unwrap_or(json!([]))
}

/// Makes the job a source and its consumers, each with up to `inputs` inputs.
pub fn set_graph_shape(fake: &ScriptedFlink, vertices: usize, inputs: usize, name: String) {
    fake.edit_job(move |job| {
        let id = |position: usize| format!("{position:032x}");
        let consumer = job["vertices"][1].clone();
        let (mut all, mut nodes) =
            (vec![job["vertices"][0].clone()], vec![json!({"id": SOURCE_ID})]);
        for position in 1..vertices {
            let mut vertex = consumer.clone();
            (vertex["id"], vertex["name"]) = (id(position).into(), name.clone().into());
            // With one subtask there is no skew to read.
            (vertex["parallelism"], vertex["tasks"]["RUNNING"]) = (1.into(), 1.into());
            for time in ["accumulated-busy-time", "accumulated-idle-time"] {
                vertex["metrics"][time] = (vertex["metrics"][time].as_f64().unwrap() / 2.0).into();
            }
            all.push(vertex);
            nodes.push(
                json!({"id": id(position), "inputs": vec![json!({"id": SOURCE_ID}); inputs]}),
            );
        }
        (job["vertices"], job["plan"]["nodes"]) = (all.into(), nodes.into());
    });
}

pub fn add_gauges(fake: &ScriptedFlink, count: usize, name: impl Fn(usize) -> String) {
    fake.state().gauges.extend((0..count).map(|n| (format!("Source__in.{}", name(n)), json!(0))));
}

/// Each takes 100 bytes.
pub fn add_topics(fake: &ScriptedFlink, count: usize) {
    add_gauges(fake, count, |n| {
        format!("KafkaSourceReader.topic.{n:097}.partition.0.currentOffset")
    });
}
