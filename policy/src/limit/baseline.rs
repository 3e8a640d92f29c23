//! How much slower than usual a request was, whatever its route and flow.
//!
//! All figures are logarithms of latency. Each route has an offset from the first route seen, and
//! so has a busy flow whose requests are unlike the others'. Without the latter, a lower limit
//! would seem to cure latency merely because fairness then serves less of a costly tenant. What is
//! left after the offsets is compared with one baseline: its value when nothing queues.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::Sample;
use crate::average::Average;
use crate::gate::RouteKey;

/// Added to every latency, in seconds. Delays well below it are scheduling noise.
const SLACK: f64 = 0.004;

/// Flows whose offsets are tracked at once.
const FLOWS: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
struct Flow {
    id: u64,
    /// Rises with the flow's samples and falls with those of others that want its place.
    votes: u8,
    offset: Average,
}

#[derive(Debug, Default)]
pub(super) struct Baseline {
    reference: Option<RouteKey>,
    routes: HashMap<RouteKey, Average, FixedState>,
    flows: Vec<Flow>,
    level: Average,
    unqueued: Average,
    shift: f64,
    recent: Average,
    previous: f64,
    latest: Average,
    calm_noise: Average,
    noise: Average,
}

impl Baseline {
    /// The sample's excess over the baseline, unless its route is too new to tell.
    pub fn excess(&mut self, sample: &Sample, learn: bool, probing: bool) -> Option<f64> {
        let latency = (sample.latency.as_secs_f64() + SLACK).ln();
        let (recent, noise) = (self.latest.get().unwrap_or(latency), self.noise());

        self.flows.resize(FLOWS, Flow::default());
        let flow = &mut self.flows[(sample.flow.0 >> 8) as usize % FLOWS];
        if flow.id != sample.flow.0 && flow.votes == 0 {
            *flow = Flow {
                id: sample.flow.0,
                ..Flow::default()
            };
        }
        let own = flow.id == sample.flow.0;
        let count = flow.offset.count();
        let clear = |offset: &f64| {
            own && count >= 4.0 && offset.abs() > 0.7_f64 + 2.5 * (noise / count).sqrt()
        };
        let flow_offset = flow.offset.get().filter(clear).unwrap_or(0.0);

        let mut route_offset = 0.0;
        if *self.reference.get_or_insert(sample.route) != sample.route {
            let route = self.routes.entry(sample.route).or_default();
            let known = route.get().filter(|_| route.count() >= 2.0);
            if !probing || route.count() < 16.0 {
                route.add(latency - flow_offset - recent, 256.0);
            }
            route_offset = known?;
        }
        if own {
            flow.votes = (flow.votes + 1).min(8);
            if !probing || count < 16.0 {
                flow.offset.add(latency - route_offset - recent, 128.0);
            }
        } else {
            flow.votes -= 1;
        }

        let value = latency - route_offset - flow_offset;
        if self.recent.count() > 0.0 {
            self.noise.add((value - self.previous).powi(2) / 2.0, 128.0);
        }
        self.previous = value;
        let level = f64::from(sample.level);
        let usual = level <= 1.5 * self.level.get().unwrap_or(level) + 1.5;
        self.level.add(level, 256.0);
        if self.unqueued.count() < 4.0
            || sample.serial <= 8 && self.unqueued.count() < 8.0 && self.recent_excess() < 0.8
            || learn && usual && self.unqueued.count() < 256.0 && self.recent_excess() < 0.4_f64
        {
            if self.unqueued.count() > 0.0 {
                self.calm_noise.add(
                    (value - self.value()).powi(2) / (1.0 + 1.0 / self.unqueued.count()),
                    256.0,
                );
            }
            self.unqueued.add(value - self.shift, 256.0);
        }
        self.recent.add(value, 10.0);
        self.latest.add(value, 3.0_f64);
        Some(value - self.value())
    }

    /// The excess of the last ten or so samples.
    pub fn recent_excess(&self) -> f64 {
        self.recent
            .get()
            .map_or(0.0, |recent| recent - self.value())
    }

    pub fn calm_noise(&self) -> f64 {
        self.calm_noise.get().unwrap_or(0.0)
    }
    pub fn learn_noise(&mut self, noise: f64) {
        self.calm_noise = Average::default();
        self.calm_noise.add(noise, 256.0)
    }
    pub fn trusted(&self) -> bool {
        self.unqueued.count() >= 64.0
    }
    pub fn error(&self) -> f64 {
        (self.noise() / self.unqueued.count().max(1.0)).sqrt()
    }

    /// The variance of one sample's excess.
    pub fn noise(&self) -> f64 {
        let count = self.noise.count();
        (self.noise.get().unwrap_or(0.0) * count + 0.25 * 4.0) / (count + 4.0)
    }

    pub fn shift(&mut self, excess: f64) {
        self.shift += excess;
    }

    pub fn retain(&mut self, keep: impl Fn(RouteKey) -> bool) {
        self.routes.retain(|route, _| keep(*route));
    }

    fn value(&self) -> f64 {
        self.unqueued.get().unwrap_or(0.0) + self.shift
    }
}
