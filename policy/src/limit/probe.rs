//! Tells queueing from slowness by lowering the limit: only queueing goes away.

use super::Sample;
use crate::time::Moment;

const FLAT: f64 = 0.35;

#[derive(Debug)]
pub(super) struct Probe {
    began: Moment,
    limit: f64,
    above: (f64, f64),
    first: bool,
    may_raise: bool,
    seen: f64,
    count: f64,
    sum: f64,
}

pub(super) enum Step {
    Continue,
    Done { excess: f64, width: f64 },
}

impl Probe {
    pub fn new(now: Moment, level: f64, excess: f64, may_raise: bool) -> Self {
        Self {
            began: now,
            limit: (level / 2.0).round().max(1.0),
            above: (level, excess),
            first: true,
            may_raise,
            seen: 0.0,
            count: 0.0,
            sum: 0.0,
        }
    }

    pub fn limit(&self) -> f64 {
        self.limit
    }

    pub fn is_first_round(&self) -> bool {
        self.first && self.may_raise
    }

    pub fn learn(&mut self, now: Moment, sample: &Sample, x: f64) -> Step {
        if sample.sent < self.began {
            return Step::Continue;
        }
        self.seen += 1.0;
        if self.seen <= self.limit {
            return Step::Continue;
        }
        self.count += 1.0;
        self.sum += x;
        if self.count < self.limit.max(24.0) {
            return Step::Continue;
        }
        let mean = self.sum / self.count;
        let (level, excess) = self.above;
        if excess - mean > FLAT && self.limit > 1.0 {
            *self = Self {
                first: false,
                ..Self::new(now, self.limit, mean, self.may_raise)
            };
            return Step::Continue;
        }
        Step::Done {
            excess: if self.may_raise {
                mean
            } else {
                (mean / 2.0).min(0.1)
            },
            width: level * (mean - excess).min(0.0).exp(),
        }
    }
}
