//! The `tidegate` command.

mod commands;
mod rollout;

use clap::{CommandFactory, Parser, Subcommand};

/// An admission-control proxy that keeps the right work alive under overload
#[derive(Parser)]
#[command(name = "tidegate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a key and a signed starter policy
    Init(commands::init::Args),
    /// Make signing keys
    Key(commands::key::Args),
    /// Check, sign, verify, explain and compare policies
    Policy(commands::policy::Args),
    /// Print a shell's completion script
    Completions(commands::completions::Args),
}

fn main() -> miette::Result<()> {
    match Cli::parse().command {
        Command::Init(args) => commands::init::run(args),
        Command::Key(args) => commands::key::run(args),
        Command::Policy(args) => commands::policy::run(args),
        Command::Completions(args) => commands::completions::run(args, Cli::command()),
    }
}
