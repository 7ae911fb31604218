//! A JobManager for each job, each at a loopback address of its own, so that none share a
//! connection.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    serve::ListenerExt,
};
use tidemark::scaling::Seconds;
use tokio::{net::TcpSocket, task::JoinHandle};

use crate::{
    get_unix_time,
    job::{JobShape, LoadModel},
    responses::{self, Responses},
};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

/// A fault injected into a JobManager.
#[derive(Clone, Copy)]
pub enum JobManagerFault {
    Hung,
    /// Each response takes five seconds.
    Slow,
    /// Its job is 30 MB of JSON: small enough to be read to the end.
    Huge,
}

pub struct FleetConfig {
    pub shape: JobShape,
    pub load: LoadModel,
    /// The faults of the first jobs.
    pub faults: Vec<JobManagerFault>,
    /// Forces each source's metric names to be listed again after this many polls,
    /// with an empty response.
    pub relist_after: Option<u64>,
}

/// The traffic of the healthy JobManagers.
#[derive(Default)]
pub struct TrafficStats {
    pub requests: u64,
    pub connections: u64,
    pub bytes: u64,
    /// From the start of each poll to the start of the job's next.
    pub gaps: Vec<Seconds>,
}

struct ServerState {
    fleet: FleetConfig,
    responses: Responses,
    huge: Bytes,
    traffic: Mutex<TrafficStats>,
    polls: Mutex<HashMap<u32, PollRecord>>,
}

struct PollRecord {
    count: u64,
    last: Instant,
    /// The sources whose names have been listed since this poll began.
    listed: Vec<usize>,
}

pub struct FakeFleet {
    port: u16,
    shared: Arc<ServerState>,
    server: JoinHandle<std::io::Result<()>>,
}

impl FakeFleet {
    pub fn start(fleet: FleetConfig) -> std::io::Result<Self> {
        // One socket serves all of 127.0.0.0/8, and nothing that comes from elsewhere.
        let socket = TcpSocket::new_v4()?;
        socket.bind_device(Some(b"lo"))?;
        socket.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        let port = socket.local_addr()?.port();
        let vertices = if fleet.faults.is_empty() { 1 } else { 32_000 };
        let huge = Responses::new(JobShape { vertices, ..JobShape::DEFAULT }, fleet.load);
        let shared = Arc::new(ServerState {
            responses: Responses::new(fleet.shape, fleet.load),
            huge: huge.format_job(&format_job_id(0), get_unix_time()).into(),
            fleet,
            traffic: Mutex::default(),
            polls: Mutex::default(),
        });
        let counted = shared.clone();
        let listener = socket.listen(4096)?.tap_io(move |stream| {
            let job = stream.local_addr().ok().and_then(|to| parse_job_index(&to.ip().to_string()));
            if job.is_some_and(|job| counted.get_fault(job).is_none()) {
                counted.traffic.lock().unwrap().connections += 1;
            }
        });
        let app = Router::new().fallback(serve).with_state(shared.clone());
        Ok(Self { port, shared, server: tokio::spawn(axum::serve(listener, app).into_future()) })
    }

    pub fn get_url(&self, job: u32) -> String {
        format!("http://{}:{}", Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + job), self.port)
    }

    /// Since the last call.
    pub fn take_traffic(&self) -> TrafficStats {
        std::mem::take(&mut self.shared.traffic.lock().unwrap())
    }

    pub fn count_polled_jobs(&self) -> usize {
        self.shared.polls.lock().unwrap().len()
    }
}

impl Drop for FakeFleet {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn parse_job_index(host: &str) -> Option<u32> {
    let address: Ipv4Addr = host.split(':').next()?.parse().ok()?;
    address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())
}

fn format_job_id(job: u32) -> String {
    format!("f{job:031x}")
}

async fn serve(
    State(shared): State<Arc<ServerState>>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Bytes, StatusCode> {
    let job = headers.get(header::HOST).and_then(|host| parse_job_index(host.to_str().ok()?));
    let job = job.ok_or(StatusCode::BAD_REQUEST)?;
    let fault = shared.get_fault(job);
    match fault {
        Some(JobManagerFault::Hung) => tokio::time::sleep(Duration::from_secs(60)).await,
        Some(JobManagerFault::Slow) => tokio::time::sleep(Duration::from_secs(5)).await,
        Some(JobManagerFault::Huge) if uri.path().ends_with(&format_job_id(job)) => {
            return Ok(shared.huge.clone());
        }
        _ => {}
    }
    let response = shared.build_response(job, &uri).ok_or(StatusCode::NOT_FOUND)?;
    if fault.is_none() {
        let mut traffic = shared.traffic.lock().unwrap();
        traffic.requests += 1;
        traffic.bytes += response.len() as u64;
    }
    Ok(response.into())
}

impl ServerState {
    fn get_fault(&self, job: u32) -> Option<JobManagerFault> {
        self.fleet.faults.get(job as usize).copied()
    }

    fn build_response(&self, job: u32, uri: &Uri) -> Option<String> {
        let (responses, now) = (&self.responses, get_unix_time());
        let path: Vec<_> = uri.path().split('/').skip(1).collect();
        let parse_index = |id: &str| usize::from_str_radix(id.get(28..)?, 16).ok();
        let requested_names = uri.query().and_then(|query| Some(query.split_once("get=")?.1));
        Some(match (&path[..], requested_names) {
            (["config"], _) => r#"{"features":{"web-rescale":true}}"#.into(),
            (["taskmanagers", "metrics"], _) => responses::MEMORY.into(),
            (["taskmanagers"], _) => responses::TASK_MANAGERS.into(),
            (["jobs", _, "checkpoints", "config"], _) => responses::CHECKPOINT_CONFIG.into(),
            (["jobs", "overview"], _) => responses.format_overview(&format_job_id(job)),
            (["jobs", id], _) => responses.format_job(id, now),
            (["jobs", _, "metrics"], _) => {
                self.begin_poll(job);
                r#"[{"id":"numRestarts","value":"0"}]"#.into()
            }
            (["jobs", _, "checkpoints"], _) => responses::format_checkpoints(now),
            (["jobs", _, "vertices", id], _) => responses.format_subtasks(parse_index(id)?, now),
            (["jobs", _, "vertices", id, "subtasks", "metrics"], None) => {
                self.polls.lock().unwrap().get_mut(&job)?.listed.push(parse_index(id)?);
                responses.format_names(parse_index(id)?)
            }
            (["jobs", _, "vertices", id, "subtasks", "metrics"], Some(names)) => {
                let source = parse_index(id)?;
                match self.must_relist(job, source) {
                    true => "[]".into(),
                    false => responses.format_values(source, names, now),
                }
            }
            _ => return None,
        })
    }

    fn begin_poll(&self, job: u32) {
        let (mut polls, last) = (self.polls.lock().unwrap(), Instant::now());
        let before = polls.remove(&job);
        let count = before.as_ref().map_or(0, |before| before.count) + 1;
        polls.insert(job, PollRecord { count, last, listed: Vec::new() });
        if let (Some(before), None) = (before, self.get_fault(job)) {
            self.traffic.lock().unwrap().gaps.push((last - before.last).as_secs_f64());
        }
    }

    fn must_relist(&self, job: u32, source: usize) -> bool {
        let polls = self.polls.lock().unwrap();
        polls.get(&job).zip(self.fleet.relist_after).is_some_and(|(polls, every)| {
            (polls.count + u64::from(job)) % every == 0 && !polls.listed.contains(&source)
        })
    }
}
