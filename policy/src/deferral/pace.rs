//! How fast one route's stored requests are offered to the gate.
//!
//! The gate decides whether there is room. This keeps a backlog from arriving all at once when
//! there is: a window of concurrent deliveries opens by one with each success, from one, and
//! halves with each setback.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{ScopeId, Verdict};
use crate::document::Deferral;
use crate::time::Moment;

/// How long a route rests after a setback, so that many scopes do not take turns at a backend
/// that is full or failing.
const REST: Duration = Duration::from_millis(50);
/// Timers ring late. This much of the delay is made up for, or a high `rate` would not be reached.
const RATE_SLACK: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The scopes whose first request is for this route, by when it may go.
    pub turns: BTreeSet<(Moment, ScopeId)>,
    out: u32,
    /// Beyond the one delivery that is always allowed.
    widened: u32,
    rests_until: Moment,
    rate_allows: Moment,
}

impl Pace {
    /// The next scope and its time, unless the window is full.
    pub fn next(&self, limits: &Deferral) -> Option<(Moment, ScopeId)> {
        let &(at, scope) = self.turns.first()?;
        let has_room = self.out <= self.widened && self.out < limits.concurrency;
        has_room.then_some((at.max(self.rests_until).max(self.rate_allows), scope))
    }

    pub fn begin(&mut self, now: Moment, limits: &Deferral) {
        self.out += 1;
        if let Some(rate) = limits.rate {
            let is_keeping_up = now - self.rate_allows <= RATE_SLACK;
            let from = if is_keeping_up { self.rate_allows } else { now };
            self.rate_allows = from + rate.interval();
        }
    }

    pub fn end(&mut self, now: Moment, verdict: Verdict, limits: &Deferral) {
        self.out -= 1;
        match verdict {
            Verdict::Delivered(_) => self.widened = (self.widened + 1).min(limits.concurrency - 1),
            Verdict::Dead(..) => {}
            Verdict::NoRoom | Verdict::Failed { .. } => {
                self.widened /= 2;
                self.rests_until = now + REST;
            }
        }
    }

    /// Whether it can be forgotten, so that the next backlog starts slowly again.
    pub fn is_over(&self, now: Moment) -> bool {
        self.turns.is_empty() && self.out == 0 && now >= self.rate_allows
    }
}
