//! Real Flink clusters, and the test job on them.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use serde_json::{Value, json};

use super::{
    Permit, Semaphore, ServerProcess, fake_flink::FakeFlink, get_installed_path,
    get_repository_root, print_tail, run_command, run_curl, send_request, send_signal, wait_for,
};

/// With the two shared clusters, at most ten JVMs.
static DEDICATED_CLUSTERS: Semaphore = Semaphore::new(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlinkVersion {
    V1_20,
    V2_3,
}

impl FlinkVersion {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V1_20 => "1.20",
            Self::V2_3 => "2.3",
        }
    }

    /// The directory of this version's jars.
    pub fn get_library_directory(self) -> PathBuf {
        get_installed_path(&format!("flink-{}/lib", self.as_str()))
    }
}

/// A session cluster, configured by `tests/testenv/flink.yaml`, or a [`FakeFlink`].
pub struct Flink {
    backend: FlinkBackend,
    _permit: Option<Permit>,
}

enum FlinkBackend {
    Real(ServerProcess),
    Fake(FakeFlink),
}

impl Flink {
    /// The cluster that this binary's tests share. It has 64 slots, and other tests' jobs.
    pub fn shared(version: FlinkVersion) -> &'static Self {
        static CLUSTERS: [OnceLock<Flink>; 2] = [OnceLock::new(), OnceLock::new()];
        let large_configuration = [
            "taskmanager.numberOfTaskSlots: 64",
            "taskmanager.memory.network.min: 64m",
            "taskmanager.memory.network.max: 64m",
            "taskmanager.memory.managed.size: 256m",
        ];
        CLUSTERS[version as usize].get_or_init(|| Self::launch(version, &large_configuration, None))
    }

    /// A cluster of the test's own, to configure (`key: value`, or `key:` to unset) or to break.
    pub fn start(version: FlinkVersion, config: &[&str]) -> Self {
        Self::launch(version, config, Some(DEDICATED_CLUSTERS.take()))
    }

    fn launch(version: FlinkVersion, config: &[&str], _permit: Option<Permit>) -> Self {
        version.get_library_directory();
        let server = ServerProcess::start("flink.sh", &[version.as_str()], config);
        Self { backend: FlinkBackend::Real(server), _permit }
    }

    /// A new [`FakeFlink`]. Like a shared cluster, it runs until the test process exits.
    pub fn start_fake() -> &'static Self {
        Box::leak(Box::new(Self { backend: FlinkBackend::Fake(FakeFlink::start()), _permit: None }))
    }

    fn get_state_directory(&self) -> &Path {
        match &self.backend {
            FlinkBackend::Real(server) => &server.state,
            FlinkBackend::Fake(_) => panic!("FakeFlink has no files or processes"),
        }
    }

    pub fn url(&self) -> &str {
        match &self.backend {
            FlinkBackend::Real(server) => &server.ready,
            FlinkBackend::Fake(fake) => fake.url(),
        }
    }

    pub fn get(&self, path: &str) -> Value {
        // Flink's execution graph cache cancels a request that races with another for the same job.
        let body = wait_for("a response that Flink does not cancel", || {
            match self.send_to_flink("GET", path) {
                Err(error) if error.contains("CancellationException") => None,
                response => Some(response.unwrap()),
            }
        });
        serde_json::from_str(&body).unwrap()
    }

    fn send_to_flink(&self, method: &str, path: &str) -> Result<String, String> {
        let url = format!("{}{path}", self.url());
        if url.starts_with("http://") {
            return send_request(method, &url, "");
        }
        let mut curl = Command::new("curl");
        curl.env("CURL_HOME", self.get_state_directory());
        run_curl(curl, method, &url, "")
    }

    /// One of the files that `tests/testenv/flink.sh` makes for a cluster with TLS.
    pub fn get_tls_path(&self, name: &str) -> PathBuf {
        self.get_state_directory().join("tls").join(name)
    }

    /// Of the `jobmanager` or the `taskmanager`.
    pub fn read_log(&self, process: &str) -> String {
        fs::read_to_string(self.get_state_directory().join(format!("{process}.log"))).unwrap()
    }

    /// Signals the `jobmanager` or the `taskmanager` with `KILL`, `STOP` or `CONT`.
    pub fn send_signal(&self, process: &str, name: &str) {
        let pid =
            fs::read_to_string(self.get_state_directory().join(format!("{process}.pid"))).unwrap();
        send_signal(pid.trim(), name);
    }

    /// Starts the test job with the options of `tests/testenv/submit.sh`, under a name of its own
    /// unless one is given. Its tasks run a moment later.
    pub fn submit(&self, options: &[&str]) -> SubmittedJob<'_> {
        let FlinkBackend::Fake(fake) = &self.backend else {
            return self.submit_jar(&self.get_state_directory().join("job.jar"), options);
        };
        let name = generate_job_name();
        SubmittedJob {
            flink: self,
            id: fake.submit(&name, options),
            name,
            rate_file: PathBuf::new(),
        }
    }

    /// The same for another jar. It gets the options as arguments, `name=...` first.
    pub fn submit_jar(&self, jar: &Path, options: &[&str]) -> SubmittedJob<'_> {
        let unique = generate_job_name();
        let name_option = options.iter().find_map(|option| option.strip_prefix("name="));
        let name = name_option.unwrap_or(&unique).to_owned();
        let directory = self.get_state_directory().join(&unique);
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("url"), self.url()).unwrap();
        fs::copy(self.get_state_directory().join(".curlrc"), directory.join(".curlrc")).unwrap();
        fs::copy(jar, directory.join("job.jar")).unwrap();
        let rate_file = directory.join("rate");

        let mut submit = Command::new(get_repository_root().join("tests/testenv/submit.sh"));
        submit.arg(&directory).arg(format!("name={name}"));
        submit.arg(format!("rate-file={}", rate_file.display())).args(options);
        let id = run_command(&mut submit, "").unwrap_or_else(|error| panic!("{error}"));
        SubmittedJob { flink: self, id, name, rate_file }
    }
}

fn generate_job_name() -> String {
    static JOB_COUNT: AtomicU32 = AtomicU32::new(0);
    format!("job-{}", JOB_COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A submitted job, read without Tidemark's client. Dropping it cancels it.
pub struct SubmittedJob<'a> {
    pub flink: &'a Flink,
    pub id: String,
    pub name: String,
    rate_file: PathBuf,
}

impl SubmittedJob<'_> {
    /// Changes the records that arrive each second, from now on.
    pub fn set_rate(&self, rate: u32) {
        if let FlinkBackend::Fake(fake) = &self.flink.backend {
            return fake.set_rate(&self.id, rate);
        }
        let line = format!("{} {rate}\n", jiff::Timestamp::now().as_millisecond());
        let file = fs::File::options().create(true).append(true).open(&self.rate_file);
        file.unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// `GET /jobs/:id`
    pub fn get_details(&self) -> Value {
        self.flink.get(&format!("/jobs/{}", self.id))
    }

    /// Each vertex's parallelism by name, if all of the job's tasks are running.
    pub fn get_parallelisms(&self) -> Option<BTreeMap<String, u32>> {
        let details = Some(self.get_details()).filter(|details| details["state"] == "RUNNING")?;
        let parallelism = |vertex: &Value| {
            let parallelism =
                vertex["parallelism"].as_u64().filter(|&p| vertex["tasks"]["RUNNING"] == p)?;
            Some((vertex["name"].as_str()?.to_owned(), parallelism as u32))
        };
        details["vertices"].as_array()?.iter().map(parallelism).collect()
    }

    pub fn get_parallelism(&self, vertex: &str) -> Option<u32> {
        self.get_parallelisms().map(|parallelisms| parallelisms[vertex])
    }

    #[track_caller]
    pub fn wait_until_running(&self) -> BTreeMap<String, u32> {
        wait_for("the job's tasks to run", || self.get_parallelisms())
    }

    /// When the job last started or restarted.
    pub fn get_start_time(&self) -> jiff::Timestamp {
        let millis = self.get_details()["timestamps"]["RUNNING"].as_i64().unwrap();
        jiff::Timestamp::from_millisecond(millis).unwrap()
    }

    #[track_caller]
    pub fn get_vertex_id(&self, name: &str) -> String {
        wait_for("the job to have that vertex", || {
            let details = self.get_details();
            let vertex = details["vertices"].as_array()?.iter().find(|v| v["name"] == name)?;
            vertex["id"].as_str().map(str::to_owned)
        })
    }

    /// A StreamJob for this job, which reacts within seconds and has no forecast. `settings` add
    /// to those annotations or replace them, and are given without `tidemark.dev/`.
    pub fn build_stream_job(&self, name: &str, settings: &[(&str, &str)]) -> Value {
        let fast_settings = [
            ("poll-interval", "1s"),
            ("stabilization-interval", "3s"),
            ("metrics-window", "6s"),
            ("forecast-enabled", "false"),
        ];
        let settings = fast_settings.iter().chain(settings);
        let annotations: BTreeMap<_, _> =
            settings.map(|(key, value)| (format!("tidemark.dev/{key}"), value)).collect();
        json!({
            "apiVersion": "tidemark.dev/v1alpha1",
            "kind": "StreamJob",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"flink": {"url": self.flink.url(), "jobName": self.name}},
        })
    }
}

impl Drop for SubmittedJob<'_> {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let FlinkBackend::Real(server) = &self.flink.backend
        {
            print_tail(&server.state.join("jobmanager.log"), 25);
        }
        // The job may have ended, or the test may have killed the JobManager.
        let _ = self.flink.send_to_flink("PATCH", &format!("/jobs/{}", self.id));
    }
}
