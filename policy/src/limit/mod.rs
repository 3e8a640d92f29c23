//! The adaptive limit: how many requests may await the backend's answer at once.
//!
//! A request sent with `n` in flight and answered `s` times slower than its route's baseline shows
//! that the backend works on about `n / s` at once: its *width*. The limit is a multiple of that.

mod baseline;
mod probe;

use std::time::Duration;

use self::baseline::Baseline;
use self::probe::{Probe, Step};
use crate::gate::RouteKey;
use crate::scope::FlowId;
use crate::time::Moment;

/// How the backend dealt with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// A 5xx, a reset or a refused connection.
    Failure,
    /// The backend's own 503.
    Busy,
    Timeout,
}

#[derive(Clone, Copy, Debug)]
#[allow(dead_code)]
pub(crate) struct Sample {
    pub route: RouteKey,
    pub flow: FlowId,
    pub outcome: Outcome,
    pub sent: Moment,
    pub latency: Duration,
    /// The requests that awaited an answer when this one was sent, itself included.
    pub level: u32,
    /// Its client had left before the answer.
    pub abandoned: bool,
}

const FLOOR: f64 = 32.0;
const HEADROOM: f64 = 4.0;
const MARGIN: f64 = 1.25;
const SPARE: f64 = 1.5;
const CONGESTED: f64 = 0.8;
const CALM: f64 = 0.2;

#[derive(Debug)]
enum Phase {
    Open,
    Probing(Probe),
    Holding { settled: f64, since: Moment },
}

#[derive(Debug)]
pub(crate) struct Limiter {
    phase: Phase,
    limit: f64,
    baseline: Baseline,
    excess: f64,
    level: f64,
    latency: f64,
    answered: Moment,
    last_full: Moment,
    scouts: f64,
    enforced: bool,
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            phase: Phase::Open,
            limit: FLOOR,
            baseline: Baseline::default(),
            excess: 0.0,
            level: 0.0,
            latency: 0.0,
            answered: Moment::default(),
            last_full: Moment::default(),
            scouts: 0.0,
            enforced: true,
        }
    }
}

impl Limiter {
    pub fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    /// The seats that are open now, which is fewer than the limit during a probe.
    pub fn open(&self) -> u32 {
        let limit = match &self.phase {
            Phase::Probing(probe) => probe.limit(),
            _ => self.limit,
        };
        (limit + self.scouts).round() as u32
    }

    /// Whether the backend may well have more room than the limit allows.
    pub fn is_in_doubt(&self) -> bool {
        match &self.phase {
            Phase::Open => true,
            Phase::Probing(probe) => probe.is_first_round(),
            Phase::Holding { .. } => false,
        }
    }

    pub fn set_enforced(&mut self, enforced: bool) {
        self.enforced = enforced;
    }

    pub fn retain(&mut self, keep: impl Fn(RouteKey) -> bool) {
        self.baseline.retain(keep);
    }

    /// A request is sent to a backend that had none.
    pub fn wake(&mut self, now: Moment) {
        self.answered = now;
    }

    pub fn tick(&mut self, now: Moment, _unanswered: u32, full: bool) {
        let silence = (now - self.answered).as_secs_f64() - (3.0 * self.latency).max(0.1);
        if full && silence > 0.0 {
            self.scouts = match self.phase {
                Phase::Open => (silence * 640.0).min(256.0),
                _ => (silence * 4.0).min(self.limit),
            };
        }
    }

    pub fn learn(&mut self, now: Moment, sample: &Sample, full: bool) {
        if full {
            self.last_full = now;
        }
        self.answered = now;
        self.scouts = 0.0;
        if matches!(sample.outcome, Outcome::Failure | Outcome::Busy) {
            return;
        }
        let open = matches!(self.phase, Phase::Open);
        let x = self
            .baseline
            .excess(sample, self.excess, open && self.excess < CALM);
        let level = f64::from(sample.level);
        self.latency += (sample.latency.as_secs_f64() - self.latency) / 16.0;
        if let Phase::Probing(probe) = &mut self.phase {
            if let Step::Done { excess, width } = probe.learn(now, sample, x) {
                self.baseline.shift(excess);
                (self.excess, self.level) = (0.0, width.ln());
                self.limit = MARGIN * width + SPARE;
                self.phase = Phase::Holding {
                    settled: self.limit,
                    since: now,
                };
            }
            return;
        }
        let gain = 1.0 / if open { 16.0 } else { self.limit.max(32.0) };
        self.excess += gain * (x - self.excess).clamp(-1.5, 1.5);
        self.level += gain * (level.ln() - self.level);
        let width = (self.level - self.excess.max(0.0)).exp();
        match self.phase {
            Phase::Open => {
                self.limit = self.limit.max(HEADROOM * width);
                if full && self.excess > CONGESTED && self.enforced {
                    self.phase =
                        Phase::Probing(Probe::new(now, self.level.exp(), self.excess, true));
                }
            }
            Phase::Holding { settled, since } => {
                if full {
                    self.limit = MARGIN * width + SPARE;
                }
                let moved =
                    self.limit < 0.7 * settled || self.limit > 1.5 * settled && self.excess > CALM;
                let due = (now - since).as_secs_f64() > (200.0 * self.latency).max(10.0);
                if (now - self.last_full).as_secs_f64() > (4.0 * self.latency).max(1.0)
                    || !self.enforced
                {
                    self.limit = self.limit.max(FLOOR);
                    self.phase = Phase::Open;
                } else if full && (moved || due) {
                    self.phase =
                        Phase::Probing(Probe::new(now, self.level.exp(), self.excess, moved));
                }
            }
            Phase::Probing(_) => {}
        }
    }
}
