//! What the clients ask for, against what the backend has shown that it can deliver.

use super::{Outcome, Sample};
use crate::average::Average;
use crate::spread::Spread;
use crate::time::Moment;

/// Clients desert when this share of recent answers came too late for them, in more than one flow.
const DESERTING: f64 = 0.25;

#[derive(Debug, Default)]
pub(super) struct Demand {
    counted_since: Moment,
    arrivals: f64,
    successes: f64,
    /// Both in requests a second. The capacity is the highest rate delivered, slowly forgotten.
    rate: f64,
    capacity: f64,
    deserted: Average,
    deserting_flows: Spread,
}

impl Demand {
    pub fn arrived(&mut self) {
        self.arrivals += 1.0;
    }

    pub fn answered(&mut self, sample: &Sample) {
        self.successes += f64::from(sample.outcome == Outcome::Success);
        self.deserted.add(sample.deserted.into(), 16.0);
        if sample.deserted {
            self.deserting_flows.insert(sample.flow);
        } else if self.deserted.get() < Some(DESERTING / 5.0) {
            self.deserting_flows = Spread::default();
        }
    }

    /// `latency` is the usual one, in seconds.
    pub fn tick(&mut self, now: Moment, latency: f64) {
        let span = (now - self.counted_since).as_secs_f64();
        if span > 0.2 && self.arrivals >= 128.0 || span > (8.0 * latency).max(2.0) {
            let kept = (-span / (40.0 * latency).max(10.0)).exp();
            self.capacity = (kept * self.capacity).max(self.successes / span);
            self.rate = self.arrivals / span;
            (self.arrivals, self.successes, self.counted_since) = (0.0, 0.0, now);
        }
    }

    /// Then a queue at the gate is a passing one.
    pub fn is_within_capacity(&self) -> bool {
        self.rate < self.capacity
    }

    /// The answers of a tenth of a second. Fewer can all be caught in one pause of the machine.
    pub fn steady_count(&self) -> f64 {
        (self.capacity / 10.0).max(16.0)
    }

    pub fn is_deserting(&self) -> bool {
        self.deserted.count() >= 8.0
            && self.deserted.get() > Some(DESERTING)
            && self.deserting_flows.count() >= 2
    }

    pub fn forget_deserters(&mut self) {
        self.deserted = Average::default();
    }
}
