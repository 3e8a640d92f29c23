//! A column of times, as Unix times. One without a zone is taken as UTC.

use std::ops::Range;

use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime};

use super::Cell;
use crate::history::shown;
use crate::{Result, fail};

const YEARS: Range<i32> = 1990..2100;
/// Those years as a spreadsheet's count of days, and as Unix times.
const SERIAL_DAYS: Range<f64> = 32_874.0..73_051.0;
const UNIX_SECONDS: Range<f64> = 6.3e8..4.1e9;
const SERIAL_DAY_OF_1970: f64 = 25_569.0;

/// With `/`, `.` and `,` made `-` or a space. A year is tried with four digits first.
const PLAIN_DATES: [&str; 6] = [
    "%Y-%m-%d", "%d %B %Y", "%d-%B-%Y", "%B %d %Y", "%d %B %y", "%d-%B-%y",
];
const ORDERS: [[&str; 2]; 2] = [["%d-%m-%Y", "%d-%m-%y"], ["%m-%d-%Y", "%m-%d-%y"]];
const CLOCKS: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// Two weeks hold a day above 12, so only one order of day and month fits a usable history.
pub fn read<'a>(cells: impl Iterator<Item = Cell<'a>> + Clone) -> Result<Vec<i64>> {
    let attempt = |order| {
        let read = |cell: Cell<'a>| count(cell.1).or_else(|| written(cell.1, order)).ok_or(cell);
        cells.clone().map(read).collect::<Result<Vec<_>, _>>()
    };
    // The order that gets further is the one that was meant.
    let either = attempt(&ORDERS[0])
        .or_else(|first| attempt(&ORDERS[1]).map_err(|second| first.max(second)));
    match either {
        Ok(times) => Ok(times),
        Err((line, text)) => fail!(
            "line {line}: {} is not a time like the others; write it as 2026-03-01 14:00",
            shown(text)
        ),
    }
}

pub fn is_date(text: &str) -> bool {
    ORDERS.iter().any(|order| written(text, order).is_some())
}

pub fn is_count(text: &str) -> bool {
    count(text).is_some()
}

pub fn is_clock(text: &str) -> bool {
    seconds_of_day(text).is_some()
}

/// Unix seconds or milliseconds, or a spreadsheet's days.
fn count(text: &str) -> Option<i64> {
    // 1.77E+09 has lost its hours.
    let is_exact = !text.contains(['e', 'E']);
    let number: f64 = text.replace(',', ".").parse().ok().filter(|_| is_exact)?;
    if SERIAL_DAYS.contains(&number) {
        // To the minute: a day's fraction is often saved with few digits.
        return Some(((number - SERIAL_DAY_OF_1970) * 1440.0).round() as i64 * 60);
    }
    let seconds = [number, number / 1e3]
        .into_iter()
        .find(|it| UNIX_SECONDS.contains(it));
    seconds.map(|seconds| seconds as i64)
}

fn written(text: &str, order: &[&str]) -> Option<i64> {
    let text = text
        .replace(',', " ")
        .replacen(['/', '.'], "-", date_marks(text));
    PLAIN_DATES.iter().chain(order).find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(&text, format).ok()?;
        YEARS.contains(&date.year()).then_some(())?;
        let midnight = date.and_time(NaiveTime::MIN).and_utc().timestamp();
        match rest {
            "" => Some(midnight),
            _ => Some(midnight + seconds_of_day(rest.strip_prefix(['T', ' '])?.trim())?),
        }
    })
}

/// A point after the hour belongs to the seconds.
fn date_marks(text: &str) -> usize {
    let before_minutes = text.split(':').next().unwrap_or(text);
    before_minutes.matches(['/', '.']).count()
}

fn seconds_of_day(text: &str) -> Option<i64> {
    CLOCKS.iter().find_map(|format| {
        let (time, zone) = NaiveTime::parse_and_remainder(text, format).ok()?;
        let offset = match zone.trim() {
            "" | "Z" | "UTC" | "GMT" => 0,
            // As PostgreSQL writes it.
            hours if hours.len() == 3 => offset(&format!("{hours}:00"))?,
            zone => offset(zone)?,
        };
        Some((time - NaiveTime::MIN).num_seconds() - offset)
    })
}

fn offset(zone: &str) -> Option<i64> {
    Some(zone.parse::<FixedOffset>().ok()?.local_minus_utc().into())
}
