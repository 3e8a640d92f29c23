//! `tidegate man`

use std::fs;
use std::path::PathBuf;

use miette::{IntoDiagnostic, WrapErr};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn run(args: &Args, command: clap::Command) -> miette::Result<()> {
    fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(command, &args.folder))
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot write to {}", args.folder.display()))
}
