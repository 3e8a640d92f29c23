//! The `tidegate` command.

mod commands;
mod config;

use clap::{CommandFactory, Parser, Subcommand};
use miette::MietteHandlerOpts;
use tidegate_proxy::{control, handover};

/// The HTTP parser makes a dozen small allocations for each message.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("BUILT_FROM"), ")");

/// An admission-control proxy that keeps the right work alive under overload
#[derive(Parser)]
#[command(name = "tidegate", version = VERSION)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Stand in front of a service and protect it
    Run(Box<commands::run::Args>),
    /// Flood a small backend on this machine, without the gate and then with it
    Demo(commands::demo::Args),
    /// Show what the running gate is short of, what it sheds and what to do
    Status(commands::status::Args),
    /// Exit with 0 if the running gate is ready
    Health(commands::health::Args),
    /// Install the packet rules that bring a pod's connections to its gate
    Capture(commands::capture::Args),
    /// Replace the running gate with the installed binary, dropping no connection
    Upgrade(commands::order::Args),
    /// Make the running gate's clients reconnect, so that they find other replicas
    Drain(commands::order::Args),
    /// List, retry or purge the running gate's deferred requests
    Deferred(commands::deferred::Args),
    /// Make a key and a signed starter policy
    Init(commands::init::Args),
    /// Make signing keys
    Key(commands::key::Args),
    /// Suggest, check, sign, verify, explain and compare policies
    Policy(commands::policy::Args),
    /// Issue admission tokens and blind tokens
    Token(commands::token::Args),
    /// Show what a policy does under overload, in virtual time
    Simulate(commands::simulate::Args),
    /// Forecast demand from its history, and plan each region's replicas
    Plan(Box<commands::plan::Args>),
    /// Print a shell's completion script
    Completions(commands::completions::Args),
    /// Write a man page for each command
    Man(commands::man::Args),
}

fn main() -> miette::Result<()> {
    // A wrapped path or command cannot be copied.
    miette::set_hook(Box::new(|_| {
        Box::new(MietteHandlerOpts::new().wrap_lines(false).build())
    }))?;
    let arguments = config::file::expand(Cli::command(), std::env::args_os().collect());
    let cli = Cli::try_parse_from(arguments.inspect_err(handover::decline)?);
    let cli = cli.inspect_err(handover::decline);
    match cli.unwrap_or_else(|error| error.exit()).command {
        Command::Run(args) => commands::run::run(*args),
        Command::Demo(args) => commands::demo::run(&args),
        Command::Status(args) => commands::status::run(&args),
        Command::Health(args) => commands::health::run(&args),
        Command::Capture(args) => commands::capture::run(&args),
        Command::Upgrade(args) => commands::order::run(&args, control::ControlRequest::Upgrade),
        Command::Drain(args) => commands::order::run(&args, control::ControlRequest::Drain),
        Command::Deferred(args) => commands::deferred::run(args),
        Command::Init(args) => commands::init::run(args),
        Command::Key(args) => commands::key::run(args),
        Command::Policy(args) => commands::policy::run(args),
        Command::Token(args) => commands::token::run(args),
        Command::Simulate(args) => commands::simulate::run(&args),
        Command::Plan(args) => commands::plan::run(&args),
        Command::Completions(args) => commands::completions::run(args, Cli::command()),
        Command::Man(args) => commands::man::run(&args, Cli::command()),
    }
}
