//! One module for each subcommand.

pub mod cpu;
pub mod drive;
pub mod origin;
pub mod run;
pub mod waits;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tidegate_policy::document::Policy;
use tidegate_sim::built_in;
use tidegate_sim::scenario::{MAX_FILE_BYTES, Scenario};

/// A built-in scenario's name, or else a file.
fn read_scenario(path: &Path) -> Result<Scenario> {
    let read = || {
        let mut text = String::new();
        match path.to_str().and_then(built_in::text) {
            Some(built_in) => text.push_str(built_in),
            None => drop(
                File::open(path)?
                    .take(MAX_FILE_BYTES as u64 + 1)
                    .read_to_string(&mut text)?,
            ),
        }
        let scenario = Scenario::parse(&text)?;
        ensure!(
            !scenario.needs_simulator(),
            "only `tidegate simulate` has `autoscaler`, `aside` and `upload`"
        );
        Policy::parse(scenario.policy_text()).context("its policy is not valid")?;
        anyhow::Ok(scenario)
    };
    read().with_context(|| format!("cannot use the scenario {}", path.display()))
}
