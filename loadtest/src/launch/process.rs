//! A child process that listens on loopback.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const START_TIME: Duration = Duration::from_secs(30);
const STOP_TIME: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

pub struct Process {
    pub address: SocketAddr,
    pub name: String,
    pub began: Instant,
    child: Child,
    folder: TempDir,
}

impl Process {
    /// Runs what `command` makes of a scratch folder and an address, and waits until it listens.
    pub fn start(command: impl FnOnce(&Path, SocketAddr) -> Result<Command>) -> Result<Self> {
        let folder = TempDir::with_prefix("tidegate-loadtest-")?;
        let address = free_address()?;
        let mut command = command(folder.path(), address)?;
        let name = command.get_program().display().to_string();
        let log = File::create(log_path(&folder))?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let began = Instant::now();
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let mut process = Self {
            address,
            name,
            began,
            child,
            folder,
        };

        while TcpStream::connect(address).is_err() {
            process.check_alive()?;
            ensure!(
                began.elapsed() < START_TIME,
                "{} does not listen:\n{}",
                process.name,
                process.log()
            );
            sleep(POLL);
        }
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its scratch folder, which lasts as long as it does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Keeps all of its threads on one core.
    pub fn pin(&self, core: u32) -> Result<()> {
        let (core, id) = (core.to_string(), self.id().to_string());
        let flags = ["--all-tasks", "--cpu-list", "--pid", &core, &id];
        output(Command::new("taskset").args(flags)).map(drop)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            bail!("{} ended ({status}):\n{}", self.name, self.log());
        }
        Ok(())
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(log_path(&self.folder)).unwrap_or_default()
    }
}

impl Drop for Process {
    /// Interrupts first, so that a server with worker processes takes them along. A second
    /// interrupt makes Tidegate stop waiting for its requests.
    fn drop(&mut self) {
        for _ in 0..2 {
            if self.check_alive().is_ok() {
                let _ = self.signal(Signal::INT);
            }
            let began = Instant::now();
            while self.check_alive().is_ok() && began.elapsed() < STOP_TIME {
                sleep(POLL);
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot start {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

fn log_path(folder: &TempDir) -> PathBuf {
    folder.path().join("log")
}
