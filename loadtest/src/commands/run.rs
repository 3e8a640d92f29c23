//! `run`: scenarios over sockets, through Tidegate and its peers.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tidegate_sim::scenario::Scenario;

use crate::launch::{Programs, Proxy, Server};
use crate::report::{self, Comparison};
use crate::trial::{Outcome, Trial, label};

#[derive(clap::Args)]
pub struct Args {
    /// Scenario files, or names of built-in scenarios
    #[arg(required = true)]
    scenarios: Vec<PathBuf>,
    /// The proxies to compare, each before a backend of its own
    #[arg(long, value_delimiter = ',', default_value = "tidegate")]
    through: Vec<Proxy>,
    /// Also run with no proxy at all
    #[arg(long)]
    direct: bool,
    /// A real server instead of the test origin
    #[arg(long)]
    server: Option<Server>,
    /// Run the proxies in turn instead of side by side; always so with a server that computes
    #[arg(long)]
    in_turn: bool,
    /// End each scenario early, such as after 30s
    #[arg(long, value_parser = humantime::parse_duration)]
    at_most: Option<Duration>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Size the peers' limits for a backend this many times as large
    #[arg(long, default_value_t = 1.0)]
    peer_scale: f64,
    /// Fail if Tidegate misses what a scenario expects
    #[arg(long)]
    check: bool,
    /// Fail if the test origin ever holds more requests than this behind Tidegate
    #[arg(long, conflicts_with = "server")]
    most_held: Option<usize>,
    /// A folder for the tables, the plots and the proxies' logs
    #[arg(long)]
    out: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        (0.01..=100.0).contains(&args.peer_scale),
        "--peer-scale must be from 0.01 to 100"
    );
    let scenarios = args.scenarios.iter().map(|path| args.scenario(path));
    let scenarios = scenarios.collect::<Result<Vec<_>>>()?;
    if let Some(folder) = &args.out {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let (mut comparison, mut shortfalls) = (Comparison::default(), Vec::new());
    for scenario in &scenarios {
        eprintln!("{}: {}", scenario.name, scenario.about.trim_end());
        let outcomes = args.trials(scenario)?;
        if let [only] = outcomes.as_slice() {
            println!("{}\n", report::by_tenant(scenario, &only.log)?);
        }
        for outcome in &outcomes {
            comparison.add(scenario, outcome)?;
            let missed = args.shortfalls(scenario, outcome).into_iter();
            shortfalls.extend(missed.map(|missed| format!("{}: {missed}", scenario.name)));
        }
        if let Some(folder) = &args.out {
            save(folder, scenario, &outcomes, &comparison)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
    }
    print!("{}", comparison.tables());
    ensure!(
        shortfalls.is_empty(),
        "Tidegate fell short:\n{}",
        shortfalls.join("\n")
    );
    Ok(())
}

impl Args {
    fn scenario(&self, path: &Path) -> Result<Scenario> {
        let mut scenario = super::read_scenario(path)?;
        scenario.duration = scenario.duration.min(self.at_most.unwrap_or(Duration::MAX));
        let name = &scenario.name;
        scenario
            .check()
            .with_context(|| format!("--at-most is too short for {name}"))?;
        Ok(scenario)
    }

    fn trials(&self, scenario: &Scenario) -> Result<Vec<Outcome>> {
        let proxies = self
            .through
            .iter()
            .copied()
            .map(Some)
            .chain(self.direct.then_some(None));
        let trials = proxies.map(|proxy| Trial {
            scenario,
            seed: self.seed,
            programs: &self.programs,
            proxy,
            server: self.server,
            peer_scale: self.peer_scale,
            progress_every: Duration::from_secs(10),
        });
        if self.in_turn || self.server.is_some_and(Server::computes) {
            return trials.map(Trial::run).collect();
        }
        thread::scope(|scope| {
            let running: Vec<_> = trials
                .map(|trial| scope.spawn(move || trial.run()))
                .collect();
            let ended = running.into_iter().map(|thread| thread.join());
            ended
                .map(|ended| ended.map_err(|_| anyhow!("a trial panicked"))?)
                .collect()
        })
    }

    fn shortfalls(&self, scenario: &Scenario, outcome: &Outcome) -> Vec<String> {
        let mut shortfalls = Vec::new();
        if outcome.proxy != Some(Proxy::Tidegate) {
            return shortfalls;
        }
        if self.check {
            shortfalls = outcome.report.shortfalls(scenario);
        }
        if let Some((peak, most)) = outcome
            .peak
            .zip(self.most_held)
            .filter(|(peak, most)| peak > most)
        {
            shortfalls.push(format!(
                "the backend held {peak} requests, more than {most}"
            ));
        }
        shortfalls
    }
}

/// Saves after every scenario, so that an interrupted run keeps what it measured.
fn save(
    folder: &Path,
    scenario: &Scenario,
    outcomes: &[Outcome],
    comparison: &Comparison,
) -> Result<()> {
    let name = &scenario.name;
    fs::write(
        folder.join(format!("{name}.svg")),
        report::plot(scenario, outcomes)?,
    )?;
    for outcome in outcomes.iter().filter(|outcome| !outcome.output.is_empty()) {
        let proxy = label(outcome.proxy).to_lowercase();
        fs::write(folder.join(format!("{name}.{proxy}.log")), &outcome.output)?;
    }
    fs::write(
        folder.join("results.json"),
        serde_json::to_string_pretty(comparison)?,
    )?;
    Ok(fs::write(folder.join("results.md"), comparison.tables())?)
}
