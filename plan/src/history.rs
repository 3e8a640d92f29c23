//! Demand by region and hour, with no gaps.

use std::collections::BTreeMap;

use crate::{DAY, Result, WEEK, fail};

/// Every loss of two regions is tried.
pub const MAX_REGIONS: usize = 32;
/// A weekly season shows only when it repeats.
pub const LEAST_HOURS: usize = 2 * WEEK;
/// Older history says little about next month.
pub const MOST_HOURS: usize = 16 * WEEK;

/// With no demand for this long at first, a region was not yet in service. A weekend is shorter.
const LEAST_IDLE_HOURS: usize = 4 * DAY;
const HOUR_SECONDS: i64 = 3600;
const MAX_DEMAND: f64 = 1e15;

#[derive(Debug, PartialEq)]
pub struct History {
    /// The Unix time at which the last hour ends, in every region.
    pub end: i64,
    /// By name.
    pub regions: Vec<Series>,
    /// What was left out or filled in.
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Series {
    pub name: String,
    /// Each hour's highest sample, since replicas must carry that.
    pub demand: Vec<f64>,
    /// False for an hour that was filled in.
    pub observed: Vec<bool>,
}

/// Samples in any order, and at any pace.
#[derive(Default)]
pub(crate) struct Samples {
    hours: BTreeMap<String, BTreeMap<i64, f64>>,
    pub notes: Vec<String>,
}

impl Samples {
    pub fn add(&mut self, region: &str, unix_time: i64, demand: f64) -> Result<()> {
        if !(0.0..=MAX_DEMAND).contains(&demand) {
            fail!("a demand of {demand} is out of range");
        }
        if !self.hours.contains_key(region) {
            if region.is_empty() || region.len() > 64 || region.contains(char::is_control) {
                fail!("{} is not a region's name", shown(region));
            } else if self.hours.len() == MAX_REGIONS {
                fail!("there are more than {MAX_REGIONS} regions");
            }
        }
        let hours = self.hours.entry(region.into()).or_default();
        let highest = hours.entry(unix_time.div_euclid(HOUR_SECONDS)).or_default();
        *highest = demand.max(*highest);
        Ok(())
    }

    pub fn finish(mut self) -> Result<History> {
        let lasts = self.hours.values().filter_map(|hours| hours.keys().last());
        let Some(end) = lasts.max().map(|last| last + 1) else {
            fail!("it holds no samples");
        };
        let mut regions = Vec::new();
        for (name, hours) in &self.hours {
            let recent = || {
                hours
                    .range(end - MOST_HOURS as i64..)
                    .map(|(hour, _)| *hour)
            };
            if recent()
                .next_back()
                .is_none_or(|last| end - last > 2 * DAY as i64)
            {
                fail!(
                    "{name} ends more than two days before the latest sample, of {}; leave it out, or complete it",
                    date((end - 1) * HOUR_SECONDS)
                );
            }
            let span = recent().next().unwrap_or(end)..end;
            let mut series = Series::filled(name, span.map(|hour| hours.get(&hour).copied()));
            let (length, missing) = (series.demand.len(), series.demand.len() - recent().count());
            if length < LEAST_HOURS {
                fail!(
                    "{name} covers {length} hours, and a weekly season needs {LEAST_HOURS}: give at least two weeks"
                );
            } else if 4 * missing > length {
                fail!(
                    "{name} has no sample in {missing} of its {length} hours; give one at least every hour"
                );
            } else if missing > 0 {
                let note = format!(
                    "{name}: {missing} of {length} hours had no sample, and were filled in"
                );
                self.notes.push(note);
            }
            if let Some(hours) = series.drop_idle_start() {
                let note =
                    format!("{name}: the first {hours} hours had no demand, and were left out");
                self.notes.push(note);
            }
            regions.push(series);
        }
        Ok(History {
            end: end * HOUR_SECONDS,
            regions,
            notes: self.notes,
        })
    }
}

impl Series {
    /// A launch is not a trend. Leaves [`LEAST_HOURS`], and says how many hours went.
    fn drop_idle_start(&mut self) -> Option<usize> {
        let idle = self.demand.iter().position(|hour| *hour > 0.0)?;
        let hours = idle.min(self.demand.len().saturating_sub(LEAST_HOURS));
        (idle >= LEAST_IDLE_HOURS && hours > 0).then(|| {
            self.demand.drain(..hours);
            self.observed.drain(..hours);
            hours
        })
    }

    /// Fills only from the past, so that a held-out week cannot leak into the weeks before it.
    fn filled(name: &str, hours: impl Iterator<Item = Option<f64>>) -> Self {
        let (mut demand, mut observed) = (Vec::<f64>::new(), Vec::new());
        for sample in hours {
            let earlier = [WEEK, DAY, 1]
                .into_iter()
                .find_map(|back| demand.len().checked_sub(back));
            demand.push(sample.or(earlier.map(|at| demand[at])).unwrap_or_default());
            observed.push(sample.is_some());
        }
        Self {
            name: name.into(),
            demand,
            observed,
        }
    }
}

pub(crate) fn date(unix_time: i64) -> String {
    let time = chrono::DateTime::from_timestamp(unix_time, 0).unwrap_or_default();
    time.date_naive().to_string()
}

/// Text from the input for a message: short, and unable to drive a terminal.
pub(crate) fn shown(text: &str) -> String {
    format!("{:?}", text.chars().take(120).collect::<String>())
}
