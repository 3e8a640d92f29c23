//! The audit log: one JSON line for each high-level event, and nothing about any request.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Serialize;
use tidegate_policy::document::diff::Change;
use tidegate_policy::signing::Identity;

use super::status::{Refused, Source};
use crate::admin::incident;
use crate::logging;

/// The log in the state folder moves aside at this size, replacing the one before it.
const ROTATE_BYTES: u64 = 8 << 20;

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    PolicyAccepted {
        #[serde(flatten)]
        identity: Identity,
        signer: String,
        source: Source,
    },
    PolicyRefused(Refused),
    ReserveChanged(Change),
    QuotaChanged(Change),
    KeysChanged {
        keys: Vec<String>,
    },
    OverrideUsed {
        r#override: Override,
    },
    BrownoutEntered {
        upstream: String,
        level: u8,
    },
    BrownoutChanged {
        upstream: String,
        level: u8,
    },
    BrownoutLeft {
        upstream: String,
    },
    #[serde(untagged)]
    Incident(incident::Change),
}

/// A way in which the gate is not simply enforcing its policy file.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Override {
    ObserveMode,
    RecordedPolicy,
    ForcedBrownout,
    Failover,
}

pub enum AuditLog {
    Off,
    /// The operator named the file, and rotates it.
    Named(PathBuf),
    InStateFolder(PathBuf),
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    #[serde(flatten)]
    event: &'a Event,
}

impl AuditLog {
    /// A failure is reported but stops nothing: a full log must not block a fix to the policy.
    pub fn write(&self, event: &Event) {
        if let Err(error) = self.append(event) {
            metrics::counter!(super::status::AUDIT_FAILURES).increment(1);
            tracing::error!(%error, ?event, "cannot write to the audit log");
        }
    }

    /// Opened anew for each event, so that it can be rotated without a signal.
    pub fn open(&self) -> io::Result<Option<File>> {
        let path = match self {
            Self::Off => return Ok(None),
            Self::Named(path) => path,
            Self::InStateFolder(path) => {
                if fs::metadata(path).is_ok_and(|file| file.len() >= ROTATE_BYTES) {
                    fs::rename(path, path.with_extension("1.jsonl"))?;
                }
                path
            }
        };
        File::options()
            .create(true)
            .append(true)
            .mode(0o640)
            .open(path)
            .map(Some)
    }

    fn append(&self, event: &Event) -> io::Result<()> {
        let Some(mut file) = self.open()? else {
            return Ok(());
        };
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line = serde_json::to_string(&Line { time, event })? + "\n";
        logging::append_whole(&mut file, line.as_bytes())?;
        if file.metadata()?.is_file() {
            file.sync_data()
        } else {
            Ok(())
        }
    }
}
