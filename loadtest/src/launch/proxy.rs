//! Tidegate and its peers.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use serde::Serialize;
use tidegate_sim::scenario::Scenario;

use super::process::{Process, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Proxy {
    Tidegate,
    Nginx,
    Haproxy,
    Envoy,
}

/// Where the programs are.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Programs")]
pub struct Programs {
    #[arg(
        long,
        value_name = "FILE",
        env = "TIDEGATE_BINARY",
        default_value = "target/release/tidegate"
    )]
    pub tidegate: PathBuf,
    #[arg(long, value_name = "FILE", default_value = "nginx")]
    pub nginx: PathBuf,
    #[arg(long, value_name = "FILE", default_value = "haproxy")]
    pub haproxy: PathBuf,
    #[arg(long, value_name = "FILE", default_value = ".tools/envoy/bin/envoy")]
    pub envoy: PathBuf,
}

pub struct Setup<'a> {
    pub programs: &'a Programs,
    pub upstream: SocketAddr,
    /// Tidegate's policy, unsigned.
    pub policy: &'a str,
    /// Without limits, a peer only forwards.
    pub limits: Option<Limits>,
    pub shape: Shape,
    /// The folder with the certificate and keys that `shape` calls for.
    pub files: &'a Path,
}

/// What a proxy is set up to carry.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shape {
    pub tls: bool,
    /// From clients.
    pub http2: bool,
    pub grpc: bool,
    pub tunnel: bool,
    /// Bodies are large, so a peer gets large buffers.
    pub large: bool,
    /// There is room for one request, and the rest are refused.
    pub full: bool,
    /// There is no backend, and requests are stored for it.
    pub defer: bool,
    /// For a proxy that will be reloaded: whether one more route, `/closed`, answers 401.
    pub closed: Option<bool>,
    /// Requests carry a JWT, or an admission token.
    pub jwt: bool,
    pub token: bool,
    /// The policy only observes.
    pub observe: bool,
    /// Each request gets a line in an access log.
    pub log: bool,
    /// Beyond the usual ones.
    pub routes: u32,
    pub threads: u8,
}

impl Shape {
    pub const PLAIN: Self = Self {
        tls: false,
        http2: false,
        grpc: false,
        tunnel: false,
        large: false,
        full: false,
        defer: false,
        closed: None,
        jwt: false,
        token: false,
        observe: false,
        log: false,
        routes: 0,
        threads: 1,
    };
}

/// What a peer's operator knows and Tidegate is not told: the backend as it is at the start.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    /// Requests in flight that just fill the backend, for each replica of the proxy.
    workers: f64,
    /// Requests a second that the backend then finishes.
    rate: f64,
    /// How long the least patient client waits.
    timeout_ms: u64,
}

impl Limits {
    /// `scale` multiplies the backend's size, to try a peer with looser or tighter limits.
    pub fn new(scenario: &Scenario, scale: f64) -> Self {
        let (backend, gates) = (&scenario.backend, &scenario.gates);
        let workers = backend.workers.min(backend.cores.unwrap_or(usize::MAX));
        let sharers = if gates.own_backend { 1 } else { gates.count };
        let workers = scale * workers as f64 / sharers as f64;
        let rate = workers / backend.service_time.as_secs_f64();
        let timeout = scenario.traffic.iter().map(|source| source.timeout).min();
        Self {
            workers: workers + rate * backend.delay.as_secs_f64(),
            rate,
            timeout_ms: timeout.unwrap_or_default().as_millis() as u64,
        }
    }
}

impl Proxy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tidegate => "Tidegate",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Envoy => "Envoy",
        }
    }

    pub fn start(self, setup: &Setup) -> Result<Process> {
        Process::start(|folder, listen| self.configure(setup, folder, listen))
    }

    /// Writes its configuration to `folder`, over any earlier one, and returns what starts it.
    pub fn configure(self, setup: &Setup, folder: &Path, listen: SocketAddr) -> Result<Command> {
        let programs = setup.programs;
        let values = context! {
            upstream_port => setup.upstream.port(),
            limits => setup.limits,
            shape => setup.shape,
            files => setup.files,
        };
        let threads = setup.shape.threads.to_string();
        let (program, template, flags): (_, _, &[_]) = match self {
            Self::Tidegate => return tidegate(setup, folder, listen),
            Self::Nginx => (
                &programs.nginx,
                include_str!("../../peers/nginx.conf"),
                &["-c"],
            ),
            Self::Haproxy => (
                &programs.haproxy,
                include_str!("../../peers/haproxy.cfg"),
                &["-db", "-f"],
            ),
            Self::Envoy => (
                &programs.envoy,
                include_str!("../../peers/envoy.yaml.j2"),
                &[
                    "--concurrency",
                    &threads,
                    "--disable-hot-restart",
                    "--log-level",
                    "warn",
                    "-c",
                ],
            ),
        };
        configured(program, flags, template, values, folder, listen)
    }
}

/// A program whose last argument is a configuration file, made from `template`.
pub(super) fn configured(
    program: &Path,
    flags: &[&str],
    template: &str,
    values: Value,
    folder: &Path,
    listen: SocketAddr,
) -> Result<Command> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_keep_trailing_newline(true);
    templates.add_filter("ceil", |number: f64| number.ceil() as u64);
    // Only Envoy cares for the extension.
    let file = folder.join("configuration.yaml");
    let values = context! {folder, port => listen.port(), ..values};
    fs::write(&file, templates.render_str(template, values)?)?;
    let mut command = Command::new(program);
    command.args(flags).arg(file);
    Ok(command)
}

/// Signs the policy with a new key, as an operator would.
fn tidegate(setup: &Setup, folder: &Path, listen: SocketAddr) -> Result<Command> {
    let tidegate = || Command::new(&setup.programs.tidegate);
    let (key, policy) = (folder.join("key.pem"), folder.join("policy.yaml"));
    if !key.exists() {
        output(tidegate().args(["key", "generate", "--out"]).arg(&key))?;
    }
    // A gate that is running must not meet it unsigned.
    let draft = folder.join("draft.yaml");
    fs::write(&draft, setup.policy)?;
    let sign = ["policy", "sign", "--key"];
    output(tidegate().args(sign).arg(&key).arg(&draft))?;
    fs::rename(draft, &policy)?;

    let mut command = tidegate();
    // The driver stands for a load balancer, and reports each client in X-Forwarded-For.
    command.args(["run", "--trusted-proxies", "127.0.0.0/8"]);
    let (shape, files) = (setup.shape, setup.files);
    let scheme = if shape.grpc { "h2c" } else { "http" };
    command.arg(format!("--threads={}", shape.threads));
    command.arg(format!("--listen={listen}"));
    command.arg(format!("--upstream={scheme}://{}", setup.upstream));
    command.arg(format!("--admin=unix:{}/admin", folder.display()));
    command.arg("--control").arg(folder.join("control"));
    command.arg("--policy").arg(policy);
    command.arg("--trust").arg(folder.join("key.pub.pem"));
    command.arg("--state-dir").arg(folder.join("state"));
    if shape.tls {
        command.arg("--tls-cert").arg(files.join("tls.pem"));
        command.arg("--tls-key").arg(files.join("tls.pem.key"));
    }
    if shape.log {
        command.arg("--access-log").arg(folder.join("access.log"));
    }
    if shape.jwt {
        command.arg("--jwks").arg(files.join("jwks.json"));
    }
    Ok(command)
}
