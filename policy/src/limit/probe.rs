//! Tells queueing from slowness by lowering the limit: only queueing goes away.

use super::Sample;
use super::tally::Tally;
use crate::time::Moment;

/// The requests sent under one limit.
#[derive(Clone, Copy, Debug)]
struct Round {
    limit: f64,
    size: u64,
    /// The serial number of its first request.
    first: Option<u64>,
    /// When its last request was sent.
    filled: Option<Moment>,
    answers: u64,

    excess: Tally,
    level: Tally,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub level: f64,
    pub excess: f64,
}

#[derive(Debug)]
pub(super) struct Probe {
    round: Round,
    above: Option<Round>,
    top: Option<Point>,
    /// The highest `ln(level) - excess` of any round.
    best: f64,
    pub queueing: bool,
    deepest: f64,
    skipped: u64,
    trusted: bool,
}

#[derive(Debug)]
pub(super) struct Finding {
    pub top: Point,
    pub bottom: Point,
    pub best: f64,
    pub queueing: bool,
    pub flat: bool,
    pub jitter: f64,
}

impl Round {
    fn new(limit: f64, noise: f64) -> Self {
        let limit = limit.round().max(1.0);
        let size = (noise / 0.1_f64.powi(2)).max(limit / 2.0).clamp(8.0, 256.0) as u64;
        Self {
            limit,
            size,
            first: None,
            filled: None,
            answers: 0,
            excess: Tally::default(),
            level: Tally::default(),
        }
    }

    fn add(&mut self, sample: &Sample, excess: Option<f64>) {
        if self
            .first
            .is_some_and(|first| (first..first + self.size).contains(&sample.serial))
        {
            self.answers += 1;
            if let Some(excess) = excess {
                self.excess.add(excess);

                self.level.add(f64::from(sample.level).ln());
            }
        }
    }

    fn is_complete(&self, now: Moment, patience: f64) -> bool {
        self.filled.is_some_and(|filled| {
            self.answers >= self.size - self.size / 32 || (now - filled).as_secs_f64() > patience
        })
    }

    fn point(&self) -> Option<Point> {
        (self.excess.count() >= 4.0).then(|| Point {
            level: self.level.mean().exp(),
            excess: self.excess.mean(),
        })
    }
}

impl Probe {
    pub fn new(limit: f64, noise: f64, deepest: f64, trusted: bool) -> Self {
        let mut round = Round::new(limit, noise);
        round.size = round
            .size
            .min((limit * 1.0_f64 * (noise / 0.2).max(1.0)) as u64)
            .max(6);
        Self {
            round,
            above: None,
            top: None,
            best: f64::MIN,
            queueing: false,
            skipped: 0,
            trusted,
            deepest,
        }
    }

    pub fn limit(&self) -> f64 {
        self.round.limit
    }

    pub fn sent(&mut self, now: Moment, serial: u64, level: u32, noise: f64, recent: f64) {
        let round = &mut self.round;
        self.skipped += 1;
        if round.first.is_none()
            && (self.above.is_none()
                || self.skipped as f64 > round.limit
                || f64::from(level) <= round.limit + 1.0)
        {
            round.first = Some(serial);
        }
        if round
            .first
            .is_some_and(|first| serial + 1 == first + round.size)
        {
            round.filled = Some(now);
            if self.above.is_none() {
                self.descend(recent, noise);
            }
        }
    }

    pub fn learn(
        &mut self,
        now: Moment,
        sample: &Sample,
        x: Option<f64>,
        noise: f64,
        patience: f64,
    ) -> Option<Option<Finding>> {
        self.round.add(sample, x);
        let above = self.above.as_mut()?;
        above.add(sample, x);
        if !self.round.is_complete(now, patience) {
            return None;
        }
        let jitter = self.round.excess.variance();
        let (Some(above), Some(mut here)) = (above.point(), self.round.point()) else {
            return Some(None);
        };
        let (drop, expected) = (above.excess - here.excess, (above.level / here.level).ln());
        let full = (expected - 0.25_f64).clamp(0.3, 0.8);
        let top = *self.top.get_or_insert(above);
        self.queueing |= drop > full || drop > 0.25 && here.excess < 0.3;
        self.best = self
            .best
            .max(above.level.ln() - above.excess)
            .max(here.level.ln() - here.excess);
        let confirmed = self.trusted && here.excess.abs() < 0.22_f64;
        if drop > full && self.round.limit > 1.0 && !confirmed {
            self.descend(here.excess, noise);
            return None;
        }
        if drop < 0.0 {
            here.excess = if drop > -0.25 {
                here.excess + drop / 2.0
            } else {
                above.excess
            };
        }
        Some(Some(Finding {
            jitter,
            top,
            bottom: here,
            best: self.best,
            queueing: self.queueing,
            flat: drop <= full || confirmed,
        }))
    }

    fn descend(&mut self, excess: f64, noise: f64) {
        self.skipped = 0;
        let limit = self.round.limit * (-excess).exp().clamp(self.deepest, 0.5);
        self.above = Some(std::mem::replace(&mut self.round, Round::new(limit, noise)));
    }
}
