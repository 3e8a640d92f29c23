//! `tidegate demo`: one flood on loopback, without the gate and then with it.

mod gate;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use miette::{IntoDiagnostic, Result, WrapErr};
use tidegate_live::driver::Driver;
use tidegate_live::origin::{self, Origin};
use tidegate_sim::scenario::Scenario;
use tidegate_sim::score::{Report, percent};
use tidegate_transport::SocketAddress;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use self::gate::Gate;
use super::output;

/// With nobody at a terminal to look at the dashboard, the demo ends after its table.
const STAY_AT_A_TERMINAL: Duration = Duration::from_secs(600);

/// A tenth of the time that the clients wait, which runs from when a request was due.
const TOO_LATE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long the floods go on after the comparison, to watch the dashboard [default: 10m at a terminal, otherwise 0s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    stay: Option<Duration>,
    /// The dashboard's address [default: a free port on 127.0.0.1]
    #[arg(long, value_name = "ADDR", value_parser = tcp_address)]
    admin: Option<SocketAddr>,
    /// How the demo starts its own commands: see [`gate::become_child`]
    #[arg(last = true, hide = true)]
    child: Vec<String>,
}

fn tcp_address(text: &str) -> Result<SocketAddr, String> {
    match text.parse()? {
        SocketAddress::Tcp(address) => Ok(address),
        SocketAddress::Unix(_) => Err("a browser needs an address such as 127.0.0.1:9180".into()),
    }
}

pub fn run(args: &Args) -> Result<()> {
    match args.child.is_empty() {
        true => show_until_stopped(args),
        false => gate::become_child(&args.child).into_diagnostic(),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn show_until_stopped(args: &Args) -> Result<()> {
    // Each client that waits holds a connection at both ends.
    super::run::make_room_for_descriptors();
    let on = |kind| signal(kind).into_diagnostic();
    let mut interrupt = on(SignalKind::interrupt())?;
    let mut terminate = on(SignalKind::terminate())?;
    let mut hangup = on(SignalKind::hangup())?;
    let mut quit = on(SignalKind::quit())?;
    // Dropping the show stops its gate and removes its files.
    tokio::select! {
        biased;
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
        _ = quit.recv() => Ok(()),
        shown = show(args) => shown,
    }
}

async fn show(args: &Args) -> Result<()> {
    let scenario = &Scenario::parse(include_str!("scenario.yaml")).into_diagnostic()?;
    let (bare, guarded) = (Backend::start(scenario)?, Backend::start(scenario)?);
    let mut gate = Gate::start(scenario.policy_text(), guarded.address, args.admin).await?;
    let dashboard = format!("The gate's dashboard is at http://{}/", gate.admin);
    output::line(format!("{}\n\n{dashboard}", scenario.about.trim_end()))?;

    output::line("\n== Without the gate ==\n")?;
    let without = flood(scenario, bare.address, 1).await?;
    output::line("\n== With the gate, on a signed policy that names no capacity ==\n")?;
    let with = flood(scenario, gate.listen, 1).await?;
    gate.check_alive()?;
    let rows = [("no gate", without, bare), ("Tidegate", with, guarded)];
    output::line(format!("\n== Side by side ==\n\n{}", table(&rows)))?;

    let at_terminal = io::stdout().is_terminal().then_some(STAY_AT_A_TERMINAL);
    let stay = args.stay.or(at_terminal).unwrap_or_default();
    if !stay.is_zero() {
        let span = humantime::format_duration(stay);
        output::line(format!(
            "\nThe floods go on for {span}, or until Ctrl-C.\n{dashboard}\n"
        ))?;
        if let Ok(failure) = tokio::time::timeout(stay, flood_on(scenario, &mut gate)).await {
            return failure;
        }
    }
    output::line("\nTo protect your own service: tidegate run --upstream 127.0.0.1:3000")
}

/// The scenario's backend, which serves until the demo ends.
struct Backend {
    address: SocketAddr,
    origin: Arc<Origin>,
}

impl Backend {
    fn start(scenario: &Scenario) -> Result<Self> {
        let listener = origin::listen((Ipv4Addr::LOCALHOST, 0).into());
        let listener = listener
            .into_diagnostic()
            .wrap_err("cannot listen on loopback")?;
        let address = listener.local_addr().into_diagnostic()?;
        let origin = Origin::new(&scenario.backend, Instant::now());
        tokio::spawn(Arc::clone(&origin).serve(listener));
        Ok(Self { address, origin })
    }
}

async fn flood(scenario: &Scenario, target: SocketAddr, seed: u64) -> Result<Report> {
    let driver = Driver {
        scenario,
        seed,
        targets: &[target],
        label: "",
        progress_every: Duration::from_secs(2),
    };
    let driven = driver.run(Instant::now()).await.into_diagnostic()?;
    if driven.lateness > TOO_LATE {
        output::remark(format!(
            "This machine is too busy for a fair result: requests went out {:.1?} late.",
            driven.lateness
        ));
    }
    Ok(Report::new(scenario, &driven.log))
}

/// Returns only if the gate has ended.
async fn flood_on(scenario: &Scenario, gate: &mut Gate) -> Result<()> {
    for seed in 2.. {
        flood(scenario, gate.listen, seed).await?;
        gate.check_alive()?;
    }
    Ok(())
}

fn table(rows: &[(&str, Report, Backend)]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header([
        "",
        "capacity used",
        "critical served",
        "small tenants served",
        "peak backlog",
    ]);
    for (name, Report { settled, .. }, backend) in rows {
        table.add_row([
            name.to_string(),
            percent(settled.goodput),
            percent(settled.critical.success()),
            percent(settled.small.success()),
            backend.origin.peak().to_string(),
        ]);
    }
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}
