//! Real servers, which do the work that each request asks for.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use super::proxy::configured;
use super::{Process, Programs, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Server {
    /// gunicorn with a process for each worker, sleeping
    GunicornSync,
    /// gunicorn with a thread for each worker, computing
    GunicornThreads,
    /// Node.js, computing on its event loop
    Node,
}

impl Server {
    /// It fills a core, so two of them would measure each other.
    pub fn computes(self) -> bool {
        self != Self::GunicornSync
    }

    pub fn start(self, workers: usize) -> Result<Process> {
        Process::start(|folder, listen| {
            let gunicorn = |pool: &str, application: &str| {
                fs::write(
                    folder.join("work.py"),
                    include_str!("../../servers/work.py"),
                )?;
                let mut command = Command::new("gunicorn");
                command
                    .current_dir(folder)
                    .args([pool, &workers.to_string()]);
                command.args(["--preload", "--bind", &listen.to_string(), application]);
                Ok(command)
            };
            match self {
                Self::GunicornSync => gunicorn("--workers", "work:sleep"),
                Self::GunicornThreads => gunicorn("--threads", "work:compute"),
                Self::Node => {
                    let mut command = Command::new("node");
                    command.args(["--eval", include_str!("../../servers/work.js")]);
                    command.env("PORT", listen.port().to_string());
                    Ok(command)
                }
            }
        })
    }
}

/// An origin that answers at once.
pub fn start_instant(programs: &Programs, shape: Shape, files: &Path) -> Result<Process> {
    let template = include_str!("../../servers/instant.conf");
    let values = minijinja::context! {shape, files};
    Process::start(|folder, listen| {
        configured(&programs.nginx, &["-c"], template, values, folder, listen)
    })
}
