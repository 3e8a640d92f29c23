//! `tidegate upgrade` and `tidegate drain`

use std::path::PathBuf;

use miette::miette;

use super::output;
use crate::control::{self, Order};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The running gate's control socket
    #[arg(long, env = "TIDEGATE_CONTROL", value_name = "PATH")]
    control: PathBuf,
}

pub fn run(args: &Args, order: Order) -> miette::Result<()> {
    let answer = control::call(&args.control, order).map_err(|error| {
        miette!(
            help = "the gate must run with the same --control, and as this user",
            "cannot reach a gate at {}: {error}",
            args.control.display()
        )
    })?;
    output::line(answer.map_err(|failure| miette!("{failure}"))?)
}
