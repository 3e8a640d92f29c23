//! Tells queueing from slowness by lowering the limit: only queueing goes away.
//!
//! A probe is a series of rounds, each at half the limit of the one before or less. It ends when
//! latency stops falling, or has come down to a baseline that can be trusted.
//!
//! A round is a run of consecutive requests, and is judged once nearly all of them are answered.
//! Taking the first answers instead would always flatter the new limit, for those are the quick ones.

use super::baseline::Baseline;
use super::tally::Tally;
use super::{Point, Stamp};
use crate::time::Moment;

/// An excess this close to zero confirms the baseline.
const NEAR_BASELINE: f64 = 0.22;

/// While every request queues, latency falls by as much as the level. A fall that is this much
/// short of that has passed the point where the queue ends.
const KNEE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    /// The least share of its limit that a round may leave to the next.
    pub deepest_cut: f64,
    pub trusts_baseline: bool,
    pub least_size: f64,
}

pub(super) enum Progress {
    Running,
    /// Too few of a round's requests gave a sample.
    Spoiled,
    Done(Finding),
}

#[derive(Debug)]
pub(super) struct Finding {
    pub top: Point,
    pub bottom: Point,
    /// By the baseline as it stands.
    pub log_width: f64,
    /// The variance of the last round's excess.
    pub scatter: f64,
    /// Latency fell at all, and fell as a queue's does.
    pub responded: bool,
    pub queueing: bool,
    /// False if latency was still falling at a limit of one.
    pub reached_bottom: bool,
}

#[derive(Debug)]
pub(super) struct Probe {
    plan: Plan,
    round: Round,
    above: Option<Round>,
    top: Option<Point>,
    log_width: f64,
    responded: bool,
    queueing: bool,
}

#[derive(Debug, Default)]
struct Round {
    limit: f64,
    size: u64,
    /// Requests sent before the level had come down.
    skipped: u64,
    first_serial: Option<u64>,
    /// When its last request was sent.
    filled: Option<Moment>,
    answers: u64,
    excess: Tally,
    log_level: Tally,
}

impl Probe {
    /// The first round is at `limit` itself, where the backend may be overloaded, so it is short.
    pub fn new(limit: f64, plan: Plan, baseline: &Baseline) -> Self {
        let noise = baseline.noise();
        let size = (noise / 0.01)
            .min(limit * (noise / 0.2).max(1.0))
            .max(limit / 2.0);
        Self {
            plan,
            round: Round::new(limit, size.max(plan.least_size / 2.0)),
            above: None,
            top: None,
            log_width: f64::MIN,
            responded: false,
            queueing: false,
        }
    }

    pub fn limit(&self) -> f64 {
        self.round.limit
    }

    pub fn found_queueing(&self) -> bool {
        self.queueing
    }

    pub fn sent(&mut self, now: Moment, stamp: Stamp, baseline: &Baseline) {
        let (round, is_top) = (&mut self.round, self.above.is_none());
        if round.first_serial.is_none() {
            // Reserves can keep the level above the limit for good.
            let waited = round.skipped as f64 >= round.limit;
            if !is_top && !waited && f64::from(stamp.level) > round.limit + 1.0 {
                round.skipped += 1;
                return;
            }
            round.first_serial = Some(stamp.serial);
        }
        if round.first_serial == (stamp.serial + 1).checked_sub(round.size) {
            round.filled = Some(now);
            if is_top {
                // Its answers can come in while the next round drains.
                self.descend(baseline.recent_excess(), baseline);
            }
        }
    }

    /// `patience` is how many seconds to wait for a round's last answers.
    pub fn learn(
        &mut self,
        now: Moment,
        stamp: Stamp,
        excess: Option<f64>,
        patience: f64,
        baseline: &Baseline,
    ) -> Progress {
        self.round.add(stamp, excess);
        let Some(above) = &mut self.above else {
            return Progress::Running;
        };
        above.add(stamp, excess);
        if !self.round.is_complete(now, patience) {
            return Progress::Running;
        }
        let error = above.excess.error().hypot(self.round.excess.error());
        let (Some(above), Some(here)) = (above.point(), self.round.point()) else {
            return Progress::Spoiled;
        };
        let descended_twice = self.top.is_some();
        let top = *self.top.get_or_insert(above);
        let log_width = |point: Point| point.log_level - point.excess;
        self.log_width = self.log_width.max(log_width(above)).max(log_width(here));

        let fall = above.excess - here.excess;
        let still_queued = fall > (above.log_level - here.log_level - KNEE).clamp(0.3, 0.8);
        let responded = fall > (1.7 * error).max(0.1);
        let near = here.excess < NEAR_BASELINE;
        self.responded |= fall > (1.7 * error).max(0.2);
        self.queueing |= still_queued || responded && near && fall > KNEE;
        let confirmed = self.plan.trusts_baseline && here.excess.abs() < NEAR_BASELINE;
        let falling =
            !confirmed && (still_queued || responded && !(near && self.plan.trusts_baseline));
        if falling && self.round.limit > 1.0 {
            self.descend(here.excess, baseline);
            return Progress::Running;
        }

        // Latency that rose in spite of the cut is noise, or else someone else's doing.
        let excess = match fall {
            ..-0.25 => above.excess,
            ..0.0 => here.excess.midpoint(above.excess),
            _ => here.excess,
        };
        let log_width = if self.queueing || descended_twice {
            // The queue ended near the last rounds, whatever the first ones suggested.
            self.log_width.min(above.log_level + 2_f64.ln() - excess)
        } else {
            log_width(top)
        };
        Progress::Done(Finding {
            top,
            bottom: Point { excess, ..here },
            log_width,
            scatter: self.round.excess.variance(),
            responded: self.responded,
            queueing: self.queueing,
            reached_bottom: !falling,
        })
    }

    /// Aims at the width that `excess` implies. A large excess shows in fewer samples.
    fn descend(&mut self, excess: f64, baseline: &Baseline) {
        let limit = self.round.limit * (-excess).exp().clamp(self.plan.deepest_cut, 0.5);
        let error = (excess / 8.0).clamp(0.1, 0.15);
        let size = baseline.noise().max(baseline.scatter_at_rest()) / (error * error);
        let next = Round::new(
            limit,
            size.max(limit / 2.0).max(self.plan.least_size).max(12.0),
        );
        self.above = Some(std::mem::replace(&mut self.round, next));
    }
}

impl Round {
    fn new(limit: f64, size: f64) -> Self {
        Self {
            limit: limit.round().max(1.0),
            size: size.clamp(6.0, 256.0) as u64,
            ..Self::default()
        }
    }

    fn add(&mut self, stamp: Stamp, excess: Option<f64>) {
        if self
            .first_serial
            .is_some_and(|first| (first..first + self.size).contains(&stamp.serial))
        {
            self.answers += 1;
            if let Some(excess) = excess {
                self.excess.add(excess);
                self.log_level.add(f64::from(stamp.level).ln());
            }
        }
    }

    fn is_complete(&self, now: Moment, patience: f64) -> bool {
        let answered = self.answers >= self.size - self.size / 32;
        self.filled
            .is_some_and(|filled| answered || (now - filled).as_secs_f64() > patience)
    }

    fn point(&self) -> Option<Point> {
        (self.excess.count() >= 3.0).then(|| Point {
            log_level: self.log_level.mean(),
            excess: self.excess.mean(),
        })
    }
}
