//! `origin`: the test origin by itself.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tidegate_live::origin::{Origin, listen};
use tokio::time::Instant;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario whose backend to serve; its changes are timed from now
    scenario: PathBuf,
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<()> {
    let scenario = super::read_scenario(&args.scenario)?;
    let listener =
        listen(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    eprintln!("serving on {}", listener.local_addr()?);
    match Origin::new(&scenario.backend, Instant::now())
        .serve(listener)
        .await? {}
}
