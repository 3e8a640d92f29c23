//! The demo's gate: this same program, set up by the commands that an operator would use.

use std::env::current_exe;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use miette::{IntoDiagnostic, Result, WrapErr, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;
use tokio::net::TcpStream;

const LOG: &str = "gate.log";
const POLL: Duration = Duration::from_millis(10);

/// A running gate, which ends when this is dropped.
pub struct Gate {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    child: Child,
    folder: TempDir,
}

impl Gate {
    /// Signs `policy` with a new key, and returns once a gate enforces it before `upstream`.
    pub async fn start(
        policy: &str,
        upstream: SocketAddr,
        admin: Option<SocketAddr>,
    ) -> Result<Self> {
        let folder = TempDir::with_prefix("tidegate-demo-").into_diagnostic();
        let folder = folder.wrap_err("cannot make a temporary folder; TMPDIR says where")?;
        fs::write(folder.path().join("policy.yaml"), policy).into_diagnostic()?;
        for line in [
            "key generate --out key.pem",
            "policy sign policy.yaml --key key.pem",
        ] {
            let status = spawn(folder.path(), line).and_then(|mut child| child.wait());
            ensure!(status.into_diagnostic()?.success(), "{}", log(&folder));
        }

        let any = (Ipv4Addr::LOCALHOST, 0).into();
        let [listen, admin] = free_addresses([any, admin.unwrap_or(any)])?;
        // The clients stand behind a load balancer, which names each in X-Forwarded-For.
        let line = format!(
            "run --upstream {upstream} --listen {listen} --admin {admin} --policy policy.yaml \
            --trust key.pub.pem --state-dir state --trusted-proxies 127.0.0.0/8"
        );
        let child = spawn(folder.path(), &line).into_diagnostic()?;
        let mut gate = Self {
            listen,
            admin,
            child,
            folder,
        };
        while TcpStream::connect(listen).await.is_err() {
            gate.check_alive()?;
            tokio::time::sleep(POLL).await;
        }
        Ok(gate)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait().into_diagnostic()? {
            bail!("the demo's gate ended ({status}):\n{}", log(&self.folder));
        }
        Ok(())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `tidegate` with `arguments` in place of this process, so that it ends even if the demo is killed.
pub fn become_child(arguments: &[String]) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Err(Command::new(current_exe()?).args(arguments).exec())
}

fn spawn(folder: &Path, line: &str) -> io::Result<Child> {
    Command::new(current_exe()?)
        .args(["demo", "--"])
        .args(line.split_whitespace())
        .current_dir(folder)
        // `TIDEGATE_*` would lead it to the files, the store and the webhooks of a real gate.
        .env_clear()
        // Ctrl-C is for the demo, which then ends the gate.
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(folder.join(LOG))?)
        .spawn()
}

fn log(folder: &TempDir) -> String {
    fs::read_to_string(folder.path().join(LOG)).unwrap_or_default()
}

/// Holds all of them at once, so that the system cannot choose one port twice.
fn free_addresses<const N: usize>(mut addresses: [SocketAddr; N]) -> Result<[SocketAddr; N]> {
    let mut held = Vec::new();
    for address in &mut addresses {
        let listener = TcpListener::bind(*address).into_diagnostic();
        let listener = listener.wrap_err_with(|| format!("cannot listen on {address}"))?;
        *address = listener.local_addr().into_diagnostic()?;
        held.push(listener);
    }
    Ok(addresses)
}
