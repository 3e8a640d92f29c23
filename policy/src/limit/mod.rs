//! The adaptive limit: how many requests may await the backend's answer at once.
//!
//! A request sent with `n` in flight and answered `s` times slower than its route's baseline shows
//! that the backend works on about `n / s` at once: its *width*. The limit is a multiple of that.

mod baseline;
mod probe;
mod pushback;
mod tally;

use std::time::Duration;

use self::baseline::Baseline;
use self::probe::{Finding, Probe};
use self::pushback::Pushback;
use crate::gate::RouteKey;
use crate::scope::FlowId;
use crate::spread::Spread;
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
pub(crate) struct Sample {
    pub route: RouteKey,
    pub flow: FlowId,
    pub outcome: Outcome,
    pub sent: Moment,
    pub serial: u64,
    pub latency: Duration,
    /// The requests that awaited an answer when this one was sent, itself included.
    pub level: u32,
    /// Its client had left before the answer.
    pub abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Congested,
    Starved,
    Grown,
    Due,
    Deserted,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant)]
enum Phase {
    Open,
    Probing(Probe, Cause),
    Holding { settled: f64, since: Moment },
}

#[derive(Debug)]
pub(crate) struct Limiter {
    phase: Phase,
    limit: f64,
    claim: f64,
    serial: u64,
    ignore: u64,
    square: f64,
    raised: f64,
    baseline: Baseline,
    pushback: Pushback,
    excess: f64,
    level: f64,
    samples: f64,
    latency: f64,
    answered: Moment,
    stalled: Moment,
    last_full: Moment,
    scouts: f64,
    checks: i32,
    unproven: f64,
    arrivals: f64,
    answers: f64,
    counted: Moment,
    rate: f64,
    capacity: f64,
    abandoned: f64,
    abandoning: Spread,
    enforced: bool,
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            phase: Phase::Open,
            limit: 8.0_f64,
            claim: 0.0,
            serial: 0,
            ignore: 0,
            square: 0.0,
            raised: 0.0,
            baseline: Baseline::default(),
            pushback: Pushback::default(),
            excess: 0.0,
            level: 0.0,
            samples: 0.0,
            latency: 0.0,
            answered: Moment::default(),
            stalled: Moment::default(),
            last_full: Moment::default(),
            scouts: 0.0,
            checks: 0,
            unproven: 0.0,
            arrivals: 0.0,
            answers: 0.0,
            counted: Moment::default(),
            rate: 0.0,
            capacity: 0.0,
            abandoned: 0.0,
            abandoning: Spread::default(),
            enforced: true,
        }
    }
}

fn limit_for(width: f64) -> f64 {
    1.25_f64 * width + 1.5_f64
}
fn width_for(limit: f64) -> f64 {
    ((limit - 1.5_f64) / 1.25_f64).max(0.25)
}

impl Limiter {
    pub fn limit(&self) -> u32 {
        self.limit.min(self.pushback.ceiling()).round() as u32
    }

    /// The seats that are open now, which is fewer than the limit during a probe.
    pub fn open(&self) -> u32 {
        let limit = match &self.phase {
            Phase::Probing(probe, _) => probe.limit(),
            _ => self.limit,
        };
        (limit.min(self.pushback.ceiling()) + self.scouts).round() as u32
    }

    /// Whether the backend may well have more room than the limit allows.
    pub fn is_in_doubt(&self) -> bool {
        match &self.phase {
            Phase::Open => self.limit < self.pushback.ceiling(),
            Phase::Probing(probe, Cause::Congested) if !probe.queueing => true,
            _ => self.suffices(),
        }
    }

    fn suffices(&self) -> bool {
        self.rate < self.capacity
    }

    pub fn arrived(&mut self) {
        self.arrivals += 1.0;
    }

    pub fn set_enforced(&mut self, enforced: bool) {
        self.enforced = enforced;
    }

    pub fn retain(&mut self, keep: impl Fn(RouteKey) -> bool) {
        self.baseline.retain(keep);
    }

    pub fn sent(&mut self, now: Moment, level: u32) -> u64 {
        if level == 1 {
            self.answered = now;
        }
        self.serial += 1;
        if let Phase::Probing(probe, _) = &mut self.phase {
            probe.sent(
                now,
                self.serial,
                level,
                self.baseline.noise().max(self.baseline.calm_noise()),
                self.baseline.recent_excess(),
            );
        }
        self.serial
    }

    pub fn tick(&mut self, now: Moment, _unanswered: u32, full: bool) {
        self.pushback.tick(now);
        let span = (now - self.counted).as_secs_f64();
        if span > 0.2 && self.arrivals >= 128.0 || span > (8.0 * self.latency).max(2.0) {
            self.capacity = (self.capacity * (-span / (40.0 * self.latency).max(10.0)).exp())
                .max(self.answers / span);
            (self.rate, self.arrivals, self.answers, self.counted) =
                (self.arrivals / span, 0.0, 0.0, now);
        }
        if full {
            self.last_full = now;
        }
        let silence = (now - self.answered).as_secs_f64() - (3.0 * self.latency).max(0.08_f64);
        let open = matches!(self.phase, Phase::Open);
        if full && silence > 0.0 {
            if open && self.baseline.recent_excess() < 0.4 {
                self.scouts = (silence * 640.0).min(256.0);
            } else {
                self.scouts = (silence * 2.0).min(self.limit);
                if silence > 0.5 {
                    self.stalled = now;
                }
            }
        }
        let relaxed = (now - self.last_full).as_secs_f64() > (4.0 * self.latency).max(1.0);

        if !open && (relaxed || !self.enforced) {
            self.limit = self.limit.max(8.0_f64);
            self.phase = Phase::Open;
        }
    }

    pub fn learn(&mut self, now: Moment, sample: &Sample, full: bool, unanswered: u32) {
        if full {
            self.last_full = now;
        }
        self.answered = now;
        self.scouts = 0.0;
        self.pushback.learn(now, sample);
        if matches!(sample.outcome, Outcome::Failure | Outcome::Busy) || sample.sent < self.stalled
        {
            return;
        }
        self.answers += f64::from(sample.outcome == Outcome::Success);
        let open = matches!(self.phase, Phase::Open);
        let x = self.baseline.excess(
            sample,
            open && !full,
            matches!(self.phase, Phase::Probing(..)),
        );
        let noise = self.baseline.noise();
        let level = f64::from(sample.level).ln();
        self.samples += 1.0;
        self.latency += (sample.latency.as_secs_f64() - self.latency) / self.samples.min(16.0);
        self.square +=
            (sample.latency.as_secs_f64().powi(2) - self.square) / self.samples.min(16.0);
        self.abandoned += (f64::from(sample.abandoned) - self.abandoned) / 16.0;
        if sample.abandoned {
            self.abandoning.insert(sample.flow);
        } else if self.abandoned < 0.05 {
            self.abandoning = Spread::default();
        }
        let deserted = self.abandoned > 0.25 && self.abandoning.count() >= 2;
        if let Phase::Probing(probe, cause) = &mut self.phase {
            if deserted {
                *cause = Cause::Deserted;
            }
            let cause = *cause;
            match probe.learn(
                now,
                sample,
                x,
                noise.max(self.baseline.calm_noise()),
                3.0 * self.square / self.latency,
            ) {
                Some(Some(finding)) => self.settle(now, cause, finding),
                Some(None) => {
                    self.phase = Phase::Holding {
                        settled: self.limit,
                        since: now,
                    }
                }
                None => {}
            }
            return;
        }
        let Some(x) = x.filter(|_| sample.serial > self.ignore) else {
            return;
        };
        let memory = if open {
            (40.0_f64 * noise).max(6.0)
        } else {
            (160.0_f64 * noise).max(16.0).max(self.limit)
        };
        let memory = memory.min(self.samples);
        self.excess += (x - self.excess) / memory;
        self.level += (level - self.level) / memory;
        let low = if open { -0.5 } else { -0.25 };
        if self.excess < low {
            self.baseline.shift(self.excess - low);
            self.excess = low;
        }
        let width = (self.level - self.excess.max(0.0)).exp();
        let cause = match self.phase {
            Phase::Open if full && deserted => Some(Cause::Deserted),
            Phase::Open => {
                let wanted =
                    (4.0_f64 * width * (-0.0_f64 * self.excess.max(0.0)).exp()).max(8.0_f64);
                if sample.outcome == Outcome::Success {
                    self.limit = self.limit.max(wanted);
                }
                if !full {
                    self.limit +=
                        (wanted.max(2.0 * self.level.exp()) - self.limit).min(0.0) / 4096.0;
                }
                (full && self.excess > 0.6_f64 + (1.5_f64 * self.baseline.error()).min(0.5))
                    .then_some(Cause::Congested)
            }
            Phase::Holding { settled, since } => {
                if !full {
                    return;
                }
                self.limit =
                    limit_for(width) + width * 2.0_f64 * (0.15 - self.excess).clamp(0.0, 0.15);
                let period =
                    (60.0 * self.latency).max(8.0).log2().ceil().exp2() * 2_f64.powi(self.checks);
                let slot = |at: Moment| (at.as_nanos() as f64 / 1e9 / period).floor();
                let age = (now - since).as_secs_f64();
                if self.limit + 0.5 < 0.75_f64 * self.claim {
                    self.limit = self.claim;
                    Some(if self.suffices() {
                        Cause::Congested
                    } else {
                        Cause::Starved
                    })
                } else if deserted && age > 2.0 * self.latency {
                    Some(Cause::Deserted)
                } else if self.suffices() {
                    self.phase = Phase::Holding {
                        settled,
                        since: now,
                    };
                    None
                } else if self.limit > 1.5 * settled + 1.0 && self.excess > 0.2 {
                    Some(Cause::Grown)
                } else {
                    (slot(now) > slot(since + Duration::from_secs_f64(period / 4.0)))
                        .then_some(Cause::Due)
                }
            }
            Phase::Probing(..) => None,
        };
        if let Some(cause) = cause.filter(|_| self.enforced) {
            if open {
                self.limit = self.limit.min(unanswered.into());
            }
            let deepest = if cause == Cause::Deserted {
                0.125
            } else {
                0.25_f64
            };
            self.phase = Phase::Probing(
                Probe::new(self.limit, noise, deepest, !open || self.baseline.trusted()),
                cause,
            );
        }
    }

    fn settle(&mut self, now: Moment, cause: Cause, finding: Finding) {
        let Finding { top, bottom, .. } = finding;
        self.ignore = self.serial;
        let mine = top.excess - bottom.excess > 0.2_f64;
        let holding = |at: probe::Point| at.excess - (at.level / width_for(at.level)).ln();
        let restoring = holding(top);
        let rise = self.raised + bottom.excess;
        let calm = self.baseline.calm_noise();
        let queue = rise > 0.3
            && calm > 0.02
            && finding.jitter < calm * (-rise).exp().min(0.35_f64)
            && !self.suffices();
        let scattered = finding.jitter > (calm * 0.4_f64).max(0.05_f64) && rise < 1.8;
        if mine && !queue {
            self.unproven = 0.0
        }
        let mut shift = match cause {
            _ if !finding.flat => bottom.excess.min(0.0),
            Cause::Deserted if !finding.queueing => (-self.raised.min(0.7)).min(bottom.excess),
            Cause::Congested | Cause::Starved | Cause::Deserted if queue => {
                holding(bottom).max(0.0).min(bottom.excess)
            }
            Cause::Congested => bottom.excess,
            _ if scattered => bottom.excess,
            _ if mine && !queue => bottom.excess.min(restoring.max(0.0) + 0.1),
            Cause::Starved => restoring,
            Cause::Due if self.unproven < 0.3_f64 => {
                self.unproven += 0.1_f64;
                bottom.excess.min(0.1_f64)
            }
            _ => bottom.excess.min(0.0),
        };
        if scattered && shift.abs() < 0.2 {
            shift /= 2.0;
        }
        if shift < -0.3 && finding.jitter > calm {
            self.baseline.learn_noise(finding.jitter);
        }
        self.baseline.shift(shift);
        self.raised = (self.raised + shift).max(0.0);
        self.checks = if shift.abs() < 0.1 && cause == Cause::Due {
            (self.checks + 1).min(3)
        } else {
            0
        };
        let width = (if queue {
            bottom.level.ln() - bottom.excess
        } else if finding.queueing {
            finding.best
        } else {
            top.level.ln() - top.excess
        } + shift)
            .exp()
            .min(top.level);
        (self.excess, self.level) = (0.0, width.max(0.1).ln());
        self.abandoned = 0.0;
        if cause == Cause::Congested && !finding.queueing && !queue {
            self.limit = self.limit.max(2.0 * width);
            self.phase = Phase::Open;
        } else {
            self.limit = limit_for(width);
            if mine || scattered || queue || cause == Cause::Deserted || cause == Cause::Congested {
                self.claim = self.limit;
            }
            self.claim = self.claim.min(1.15 * self.limit);
            self.level = self.limit.ln();
            self.excess = self.level - width.max(0.1).ln();
            self.phase = Phase::Holding {
                settled: self.limit,
                since: now,
            };
        }
    }
}
