//! One scenario, run over sockets through one kind of proxy.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use tidegate_live::driver::Driver;
use tidegate_live::origin::{self, Origin};
use tidegate_sim::scenario::Scenario;
use tidegate_sim::score::Report;
use tidegate_sim::traffic::Log;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::launch::{Limits, Process, Programs, Proxy, Server, Setup, Shape};

/// Lets a server that already listens finish starting its workers.
const HEAD_START: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub scenario: &'a Scenario,
    pub seed: u64,
    pub programs: &'a Programs,
    /// With none, the clients reach the backend directly.
    pub proxy: Option<Proxy>,
    /// With none, the test origin serves.
    pub server: Option<Server>,
    pub peer_scale: f64,
    pub progress_every: Duration,
}

pub struct Outcome {
    pub proxy: Option<Proxy>,
    pub seed: u64,
    pub log: Log,
    pub report: Report,
    pub lateness: Duration,
    /// The most requests that a test origin held.
    pub peak: Option<usize>,
    /// What the proxies printed.
    pub output: String,
}

pub fn label(proxy: Option<Proxy>) -> &'static str {
    proxy.map_or("no gate", Proxy::name)
}

impl Trial<'_> {
    /// The driver and the test origin share the calling thread.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<Outcome> {
        let scenario = self.scenario;
        let (mut listeners, mut servers, mut backends) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..scenario.gates.backends() {
            if let Some(server) = self.server {
                ensure!(
                    scenario.backend.changes.is_empty(),
                    "a real server cannot follow `backend.changes`"
                );
                let process = server.start(scenario.backend.workers)?;
                backends.push(process.address);
                servers.push(process);
            } else {
                let listener = origin::listen((Ipv4Addr::LOCALHOST, 0).into())?;
                backends.push(listener.local_addr()?);
                listeners.push(listener);
            }
        }
        let (mut proxies, targets) = self.start_gates(&backends)?;

        let start = Instant::now() + HEAD_START;
        let (mut origins, mut serving) = (Vec::new(), JoinSet::new());
        for listener in listeners {
            let origin = Origin::new(&scenario.backend, start);
            serving.spawn(origin.clone().serve(listener));
            origins.push(origin);
        }
        let driver = Driver {
            scenario,
            seed: self.seed,
            targets: &targets,
            label: label(self.proxy),
            progress_every: self.progress_every,
        };
        let driven = tokio::select! {
            driven = driver.run(start) => driven?,
            Some(failure) = serving.join_next() => match failure?? {},
        };
        proxies
            .iter_mut()
            .chain(&mut servers)
            .try_for_each(Process::check_alive)?;
        Ok(Outcome {
            proxy: self.proxy,
            seed: self.seed,
            report: Report::new(scenario, &driven.log),
            log: driven.log,
            lateness: driven.lateness,
            peak: origins.iter().map(|origin| origin.peak()).max(),
            output: proxies.iter().map(Process::log).collect(),
        })
    }

    /// The proxies, and the address that each gate's clients send to.
    fn start_gates(&self, backends: &[SocketAddr]) -> Result<(Vec<Process>, Vec<SocketAddr>)> {
        let gates = &self.scenario.gates;
        let upstreams = (0..gates.total()).map(|gate| backends[gates.backend_of(gate)]);
        let Some(proxy) = self.proxy else {
            return Ok((Vec::new(), upstreams.collect()));
        };
        let proxies = upstreams.map(|upstream| {
            proxy.start(&Setup {
                programs: self.programs,
                upstream,
                policy: self.scenario.policy_text(),
                limits: Some(Limits::new(self.scenario, self.peer_scale)),
                shape: Shape::PLAIN,
                files: Path::new(""),
            })
        });
        let proxies = proxies.collect::<Result<Vec<_>>>()?;
        let targets = proxies.iter().map(|process| process.address).collect();
        Ok((proxies, targets))
    }
}
