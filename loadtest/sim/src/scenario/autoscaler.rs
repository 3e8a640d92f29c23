//! The `autoscaler` section.

use std::time::Duration;

use serde::Deserialize;

/// The simulated cluster has room for no more, whatever the policy allows.
pub const MAX_REPLICAS: usize = 200;

/// Sizes the fleet by the policy's `autoscaling`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AutoscalerSpec {
    /// From asking for a replica to its being ready.
    #[serde(with = "humantime_serde")]
    pub startup: Duration,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    pub outage: Option<Outage>,
}

/// The autoscaler is away, and comes back knowing nothing.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    #[serde(default, with = "humantime_serde")]
    pub from: Duration,
    #[serde(default, with = "humantime_serde")]
    pub until: Option<Duration>,
}

impl Default for AutoscalerSpec {
    fn default() -> Self {
        Self {
            startup: Duration::from_secs(30),
            interval: Duration::from_secs(10),
            outage: None,
        }
    }
}

impl AutoscalerSpec {
    pub fn is_out_at(&self, now: Duration) -> bool {
        self.outage.is_some_and(|Outage { from, until }| {
            from <= now && until.is_none_or(|until| now < until)
        })
    }
}
