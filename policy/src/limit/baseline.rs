//! Each route's latency when nothing queues at the backend.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::Sample;
use crate::gate::RouteKey;

/// Added to every latency, in seconds. Delays well below it are scheduling noise.
const SLACK: f64 = 0.004;

#[derive(Debug, Default)]
struct Route {
    log_latency: f64,
    samples: f64,
}

#[derive(Debug, Default)]
pub(super) struct Baseline {
    routes: HashMap<RouteKey, Route, FixedState>,
    shift: f64,
}

impl Baseline {
    /// The logarithm of the sample's latency over its route's baseline.
    pub fn excess(&mut self, sample: &Sample, current: f64, calm: bool) -> f64 {
        let y = (sample.latency.as_secs_f64() + SLACK).ln() - self.shift;
        let route = self.routes.entry(sample.route).or_default();
        if route.samples < if calm { 256.0 } else { 16.0 } {
            route.samples += 1.0;
            let queueing = if calm { 0.0 } else { current };
            route.log_latency += (y - queueing - route.log_latency) / route.samples;
        }
        y - route.log_latency
    }

    pub fn shift(&mut self, excess: f64) {
        self.shift += excess;
    }

    pub fn retain(&mut self, keep: impl Fn(RouteKey) -> bool) {
        self.routes.retain(|route, _| keep(*route));
    }
}
