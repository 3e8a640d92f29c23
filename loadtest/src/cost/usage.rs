//! What a process has used, over all of its threads.

use std::fs;

use anyhow::{Context, Result};

use crate::launch::Process;

pub struct Usage {
    /// On a processor, in user space and in the kernel.
    pub seconds: f64,
    pub resident_bytes: f64,
    pub peak_bytes: f64,
}

impl Usage {
    pub fn of(process: &Process) -> Result<Self> {
        let folder = format!("/proc/{}", process.id());
        let mut nanos = 0.0;
        for thread in fs::read_dir(format!("{folder}/task"))? {
            // A thread may end between the listing and the read.
            if let Ok(counts) = fs::read_to_string(thread?.path().join("schedstat")) {
                nanos += first_number(&counts)?;
            }
        }
        let status = fs::read_to_string(format!("{folder}/status"))?;
        let bytes = |name| {
            let rest = status.split_once(name).map_or("", |(_, rest)| rest);
            first_number(rest).map(|kibibytes| kibibytes * 1024.0)
        };
        Ok(Self {
            seconds: nanos / 1e9,
            resident_bytes: bytes("VmRSS:")?,
            peak_bytes: bytes("VmHWM:")?,
        })
    }
}

fn first_number(text: &str) -> Result<f64> {
    let number = text
        .split_whitespace()
        .next()
        .and_then(|word| word.parse().ok());
    number.context("cannot read a process's usage")
}
