//! A running `tidegate`.

use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use http::Request;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::task::JoinHandle;

use crate::{Client, FLAGS, Origin, Outgoing, Raw, Reply, Workdir, request, soon, until};

/// A gate from [`Gate::with_policy`], and a new backend behind it.
pub async fn gate_with(policy: &str, flags: &str) -> (Gate, Origin) {
    let origin = Origin::start().await;
    let gate = Gate::with_policy(&origin.address, policy, flags).await;
    (gate, origin)
}

/// Killed on drop.
#[derive(Debug)]
pub struct Gate {
    /// Of the first listener.
    pub address: String,
    pub admin: String,
    child: Child,
    log: Arc<Mutex<String>>,
    dir: Option<Workdir>,
}

impl Gate {
    /// On the built-in policy.
    pub async fn start(upstream: &str, flags: &str) -> Self {
        Self::owning(Workdir::empty(), upstream, flags).await
    }

    /// `policy` is all but the `service` and `version` lines.
    pub async fn with_policy(upstream: &str, policy: &str, flags: &str) -> Self {
        let dir = Workdir::new(1, policy).await;
        Self::owning(dir, upstream, &format!("{FLAGS} {flags}")).await
    }

    async fn owning(dir: Workdir, upstream: &str, flags: &str) -> Self {
        let flags = format!("--upstream {upstream} {flags}");
        let mut gate = Self::run_in(&dir, &flags).await.unwrap();
        gate.dir = Some(dir);
        gate
    }

    /// Runs `tidegate run` on free ports. The error is the log of one that exited instead.
    pub async fn run_in(dir: &Workdir, flags: &str) -> Result<Self, String> {
        let mut command = dir.command(&format!("run {flags}"));
        command.env("TIDEGATE_LISTEN", "127.0.0.1:0");
        command.env("TIDEGATE_ADMIN", "127.0.0.1:0");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut text = String::new();
        while !text.contains("listening for operators") {
            let Some(line) = soon("the gate to start", lines.next_line()).await.unwrap() else {
                let exit = child.wait().await.unwrap();
                assert!(!exit.success(), "it failed and exited with 0: {text}");
                return Err(text);
            };
            text += &(line + "\n");
        }
        let after = |words: &str| {
            let label = format!("listening for {words} address=");
            let (_, rest) = text.split_once(&label).unwrap();
            rest.split_whitespace().next().unwrap().to_owned()
        };
        let (address, admin) = (after("clients"), after("operators"));
        let log = Arc::new(Mutex::new(text));
        let written = Arc::clone(&log);
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                written.lock().unwrap().push_str(&(line + "\n"));
            }
        });
        Ok(Self {
            address,
            admin,
            child,
            log,
            dir: None,
        })
    }

    /// Signs and rolls out another policy for a gate from [`Gate::with_policy`].
    pub async fn publish(&self, version: u64, policy: &str) {
        self.dir.as_ref().unwrap().publish(version, policy).await;
        self.until_status("/policy/version", version).await;
    }

    /// The audit log of a gate from [`Gate::with_policy`].
    pub fn audit_log(&self) -> String {
        self.dir.as_ref().unwrap().read("state/audit.jsonl")
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits until the log has `text`.
    pub async fn until_logged(&self, text: &str) {
        until(text, async || self.log().contains(text)).await;
    }

    /// Bounds the size of the files that the gate writes, as a full disk would. `None` lifts the bound.
    #[cfg(target_os = "linux")]
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        use rustix::process::{Resource, getrlimit, prlimit};

        let mut limit = getrlimit(Resource::Fsize);
        limit.current = bytes.or(limit.current);
        prlimit(Some(self.pid()), Resource::Fsize, limit).unwrap();
    }

    /// How many of its descriptors are ends of pipes.
    pub fn pipe_ends(&self) -> usize {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap();
        let targets = descriptors.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
        (targets.filter(|it| it.to_string_lossy().starts_with("pipe:"))).count()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        soon("the gate to exit", self.child.wait()).await.unwrap()
    }

    /// Sends a signal, and waits for the exit.
    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exit().await
    }

    pub async fn client(&self, is_http2: bool) -> Client {
        connect(&self.address, is_http2).await
    }

    pub async fn raw(&self) -> Raw {
        Raw::new(TcpStream::connect(&self.address).await.unwrap())
    }

    /// A bare connection on which `text` has been sent.
    pub async fn open(&self, text: &str) -> Raw {
        let mut raw = self.raw().await;
        raw.send(text).await;
        raw
    }

    /// One request on a new connection of either version.
    pub async fn exchange(&self, is_http2: bool, request: Request<Outgoing>) -> Reply {
        self.client(is_http2).await.send(request).await
    }

    /// One request on a new HTTP/1.1 connection.
    pub async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Reply {
        self.exchange(false, request(line, headers)).await
    }

    /// Sends a request that must get `status`.
    pub async fn expect(&self, line: &str, headers: &[(&str, &str)], status: u16) {
        let reply = self.send(line, headers).await;
        assert_eq!(reply.status, status, "{line} {headers:?}: {reply:?}");
    }

    /// Repeats a request until it gets `status`.
    pub async fn until_reply(&self, line: &str, headers: &[(&str, &str)], status: u16) {
        let has_it = async || self.send(line, headers).await.status == status;
        until(&format!("{line} to get {status}"), has_it).await;
    }

    /// Like [`Gate::send`], without waiting.
    pub fn spawn(&self, line: &str, headers: &[(&str, &str)]) -> JoinHandle<Reply> {
        let (address, request) = (self.address.clone(), request(line, headers));
        tokio::spawn(async move { connect(&address, false).await.send(request).await })
    }

    pub async fn ask_admin(&self, line: &str) -> Reply {
        connect(&self.admin, false).await.ask(line).await
    }

    pub async fn status(&self) -> serde_json::Value {
        self.ask_admin("GET /status").await.json()
    }

    /// Waits until the figure at a JSON pointer into `/status` has a value.
    pub async fn until_status(&self, pointer: &str, value: impl Into<serde_json::Value>) {
        let value = value.into();
        until(&format!("{pointer} to be {value}"), async || {
            self.status().await.pointer(pointer) == Some(&value)
        })
        .await;
    }

    /// The sum of a metric's series that have all of `labels`, each written as `name="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.ask_admin("GET /metrics").await;
        let series = page.text().lines().filter(|line| {
            line.strip_prefix(name).is_some_and(|rest| {
                rest.starts_with(['{', ' ']) && labels.iter().all(|label| rest.contains(label))
            })
        });
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Checks the figure that [`Gate::metric`] gives.
    pub async fn assert_metric(&self, name: &str, labels: &[&str], value: f64) {
        assert_eq!(self.metric(name, labels).await, value, "{name} {labels:?}");
    }

    /// Waits until [`Gate::metric`] gives `value`.
    pub async fn until_metric(&self, name: &str, labels: &[&str], value: f64) {
        let has_it = async || self.metric(name, labels).await == value;
        until(&format!("{name} {labels:?} to be {value}"), has_it).await;
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The gate's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}

async fn connect(address: &str, is_http2: bool) -> Client {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    Client::over(stream, is_http2).await
}

/// Starting a gate in the folder.
impl Workdir {
    /// The error is the log of a gate that exited.
    pub async fn run_with(&self, origin: &Origin, flags: &str) -> Result<Gate, String> {
        Gate::run_in(self, &format!("--upstream {} {flags}", origin.address)).await
    }

    pub async fn run(&self, origin: &Origin) -> Gate {
        self.run_with(origin, FLAGS).await.unwrap()
    }

    /// The log of a gate that must exit at its start, and say `said`.
    pub async fn will_not_run(&self, origin: &Origin, flags: &str, said: &str) -> String {
        let log = self.run_with(origin, flags).await.expect_err(flags);
        assert!(log.contains(said), "{flags}: {log}");
        log
    }
}
