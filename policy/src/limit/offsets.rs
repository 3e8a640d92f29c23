//! Puts the latencies of different routes and flows on one scale.
//!
//! Each route has an offset from the first route seen, in logarithms, learned against the samples
//! just before its own. So a new route is of use at once, however loaded the backend is. A busy flow
//! has an offset too, if its requests are quite unlike the others'. Without that, a lower limit
//! would seem to cure latency merely because fairness then serves less of a costly tenant.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::Sample;
use crate::average::Average;
use crate::gate::RouteKey;

/// Added to every latency, in seconds. Delays well below it are scheduling noise.
const SLACK: f64 = 0.004;

/// Flows whose offsets are tracked at once.
const FLOWS: usize = 256;

/// A flow's offset is used once it is clearly more than a factor of two.
const UNLIKE: f64 = 0.7;

/// An offset of this many samples stands still during a probe.
const ESTABLISHED: f64 = 16.0;

#[derive(Clone, Copy, Debug, Default)]
struct Flow {
    id: u64,
    /// Rises with the flow's samples and falls with those of others that want its place.
    votes: u8,
    offset: Average,
}

#[derive(Debug, Default)]
pub(super) struct Offsets {
    reference: Option<RouteKey>,
    routes: HashMap<RouteKey, Average, FixedState>,
    flows: Vec<Flow>,
    latest: Average,
}

impl Offsets {
    /// The logarithm of the latency less its offsets, unless the route is too new to tell.
    pub fn normalise(&mut self, sample: &Sample, noise: f64, probing: bool) -> Option<f64> {
        let latency = (sample.latency.as_secs_f64() + SLACK).ln();
        let difference = latency - self.latest.get().unwrap_or(latency);
        let learns = |offset: &Average| !probing || offset.count() < ESTABLISHED;

        self.flows.resize(FLOWS, Flow::default());
        let flow = &mut self.flows[sample.flow.0 as usize % FLOWS];
        if flow.id != sample.flow.0 && flow.votes == 0 {
            *flow = Flow {
                id: sample.flow.0,
                ..Flow::default()
            };
        }
        let (own, count) = (flow.id == sample.flow.0, flow.offset.count());
        let clear = |offset: &f64| {
            own && count >= 4.0 && offset.abs() > UNLIKE + 2.5 * (noise / count).sqrt()
        };
        let flow_offset = flow.offset.get().filter(clear).unwrap_or(0.0);

        let mut route_offset = 0.0;
        if *self.reference.get_or_insert(sample.route) != sample.route {
            let route = self.routes.entry(sample.route).or_default();
            let known = route.get().filter(|_| route.count() >= 2.0);
            if learns(route) {
                route.add(difference - flow_offset, 256.0);
            }
            route_offset = known?;
        }
        flow.votes = if own {
            (flow.votes + 1).min(8)
        } else {
            flow.votes - 1
        };
        if own && learns(&flow.offset) {
            flow.offset.add(difference - route_offset, 128.0);
        }
        let value = latency - route_offset - flow_offset;
        self.latest.add(value, 3.0);
        Some(value)
    }

    pub fn retain(&mut self, keep: impl Fn(RouteKey) -> bool) {
        self.routes.retain(|route, _| keep(*route));
    }
}
