//! A JobManager's responses, with the fields that Flink sends and Tidemark skips.
//!
//! They are written as text, so that an unoptimised build can serve thousands a second.

use tidemark::scaling::{Counters, Seconds};

use crate::job::{JobShape, LoadModel, PARALLELISM, SOURCES, TOPIC, format_vertex_id};

const OTHER_TASK_STATES: &str = r#""CREATED":0,"SCHEDULED":0,"DEPLOYING":0,"FINISHED":0,"CANCELING":0,"CANCELED":0,"FAILED":0,"RECONCILING":0,"INITIALIZING":0"#;

pub const TASK_MANAGERS: &str = r#"{"taskmanagers":[{"slotsNumber":8,"freeSlots":0,"memoryConfiguration":{"frameworkHeap":134217728,"taskHeap":3462817376,"frameworkOffHeap":134217728,"taskOffHeap":0,"networkMemory":746250577,"managedMemory":2985002310,"jvmMetaspace":268435456,"jvmOverhead":858993472,"totalFlinkMemory":7462505719,"totalProcessMemory":8589934592}}]}"#;
/// Enough free memory for each job's status to carry advice.
pub const MEMORY: &str = r#"[{"id":"Status.JVM.GarbageCollector.All.TimeMsPerSecond","max":4.0},{"id":"Status.JVM.Memory.Heap.Max","max":3.597035104E9},{"id":"Status.JVM.Memory.Heap.Used","max":2.4E9},{"id":"Status.JVM.Memory.Metaspace.Used","max":9.0E7},{"id":"Status.Flink.Memory.Managed.Used","max":2.985002310E9}]"#;
pub const CHECKPOINT_CONFIG: &str =
    r#"{"interval":60000,"state_backend":"EmbeddedRocksDBStateBackend"}"#;

pub struct Responses {
    load: LoadModel,
    /// Each vertex's fields that never change.
    vertices: Vec<String>,
    plan: String,
    /// For each source.
    names: Vec<String>,
}

fn format_array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn to_millis(time: Seconds) -> i64 {
    (1000.0 * time).round() as i64
}

impl Responses {
    pub fn new(shape: JobShape, load: LoadModel) -> Self {
        let started = to_millis(load.started);
        let vertices: Vec<_> = (0..shape.vertices).map(|index| shape.build_vertex(index)).collect();
        let nodes = format_array(vertices.iter().map(|vertex| {
            let inputs = format_array(vertex.inputs.iter().enumerate().map(|(number, input)| {
                let id = format_vertex_id(input.from);
                format!(
                    r#"{{"num":{number},"id":"{id}","ship_strategy":"HASH","exchange":"pipelined_bounded"}}"#
                )
            }));
            let (id, name) = (&vertex.id, vertex.name.replace(" -> ", "<br/>+- "));
            format!(
                r#"{{"id":"{id}","parallelism":{PARALLELISM},"operator":"","operator_strategy":"","description":"{name}<br/>","inputs":{inputs},"optimizer_properties":{{}}}}"#
            )
        }));
        let vertices = vertices.iter().map(|vertex| {
            let (id, group, name) = (&vertex.id, &vertex.slot_group, &vertex.name);
            format!(
                r#""id":"{id}","slotSharingGroupId":"{group}","name":"{name}","maxParallelism":128,"parallelism":{PARALLELISM},"status":"RUNNING","start-time":{started},"end-time":-1,"duration":86400000,"tasks":{{"RUNNING":{PARALLELISM},{OTHER_TASK_STATES}}}"#
            )
        });
        Self {
            load,
            vertices: vertices.collect(),
            plan: format!(r#"{{"name":"orders","type":"STREAMING","nodes":{nodes}}}"#),
            names: (0..SOURCES)
                .map(|source| format_metric_names(source, shape.partitions))
                .collect(),
        }
    }

    pub fn format_overview(&self, id: &str) -> String {
        let started = to_millis(self.load.started);
        format!(
            r#"{{"jobs":[{{"jid":"{id}","name":"orders","state":"RUNNING","start-time":{started}}}]}}"#
        )
    }

    pub fn format_job(&self, id: &str, now: Seconds) -> String {
        let vertices = format_array(self.vertices.iter().enumerate().map(|(index, fixed)| {
            let metrics = format_totals(&self.load.compute_counters(index, now), 1.0);
            format!(r#"{{{fixed},"metrics":{metrics}}}"#)
        }));
        let (started, now, plan) = (to_millis(self.load.started), to_millis(now), &self.plan);
        format!(
            r#"{{"jid":"{id}","name":"orders","isStoppable":false,"state":"RUNNING","job-type":"STREAMING","start-time":{started},"end-time":-1,"duration":86400000,"maxParallelism":-1,"now":{now},"timestamps":{{"RUNNING":{started},"CREATED":{started},"INITIALIZING":{started},"FAILING":0,"FAILED":0,"CANCELLING":0,"CANCELED":0,"FINISHED":0,"RESTARTING":0,"SUSPENDED":0,"RECONCILING":0}},"vertices":{vertices},"status-counts":{{"RUNNING":10,{OTHER_TASK_STATES}}},"plan":{plan}}}"#
        )
    }

    pub fn format_subtasks(&self, index: usize, now: Seconds) -> String {
        let metrics =
            format_totals(&self.load.compute_counters(index, now), 1.0 / f64::from(PARALLELISM));
        let started = to_millis(self.load.started);
        let subtasks = format_array((0..PARALLELISM).map(|subtask| {
            format!(
                r#"{{"subtask":{subtask},"status":"RUNNING","attempt":0,"endpoint":"orders-taskmanager-1-{subtask}:42000","start-time":{started},"end-time":-1,"duration":86400000,"metrics":{metrics},"taskmanager-id":"orders-taskmanager-1-{subtask}","status-duration":{{"CREATED":9,"SCHEDULED":4,"DEPLOYING":310,"INITIALIZING":950,"RUNNING":86400000}}}}"#
            )
        }));
        format!(r#"{{"parallelism":{PARALLELISM},"subtasks":{subtasks}}}"#)
    }

    pub fn format_names(&self, source: usize) -> String {
        self.names[source].clone()
    }

    pub fn format_values(&self, source: usize, names: &str, now: Seconds) -> String {
        let counters = self.load.compute_counters(source, now);
        let (busy, idle) = compute_busy_and_idle(&counters, 1.0);
        format_array(names.split(',').map(|id| {
            let sum = match id.rsplit('.').next() {
                Some("accumulateBusyTimeMs") => busy,
                Some("accumulateIdleTimeMs") => idle,
                Some("numRecordsIn" | "numRecordsOut") => counters.records_in as i64,
                Some("pendingRecords") => counters.backlog.unwrap_or(0.0) as i64,
                _ => 0,
            };
            format!(r#"{{"id":"{id}","max":{}.0,"sum":{sum}.0}}"#, sum / i64::from(PARALLELISM))
        }))
    }
}

/// With the ten checkpoints that Flink retains.
pub fn format_checkpoints(now: Seconds) -> String {
    let at = to_millis(now - 5.0);
    let checkpoint = format!(
        r#"{{"className":"completed","id":1440,"status":"COMPLETED","is_savepoint":false,"savepointFormat":null,"trigger_timestamp":{at},"latest_ack_timestamp":{at},"checkpointed_size":50000000,"state_size":900000000,"end_to_end_duration":800,"alignment_buffered":0,"processed_data":0,"persisted_data":0,"num_subtasks":80,"num_acknowledged_subtasks":80,"checkpoint_type":"CHECKPOINT","tasks":{{}},"external_path":"s3://checkpoints/orders/chk-1440","discarded":false}}"#
    );
    let history = format_array(std::iter::repeat_n(checkpoint.clone(), 10));
    format!(
        r#"{{"counts":{{"restored":0,"total":1440,"in_progress":0,"completed":1440,"failed":0}},"latest":{{"completed":{checkpoint},"savepoint":null,"failed":null,"restored":null}},"history":{history}}}"#
    )
}

/// In milliseconds, for this share of a vertex's subtasks.
fn compute_busy_and_idle(counters: &Counters, share: f64) -> (i64, i64) {
    let busy = to_millis(share * counters.busy.unwrap_or(0.0));
    (busy, to_millis(share * counters.clock * f64::from(PARALLELISM)) - busy)
}

fn format_totals(counters: &Counters, share: f64) -> String {
    let (busy, idle) = compute_busy_and_idle(counters, share);
    let records = (share * counters.records_in) as i64;
    format!(
        r#"{{"read-bytes":{records}00,"read-bytes-complete":true,"write-bytes":{records}00,"write-bytes-complete":true,"read-records":{records},"read-records-complete":true,"write-records":{records},"write-records-complete":true,"accumulated-backpressured-time":0,"accumulated-idle-time":{idle},"accumulated-busy-time":{busy}.0}}"#
    )
}

/// A Kafka source's on Flink 2: some for each partition, and a few hundred of the consumer's.
fn format_metric_names(source: usize, partitions: u32) -> String {
    let topic = format!("{TOPIC}{source}");
    let offsets = ["currentOffset", "committedOffset"];
    let times = ["currentWatermark", "activeTimeMsPerSecond", "idleTimeMsPerSecond"];
    let of_partition = |n| {
        let offsets =
            offsets.map(|of| format!("KafkaSourceReader.topic.{topic}.partition.{n}.{of}"));
        offsets.into_iter().chain(times.map(|of| format!("split.{topic}-{n}.watermark.{of}")))
    };
    let names = ["numRecordsIn", "numRecordsOut", "pendingRecords"].map(String::from).into_iter();
    let names = names
        .chain((0..200).map(|n| format!("KafkaSourceReader.KafkaConsumer.client-metric-{n}")))
        .chain((0..partitions).flat_map(of_partition));
    format_array(names.map(|name| format!(r#"{{"id":"Source__in{source}.{name}"}}"#)))
}
