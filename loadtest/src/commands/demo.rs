//! `demo`: one flood, without the gate and then with it.

use std::time::Duration;

use anyhow::Result;
use tidegate_sim::scenario::Scenario;

use crate::launch::{Programs, Proxy};
use crate::report::{self, percent};
use crate::trial::{Trial, label};

pub fn run(programs: &Programs) -> Result<()> {
    let scenario = &Scenario::parse(include_str!("../../scenarios/demo.yaml"))?;
    println!("{}", scenario.about.trim_end());
    let mut summary = Vec::new();
    for (proxy, heading) in [
        (None, "Without the gate"),
        (
            Some(Proxy::Tidegate),
            "With the gate, on a signed policy that names no capacity",
        ),
    ] {
        println!("\n== {heading} ==\n");
        let trial = Trial {
            scenario,
            seed: 1,
            programs,
            proxy,
            server: None,
            peer_scale: 1.0,
            progress_every: Duration::from_secs(2),
        };
        let outcome = trial.run()?;
        println!("\n{}", report::by_tenant(scenario, &outcome.log)?);
        let settled = &outcome.report.settled;
        summary.push(vec![
            label(proxy).into(),
            percent(settled.goodput),
            percent(settled.critical.success()),
            percent(settled.small.success()),
            outcome.peak.unwrap_or_default().to_string(),
        ]);
    }
    let header = [
        "",
        "capacity put to use",
        "critical served",
        "small tenants served",
        "most held by the backend",
    ];
    println!(
        "\n== Side by side ==\n\n{}",
        report::markdown(&header, 1, summary)
    );
    Ok(())
}
