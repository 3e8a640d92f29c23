//! Runs overload scenarios over real sockets, and compares Tidegate with its peers.

mod commands;
mod driver;
mod launch;
mod origin;
mod report;
mod trial;

use anyhow::{Context, Result};
use clap::Parser;

/// A flood that nothing answers holds a connection for each request of the last second.
const OPEN_FILES: u64 = 65_536;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Flood a small backend, without the gate and then with it
    Demo(launch::Programs),
    /// Run scenarios through Tidegate and its peers, and score them
    Run(commands::run::Args),
    /// Measure CPU per forwarded request (Linux, two cores, wrk)
    Cpu(commands::cpu::Args),
    /// Serve a scenario's backend until interrupted
    Origin(commands::origin::Args),
    /// Send a scenario's traffic to a server on this machine
    Drive(commands::drive::Args),
}

fn main() -> Result<()> {
    let command = Command::parse();
    rlimit::increase_nofile_limit(OPEN_FILES).context("cannot raise the limit on open files")?;
    match command {
        Command::Demo(programs) => commands::demo::run(&programs),
        Command::Run(args) => commands::run::run(&args),
        Command::Cpu(args) => commands::cpu::run(&args),
        Command::Origin(args) => commands::origin::run(&args),
        Command::Drive(args) => commands::drive::run(&args),
    }
}
