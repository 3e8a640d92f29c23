//! One class's waiters: named scopes in one lane, anonymous clients in another.
//!
//! Anyone can bring thousands of networks, and flow for flow they would leave a tenant nothing. So
//! the lanes share seat-time by the weight of their active flows, as if they were one, except that
//! the anonymous lane never weighs more than [`CROWD_WEIGHT`].

use super::fair::Lane;
use crate::time::Moment;

const CROWD_WEIGHT: f64 = 8.0;

#[derive(Debug, Default)]
pub(super) struct Line {
    named: Lane,
    anonymous: Lane,
    /// Weighted seat-time that the named lane has had beyond the other, since both began to wait.
    lead: f64,
    metered_until: Moment,
    /// Seat-time that higher classes owe this one, in seconds.
    pub credit: f64,
}

impl Line {
    pub fn len(&self) -> usize {
        self.named.len() + self.anonymous.len()
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.anonymous.is_empty()
    }

    pub fn tracked_flows(&self) -> usize {
        self.named.tracked_flows() + self.anonymous.tracked_flows()
    }

    pub fn active_weight(&self) -> f64 {
        self.named.active_weight() + self.anonymous.active_weight()
    }

    pub fn lane(&self, anonymous: bool) -> &Lane {
        if anonymous {
            &self.anonymous
        } else {
            &self.named
        }
    }

    /// Meters both lanes up to `now`, since the caller is about to change one.
    pub fn lane_mut(&mut self, now: Moment, anonymous: bool) -> &mut Lane {
        if self.named.is_empty() || self.anonymous.is_empty() {
            self.lead = 0.0;
        } else {
            self.lead += self.imbalance() * (now - self.metered_until).as_secs_f64();
        }
        self.metered_until = now;
        if anonymous {
            &mut self.anonymous
        } else {
            &mut self.named
        }
    }

    /// The waiter whose turn it is. `seat_time` is how long a seat is usually held, in seconds.
    pub fn next(&self, seat_time: f64) -> Option<usize> {
        match (self.named.next(), self.anonymous.next()) {
            (Some(_), Some(slot)) if self.lead + self.imbalance() * seat_time > 0.0 => Some(slot),
            (named, anonymous) => named.or(anonymous),
        }
    }

    /// Whether the anonymous lane has the more waiters for its weight.
    pub fn anonymous_is_longer(&self) -> bool {
        let (named, anonymous) = self.weights();
        self.anonymous.len() as f64 / anonymous > self.named.len() as f64 / named
    }

    pub fn tick(&mut self, now: Moment) {
        self.named.tick(now);
        self.anonymous.tick(now);
    }

    fn imbalance(&self) -> f64 {
        let (named, anonymous) = self.weights();
        f64::from(self.named.held()) / named - f64::from(self.anonymous.held()) / anonymous
    }

    fn weights(&self) -> (f64, f64) {
        (
            self.named.active_weight().max(1.0),
            self.anonymous.active_weight().clamp(1.0, CROWD_WEIGHT),
        )
    }
}
