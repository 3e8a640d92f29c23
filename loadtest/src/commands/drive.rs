//! `drive`: a scenario's traffic, sent to something that is already running.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tidegate_live::driver::Driver;
use tidegate_sim::score::Report;
use tokio::time::Instant;

use crate::report;

#[derive(clap::Args)]
pub struct Args {
    scenario: PathBuf,
    /// A loopback address for each of the scenario's gates
    #[arg(long, required = true, value_delimiter = ',', value_parser = loopback)]
    to: Vec<SocketAddr>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<()> {
    let scenario = &super::read_scenario(&args.scenario)?;
    let gates = scenario.gates.total();
    ensure!(
        args.to.len() == gates,
        "--to needs one address for each gate: {gates}"
    );
    for target in &args.to {
        TcpStream::connect(target).with_context(|| format!("cannot connect to {target}"))?;
    }
    let driver = Driver {
        scenario,
        seed: args.seed,
        targets: &args.to,
        label: "",
        progress_every: Duration::from_secs(5),
    };
    let driven = driver.run(Instant::now()).await?;
    let report = Report::new(scenario, &driven.log);
    println!("{}", report::by_tenant(scenario, &driven.log)?);
    println!(
        "\nscore {:.2}; the driver sent 99% within {:.1?}",
        report.score, driven.lateness
    );
    Ok(())
}

/// This is a test tool, and a flood sent anywhere else is an attack.
fn loopback(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    ensure!(
        address.ip().is_loopback(),
        "load is only sent to loopback addresses"
    );
    Ok(address)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_loopback_address_parses_as_a_target() {
        assert!(super::loopback("127.0.0.2:80").is_ok());
        assert!(super::loopback("[::1]:80").is_ok());
        assert!(super::loopback("192.0.2.1:80").is_err());
    }
}
