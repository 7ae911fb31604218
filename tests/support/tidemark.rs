//! The real `tidemark run`, outside the cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use super::{
    Kubernetes, find_free_port, print_tail, run_command, send_request, send_signal, wait_for,
    wait_until,
};

const BINARY: &str = env!("CARGO_BIN_EXE_tidemark");

/// Declare it after its [`Kubernetes`], which holds its log.
pub struct Tidemark {
    child: Child,
    address: String,
    log: PathBuf,
    kubectl: Command,
}

impl Tidemark {
    /// Starts a controller that may reach 127.0.0.1, and waits until it is ready.
    pub fn start(kubernetes: &Kubernetes, arguments: &[&str]) -> Self {
        Self::start_as(kubernetes.kubeconfig(), kubernetes, arguments)
    }

    /// The same, as the user of another kubeconfig.
    pub fn start_as(kubeconfig: &Path, kubernetes: &Kubernetes, arguments: &[&str]) -> Self {
        let mut tidemark = Self::launch(BINARY.as_ref(), kubeconfig, kubernetes, arguments);
        wait_until("tidemark to be ready", || {
            assert_eq!(tidemark.child.try_wait().unwrap(), None, "tidemark exited");
            tidemark.get("/readyz").is_ok()
        });
        tidemark
    }

    /// The same without waiting. Controllers of one test append to the same log.
    pub fn spawn(kubernetes: &Kubernetes, arguments: &[&str]) -> Self {
        Self::spawn_binary(BINARY.as_ref(), kubernetes, arguments)
    }

    pub fn spawn_binary(binary: &Path, kubernetes: &Kubernetes, arguments: &[&str]) -> Self {
        Self::launch(binary, kubernetes.kubeconfig(), kubernetes, arguments)
    }

    fn launch(
        binary: &Path,
        kubeconfig: &Path,
        kubernetes: &Kubernetes,
        arguments: &[&str],
    ) -> Self {
        let address = format!("127.0.0.1:{}", find_free_port());
        let log = kubernetes.get_scratch_path("tidemark.log");
        let file = fs::File::options().create(true).append(true).open(&log).unwrap();
        // The kernel ends it with this thread, should the test process be killed.
        let child = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(binary)
            .args(["run", "--listen", &address, "--allow-host", "127.0.0.1"])
            .args(kubernetes.get_scope_flags())
            .args(arguments)
            .env("KUBECONFIG", kubeconfig)
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { child, address, log, kubectl: kubernetes.build_command("kubectl") }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its host and port.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// One of its own endpoints, such as `/metrics`.
    pub fn get(&self, path: &str) -> Result<String, String> {
        send_request("GET", &format!("http://{}{path}", self.address), "")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// SIGKILL. Also deletes its Lease, so that a successor need not wait; dropping it leaves the Lease.
    pub fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "tidemark had exited already");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        run_command(self.kubectl.args(["delete", "lease/tidemark", "--ignore-not-found"]), "")
            .unwrap();
    }

    /// SIGTERM, and how it then exited.
    pub fn terminate(mut self) -> ExitStatus {
        send_signal(&self.child.id().to_string(), "TERM");
        wait_for("tidemark to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Tidemark {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            print_tail(&self.log, 80);
        }
    }
}
