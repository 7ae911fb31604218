//! Child processes: commands that finish, and the test environment's servers.

use std::{
    collections::BTreeSet,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Condvar, Mutex, PoisonError},
};

/// The checkout.
pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Something that `make setup` installs.
pub fn get_installed_path(path: &str) -> PathBuf {
    let path = get_repository_root().join(".testbed").join(path);
    assert!(path.exists(), "{} is missing: run `make setup`", path.display());
    path
}

/// Runs a command on `stdin`. Returns its standard output, or on failure all that it printed.
pub fn run_command(command: &mut Command, stdin: &str) -> Result<String, String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    // A command that fails early does not read its input, and its own message says more.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
    let done = child.wait_with_output().unwrap();
    let [stdout, stderr] = [&done.stdout, &done.stderr].map(|text| String::from_utf8_lossy(text));
    match done.status.success() {
        true => Ok(stdout.trim_end().to_owned()),
        false => Err(format!("{command:?}: {}\n{stderr}{stdout}", done.status)),
    }
}

/// Sends a request with `curl`, which reads the client certificate of a Flink cluster with TLS.
pub fn run_curl(mut curl: Command, method: &str, url: &str, body: &str) -> Result<String, String> {
    curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--max-time", "30", "-X", method, url]);
    if !body.is_empty() {
        curl.args(["--header", "Content-Type: application/json", "--data-binary", "@-"]);
    }
    run_command(&mut curl, body)
}

/// An unused loopback port below the ephemeral range. No two calls return the same port.
pub fn find_free_port() -> u16 {
    static RETURNED_PORTS: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let is_free = |&port: &u16| {
        RETURNED_PORTS.lock().unwrap().insert(port)
            && TcpStream::connect(("127.0.0.1", port)).is_err()
    };
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000)).find(is_free).unwrap()
}

/// `signal` is a name such as `TERM`.
pub fn send_signal(pid: &str, signal: &str) {
    run_command(Command::new("bash").args(["-c", r#"kill -s "$0" "$1""#, signal, pid]), "")
        .unwrap();
}

pub fn print_tail(log: &Path, lines: usize) {
    let text = fs::read_to_string(log).unwrap_or_default();
    // Stack frames would crowd out the messages.
    let kept: Vec<_> = text.lines().filter(|line| !line.starts_with('\t')).collect();
    let tail = kept[kept.len().saturating_sub(lines)..].join("\n");
    eprintln!("--- {}\n{tail}", log.display());
}

/// A script of `tests/testenv` that serves until its standard input closes.
pub struct ServerProcess {
    child: Child,
    pub state: PathBuf,
    /// What the script announced.
    pub ready: String,
}

impl ServerProcess {
    /// Runs `script BEFORE... STATE_DIR AFTER...`.
    pub fn start(script: &str, before: &[&str], after: &[&str]) -> Self {
        let state = tempfile::Builder::new().prefix("tidemark-test.").tempdir().unwrap().keep();
        // The shell removes the state, so that it goes even if this process is killed.
        let child = Command::new("bash")
            .args(["-c", r#"trap 'rm -rf "$0"' EXIT; trap : INT TERM HUP; "$@""#])
            .arg(&state)
            .arg(get_repository_root().join("tests/testenv").join(script))
            .args(before)
            .arg(&state)
            .args(after)
            .env_remove("TESTENV_ADDRESS")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut server = Self { child, state, ready: String::new() };
        let mut line = String::new();
        BufReader::new(server.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let ready = line.trim_end().strip_prefix("ready ");
        server.ready = ready.unwrap_or_else(|| panic!("{script} failed; see its message")).into();
        server
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.child.wait();
    }
}

/// Bounds how many servers of one kind run at once, however many threads run tests.
pub struct Semaphore {
    free: Mutex<u32>,
    returned: Condvar,
}

pub struct Permit(&'static Semaphore);

impl Semaphore {
    pub const fn new(free: u32) -> Self {
        Self { free: Mutex::new(free), returned: Condvar::new() }
    }

    pub fn take(&'static self) -> Permit {
        let free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        *self.returned.wait_while(free, |free| *free == 0).unwrap() -= 1;
        Permit(self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.returned.notify_one();
    }
}
