//! Runs overload scenarios over real sockets, and compares Tidegate with its peers.

mod commands;
mod cost;
mod launch;
mod report;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// A flood that nothing answers holds a connection for each request of the last second.
const OPEN_FILES: u64 = 65_536;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run scenarios through Tidegate and its peers, and score them
    Run(commands::run::Args),
    /// Measure CPU, memory and latency beside the peers (Linux, two cores, wrk, h2load)
    Cpu(commands::cpu::Args),
    /// Time a reload and each command, on small and large inputs
    Waits(cost::Method),
    /// Serve a scenario's backend until interrupted
    Origin(commands::origin::Args),
    /// Send a scenario's traffic to a server on this machine
    Drive(commands::drive::Args),
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    make_room_for_connections().context("cannot raise the limit on open files")?;
    match command {
        Command::Run(args) => commands::run::run(&args),
        Command::Cpu(args) => commands::cpu::run(&args),
        Command::Waits(method) => commands::waits::run(&method),
        Command::Origin(args) => commands::origin::run(&args),
        Command::Drive(args) => commands::drive::run(&args),
    }
}

/// Linux stalls a threaded process each time its table of descriptors grows, which would make the
/// driver late just as a flood begins. Opening the highest descriptor once grows it for good.
fn make_room_for_connections() -> Result<()> {
    let limit = rlimit::increase_nofile_limit(OPEN_FILES)?.min(OPEN_FILES);
    rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), i32::try_from(limit)? - 1)?;
    Ok(())
}
