//! An operator's folder: a key, a policy, and the commands run beside them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use serde_json::Value;
use tempfile::TempDir;
use tidegate_tests::{Gate, Origin, Signed, tidegate};

pub struct Desk(TempDir);

pub fn policy(version: u64, body: &str) -> String {
    format!("service: shop\nversion: {version}\n{body}\n")
}

impl Desk {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With `key.pem`, `key.pub.pem` and a signed `policy.yaml`.
    pub async fn new(version: u64, body: &str) -> Self {
        Self(Signed::new(&policy(version, body)).await.0)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// In place.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// By a rename.
    pub fn replace(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write("incoming", content);
        fs::rename(self.path("incoming"), self.path(name)).unwrap();
    }

    /// `line` is split at spaces.
    pub async fn output(&self, line: &str) -> Output {
        tidegate(self.folder())
            .args(line.split(' '))
            .output()
            .await
            .unwrap()
    }

    /// The standard output of a command that must succeed.
    pub async fn ok(&self, line: &str) -> String {
        let output = self.output(line).await;
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The standard error of a command that must fail, and say `said`.
    pub async fn fails(&self, line: &str, said: &str) -> String {
        let output = self.output(line).await;
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && error.contains(said),
            "{line}: {}: {error}",
            output.status
        );
        error
    }

    pub async fn json(&self, line: &str) -> Value {
        let output = self.output(&format!("{line} --json")).await;
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"))
    }

    pub async fn signed_by(&self, key: &str, text: &str) -> String {
        self.write("draft.yaml", text);
        self.ok(&format!("policy sign draft.yaml --key {key}"))
            .await;
        self.read("draft.yaml")
    }

    pub async fn signed(&self, version: u64, body: &str) -> String {
        self.signed_by("key.pem", &policy(version, body)).await
    }

    pub async fn publish(&self, version: u64, body: &str) {
        self.replace("policy.yaml", self.signed(version, body).await);
    }

    /// The error is the log of a gate that exited.
    pub async fn run_with(&self, origin: &Origin, flags: &str) -> Result<Gate, String> {
        let flags: Vec<_> = ["--upstream", &origin.address]
            .into_iter()
            .chain(flags.split_whitespace())
            .collect();
        Gate::run_in(self.folder(), &flags).await
    }

    pub async fn run(&self, origin: &Origin) -> Gate {
        self.run_with(origin, FLAGS)
            .await
            .unwrap_or_else(|log| panic!("{log}"))
    }

    pub async fn will_not_run(&self, origin: &Origin, flags: &str, said: &str) {
        let log = self
            .run_with(origin, flags)
            .await
            .err()
            .unwrap_or_else(|| panic!("it ran with {flags}"));
        assert!(log.contains(said), "{flags}: {log}");
    }

    /// The whole lines of an audit log.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let log = self.read(name);
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

pub const FLAGS: &str = "--policy policy.yaml --trust key.pub.pem --state-dir state";
pub const VERSION: &str = "/policy/version";
pub const REASON: &str = "/policy/refused/reason";

/// The class that the backend is told.
pub async fn class_of(gate: &Gate, line: &str, headers: &[(&str, &str)]) -> String {
    let seen = gate.send(line, headers).await.json();
    seen["headers"]["tidegate-class"]
        .as_str()
        .unwrap()
        .to_owned()
}
