//! One module for each subcommand.

pub mod completions;
pub mod init;
pub mod key;
mod output;
pub mod policy;
pub mod run;
