//! A forecast with daily and weekly seasons, and its error on history that it has not seen.
//!
//! MSTL (Bandara, Hyndman and Bergmeir, 2021) takes both seasons out of the logarithm of demand, so
//! that they scale with the level. A Theil-Sen line through the daily levels carries the trend on.
//! Both steps are robust: an incident in the history is not forecast to repeat.
//!
//! The high forecast comes from errors out of sample, since the fit itself absorbs much of the noise.

use rayon::prelude::*;
use serde::Serialize;
use stlrs::{MstlParams, StlParams};

use crate::history::{LEAST_HOURS, Series};
use crate::{DAY, Error, Result, WEEK};

/// The share of hours that should stay under [`Forecast::high`].
pub const HIGH_QUANTILE: f64 = 0.975;

const TREND_DAYS: usize = 56;
const TRIAL_WEEKS: usize = 4;
/// A level that has risen by this factor since a trial has changed, and is not merely noisy.
const LEAST_STEP: f64 = 1.25;

/// For each hour from the end of the history.
#[derive(Debug)]
pub struct Forecast {
    pub expected: Vec<f64>,
    pub high: Vec<f64>,
    /// `None` if no week with any demand can be spared.
    pub accuracy: Option<Accuracy>,
}

/// Each of the last weeks, forecast from the history before it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Accuracy {
    pub weeks: usize,
    /// The sum of the absolute errors, over the sum of the demand.
    pub error: f64,
    /// The same, for taking each hour to be as it was a week earlier.
    pub seasonal_naive_error: f64,
    /// The share of hours above the high forecast.
    pub above_high: f64,
}

impl Forecast {
    /// The series has at least [`LEAST_HOURS`].
    pub fn new(series: &Series, hours: usize) -> Result<Self> {
        let demand = &series.demand;
        let spare_weeks = demand.len().saturating_sub(LEAST_HOURS) / WEEK;
        // The latest first. A held-out week's high forecast needs the trials before it.
        let backs = (1..=spare_weeks.min(2 * TRIAL_WEEKS)).into_par_iter();
        let trials = backs.map(|back| {
            let origin = demand.len() - back * WEEK;
            let expected = expect(&demand[..origin], WEEK)?;
            Ok(Trial { origin, expected })
        });
        let trials: Vec<_> = trials.collect::<Result<_>>()?;
        let expected = expect(demand, hours)?;
        Ok(Self {
            high: raise(&expected, demand, &trials),
            expected,
            accuracy: Accuracy::of(series, &trials),
        })
    }
}

/// A week of the history, forecast from what came before it.
struct Trial {
    origin: usize,
    expected: Vec<f64>,
}

impl Accuracy {
    fn of(series: &Series, trials: &[Trial]) -> Option<Self> {
        let (demand, weeks) = (&series.demand, trials.len().min(TRIAL_WEEKS));
        let (mut total, mut error, mut naive_error, mut above, mut hours) =
            (0.0, 0.0, 0.0, 0.0, 0.0);
        for (at, Trial { origin, expected }) in trials[..weeks].iter().enumerate() {
            let high = raise(expected, &demand[..*origin], &trials[at + 1..]);
            for ahead in (0..WEEK).filter(|ahead| series.observed[origin + ahead]) {
                let actual = demand[origin + ahead];
                total += actual;
                error += (actual - expected[ahead]).abs();
                naive_error += (actual - demand[origin + ahead - WEEK]).abs();
                above += f64::from(actual > high[ahead] * (1.0 + 1e-9));
                hours += 1.0;
            }
        }
        (total > 0.0).then_some(Self {
            weeks,
            error: error / total,
            seasonal_naive_error: naive_error / total,
            above_high: above / hours,
        })
    }
}

/// Added to demand before any ratio or logarithm, so that idle hours do not dominate.
fn lift(demand: &[f64]) -> f64 {
    0.05 * demand.iter().sum::<f64>() / demand.len() as f64
}

/// The expected demand in the hours that follow.
fn expect(demand: &[f64], hours: usize) -> Result<Vec<f64>> {
    let lift = lift(demand);
    if lift == 0.0 {
        return Ok(vec![0.0; hours]);
    }
    let logs: Vec<_> = demand.iter().map(|hour| (hour + lift).ln()).collect();
    let seasons = seasons(&logs)?;
    let levels = logs
        .iter()
        .zip(&seasons)
        .map(|(log, season)| (log - season).exp());
    let line = Line::through(&levels.collect::<Vec<_>>());
    let last_week = seasons[seasons.len() - WEEK..].iter().cycle();
    let hour =
        |(ahead, season): (usize, &f64)| (line.at(ahead as f64) * season.exp() - lift).max(0.0);
    Ok((0..hours).zip(last_week).map(hour).collect())
}

/// Raises a forecast by as much as demand has been above its forecasts in the latest trials. With
/// no week to spare for one, the week before stands in for a forecast.
fn raise(expected: &[f64], demand: &[f64], trials: &[Trial]) -> Vec<f64> {
    let lift = lift(demand).max(f64::MIN_POSITIVE);
    let mut weeks: Vec<_> = (trials.iter().take(TRIAL_WEEKS))
        .map(|trial| (&demand[trial.origin..], &trial.expected[..]))
        .collect();
    if weeks.is_empty() {
        weeks.push((&demand[WEEK..], demand));
    }
    let level = |hours: &[f64]| hours.iter().take(WEEK).sum::<f64>() / WEEK as f64 + lift;
    let ratios = weeks.into_iter().flat_map(|(actual, foreseen)| {
        let step = level(expected) / level(foreseen);
        actual.iter().zip(foreseen).map(move |(actual, foreseen)| {
            let ratio = (actual + lift) / (foreseen + lift);
            // The forecast already has the step, so an hour nearer the new level is judged by that.
            match step >= LEAST_STEP && ratio > step.sqrt() {
                true => ratio / step,
                false => ratio,
            }
        })
    });
    let excess = quantile(ratios, HIGH_QUANTILE).max(1.0) - 1.0;
    expected
        .iter()
        .map(|hour| hour + excess * (hour + lift))
        .collect()
}

/// The sum of both seasons, for each hour.
fn seasons(logs: &[f64]) -> Result<Vec<f64>> {
    let mut steps = StlParams::new();
    // With few weeks there is no majority to tell an incident by.
    steps.robust(logs.len() >= 4 * WEEK);
    let fit = MstlParams::new().stl_params(steps).fit(logs, &[DAY, WEEK]);
    let fit = fit.map_err(|error| Error(format!("cannot find the seasons: {error}")))?;
    let both = |hour| fit.seasonal().iter().map(|season| season[hour]).sum();
    Ok((0..logs.len()).map(both).collect())
}

/// The level, by hours from the end of the history.
struct Line {
    now: f64,
    slope: f64,
}

impl Line {
    fn through(levels: &[f64]) -> Self {
        // The latest first.
        let days = levels.rchunks_exact(DAY).take(TREND_DAYS);
        let days: Vec<_> = days.map(|day| quantile(day.iter().copied(), 0.5)).collect();
        let pairs =
            (0..days.len()).flat_map(|earlier| (0..earlier).map(move |later| (earlier, later)));
        let slopes = pairs.map(|(earlier, later)| {
            (days[later] - days[earlier]) / ((earlier - later) * DAY) as f64
        });
        let slope = quantile(slopes, 0.5);
        // Through the last week, so that a lasting step is followed at once.
        let recent = days.iter().take(7).enumerate();
        let carried = recent.map(|(back, level)| level + slope * (back as f64 + 0.5) * DAY as f64);
        Self {
            now: quantile(carried, 0.5),
            slope,
        }
    }

    fn at(&self, hours: f64) -> f64 {
        self.now + self.slope * hours
    }
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let rank = (values.len().saturating_sub(1) as f64 * share).round() as usize;
    values.get(rank).copied().unwrap_or_default()
}
