//! What to do when every seat is taken and nothing is answered.
//!
//! The requests may just be slow ones, such as long polls, or the backend may hang. Only more
//! requests can tell, so *scouts* are let in beyond the limit until something is answered: many if
//! all was well before, and few if the backend was overloaded.

use super::Stamp;
use crate::time::Moment;

/// A silence begins after this many service times without an answer, and at least these seconds.
const SERVICE_TIMES: f64 = 3.0;
const SHORTEST: f64 = 0.08;

/// Scouts a second while all was well, and the most of them.
const BOLD: f64 = 640.0;
const MOST: f64 = 256.0;

/// Scouts a second otherwise.
const WARY: f64 = 2.0;

/// After these seconds, a silence under overload is an outage.
const OUTAGE: f64 = 0.5;

#[derive(Debug, Default)]
pub(super) struct Silence {
    since: Moment,
    scouts: f64,
    /// The last request sent before or during an outage.
    spoiled_until: u64,
}

impl Silence {
    pub fn scouts(&self) -> f64 {
        self.scouts
    }

    pub fn end(&mut self, now: Moment) {
        (self.since, self.scouts) = (now, 0.0);
    }

    /// Its latency is the outage's, and says nothing of the backend that has come back.
    pub fn spoiled(&self, stamp: Stamp) -> bool {
        stamp.serial <= self.spoiled_until
    }

    /// Called while the gate is full. `latency` is unknown until the first answer, and `sent` is the
    /// serial number of the last request.
    pub fn tick(&mut self, now: Moment, latency: Option<f64>, calm: bool, limit: f64, sent: u64) {
        let usual = (SERVICE_TIMES * latency.unwrap_or(0.0)).max(SHORTEST);
        let seconds = ((now - self.since).as_secs_f64() - usual).max(0.0);
        self.scouts = match latency {
            None => (BOLD * seconds).min(MOST),
            // One of many replicas often sees a short gap as a flood begins, so start gently.
            Some(_) if calm => (BOLD * seconds * seconds).min(MOST),
            Some(_) => (WARY * seconds).min(limit),
        };
        if !calm && seconds > OUTAGE {
            self.spoiled_until = sent;
        }
    }
}
