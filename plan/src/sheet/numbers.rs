//! Numbers with a decimal point or a decimal comma, and with or without grouped thousands.

use std::str::FromStr;

use super::Cell;
use crate::history::shown;
use crate::{Result, fail};

const MISSING: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "nan", "null"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

impl FromStr for Decimal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err("expected point or comma"),
        }
    }
}

impl Decimal {
    /// Decided by the first number that can be read in only one way.
    pub(super) fn of<'a>(cells: impl Iterator<Item = Cell<'a>>, delimiter: u8) -> Result<Self> {
        let mut doubtful = None;
        for (line, text) in cells {
            match [Self::Point, Self::Comma].map(|mark| mark.number(text)) {
                [Some(_), None] => return Ok(Self::Point),
                [None, Some(_)] => return Ok(Self::Comma),
                // Where commas part the cells, a point is a decimal point.
                _ if delimiter == b',' && !text.contains(',') => {}
                [point, comma] if point != comma => doubtful = doubtful.or(Some((line, text))),
                _ => {}
            }
        }
        match doubtful {
            Some((line, text)) => fail!(
                "line {line}: {} may be a fraction or thousands; give --decimal point or --decimal comma",
                shown(text)
            ),
            None => Ok(Self::Point),
        }
    }

    /// `None` for a cell that says there was no sample.
    pub(super) fn read(self, text: &str) -> Result<Option<f64>> {
        if MISSING.iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(None);
        }
        match self.number(text) {
            None => fail!(
                "{} is not a number such as 1234{}5; correct it, or name the columns of demand with --column",
                shown(text),
                self.marks().0
            ),
            number => Ok(number),
        }
    }

    /// Before the fraction, and between thousands.
    fn marks(self) -> (char, char) {
        match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        }
    }

    fn number(self, text: &str) -> Option<f64> {
        let (mark, grouping) = self.marks();
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let is_gap = |c: char| c == grouping || c.is_whitespace() || ['\'', '’'].contains(&c);
        let groups: Vec<_> = whole.split(is_gap).collect();
        if let [first, middle @ .., last] = &groups[..] {
            // India groups by two, but for the last three.
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3;
            is_grouped.then_some(())?;
        }
        let point = if text.contains(mark) { "." } else { "" };
        let number = format!("{}{point}{fraction}", groups.concat()).parse().ok();
        number.filter(|number: &f64| number.is_finite())
    }
}
