//! One module for each subcommand.

mod ask;
pub mod capture;
pub mod completions;
pub mod deferred;
pub mod demo;
pub mod health;
pub mod init;
pub mod key;
mod logs;
pub mod man;
pub mod order;
mod output;
pub mod plan;
pub mod policy;
pub mod run;
pub mod simulate;
pub mod status;
mod svg;
pub mod token;
