//! History from a CSV file, as programs write it and as spreadsheets save it.
//!
//! The table is found by its column of times. Beside that it has either a column of regions and one
//! of demand, or a column for each region.

mod numbers;
mod times;

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};

pub use self::numbers::Decimal;
use crate::history::{History, Samples, shown};
use crate::{Error, Result, fail};

pub const MAX_BYTES: usize = 32 << 20;

/// The table must begin within this many rows.
const TOP_ROWS: usize = 200;
const MAX_COLUMNS: usize = 1000;
/// A title may hold a date or two, but not this many in a column.
const RUN: usize = 5;

pub struct Options<'a> {
    pub region_column: &'a str,
    /// The columns of demand. With none, all that remain.
    pub columns: &'a [String],
    pub decimal: Option<Decimal>,
}

struct Layout {
    delimiter: u8,
    /// Counting rows that are not empty.
    header: usize,
    /// A row of units comes after it.
    has_units: bool,
    time: usize,
    /// The column after it, if the time of day is there.
    clock: Option<usize>,
}

/// Some text of the table, with its line.
type Cell<'a> = (u64, &'a str);

pub fn read(bytes: &[u8], options: &Options) -> Result<History> {
    if bytes.len() > MAX_BYTES {
        fail!(
            "it is over {} MiB; export fewer weeks, or a row an hour",
            MAX_BYTES >> 20
        );
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        fail!("it is not UTF-8 text; save it as \"CSV UTF-8\"");
    }
    let mut delimiters = [b',', b';', b'\t', b'|'].into_iter();
    let Some(layout) = delimiters.find_map(|delimiter| Layout::find(&text, delimiter)) else {
        fail!(
            "it has no header above a column of times such as 2026-03-01 14:00, with demand beside it"
        );
    };
    let mut rows = rows(&text, layout.delimiter).skip(layout.header);
    let header = rows.next().unwrap_or_default();
    if header.len() > MAX_COLUMNS {
        fail!("it has more than {MAX_COLUMNS} columns");
    }
    // Files that were joined repeat it.
    let mut rows: Vec<_> = rows
        .skip(layout.has_units.into())
        .filter(|row| *row != header)
        .collect();
    let mut samples = Samples::default();
    let has_digit = |row: &StringRecord| cell(row, layout.time).1.starts_with(char::is_numeric);
    while let Some(row) = rows.pop_if(|row| !has_digit(row) && !layout.has_time(row)) {
        let note = format!("line {} is below the table, and was left out", line(&row));
        samples.notes.truncate(9);
        samples.notes.push(note);
    }
    if let Some(row) = rows
        .iter()
        .find(|row| row.iter().skip(header.len()).any(|it| !it.is_empty()))
    {
        fail!(
            "line {} has more cells than the header; quote any number that has a comma",
            line(row)
        );
    }

    let region = column(&header, options.region_column);
    let others = layout.others(&header, region, &rows, &mut samples.notes);
    let columns = demand_columns(&header, &others, region.is_some(), options)?;
    let stamps: Vec<_> = rows.iter().map(|row| layout.stamp(row)).collect();
    let times = times::read(rows.iter().map(line).zip(stamps.iter().map(String::as_str)))?;
    let cells = rows
        .iter()
        .flat_map(|row| columns.iter().map(|at| cell(row, *at)));
    let decimal = match options.decimal {
        Some(decimal) => decimal,
        None => Decimal::of(cells, layout.delimiter)?,
    };

    let (mut seen, mut clashes) = (HashMap::new(), Vec::new());
    for (row, time) in rows.iter().zip(times) {
        let here = |Error(problem)| Error(format!("line {}: {problem}", line(row)));
        for at in &columns {
            let Some(demand) = decimal.read(cell(row, *at).1).map_err(here)? else {
                continue;
            };
            let name = region.map_or(&header[*at], |region| cell(row, region).1);
            samples.add(name, time, demand).map_err(here)?;
            if seen
                .insert((name, time), demand)
                .is_some_and(|other| other != demand)
            {
                clashes.push(line(row));
            }
        }
    }
    // An hour repeats when the clocks go back.
    if clashes.len() * 100 > seen.len() {
        fail!(
            "line {} and {} more repeat a region's time with another demand; give the time of day and one row for each region, whose column --region-label names",
            clashes[0],
            clashes.len() - 1
        );
    }
    samples.finish()
}

impl Layout {
    fn find(text: &str, delimiter: u8) -> Option<Self> {
        let top: Vec<_> = rows(text, delimiter).take(TOP_ROWS).collect();
        let mut windows = top.windows(1 + RUN).enumerate();
        windows.find_map(|(nearest, window)| {
            let (names, run) = (&window[0], &window[1..]);
            let all = |at: usize, is: fn(&str) -> bool| run.iter().all(|row| is(cell(row, at).1));
            // Demand can be any number, so only its name makes a column of numbers the time.
            let is_time = |at: &usize| {
                all(*at, times::is_date) || names_time(names, *at) && all(*at, times::is_count)
            };
            let time = (0..names.len()).find(is_time)?;
            let is_header = |row: &StringRecord| row.len() > 1 && !row.iter().any(times::is_date);
            let has_units = top[..nearest].last().is_some_and(|above| {
                is_header(above)
                    && filled(above) >= filled(&run[0])
                    && names_time(above, time)
                    && !names_time(names, time)
            });
            is_header(names).then(|| Self {
                delimiter,
                header: nearest - usize::from(has_units),
                has_units,
                time,
                clock: all(time + 1, times::is_clock).then_some(time + 1),
            })
        })
    }

    fn has_time(&self, row: &StringRecord) -> bool {
        times::is_date(cell(row, self.time).1)
    }

    fn stamp(&self, row: &StringRecord) -> String {
        let day = cell(row, self.time).1;
        self.clock
            .map_or(day.into(), |at| format!("{day} {}", cell(row, at).1))
    }

    /// The columns that could be demand.
    fn others(
        &self,
        header: &StringRecord,
        region: Option<usize>,
        rows: &[StringRecord],
        notes: &mut Vec<String>,
    ) -> Vec<usize> {
        let taken = [Some(self.time), self.clock, region];
        // One without a name is a margin, or the rows' numbers.
        let named =
            (0..header.len()).filter(|at| !taken.contains(&Some(*at)) && !header[*at].is_empty());
        let has_figures = |at: &usize| {
            rows.iter()
                .any(|row| cell(row, *at).1.contains(char::is_numeric))
        };
        let (figures, words): (Vec<_>, Vec<_>) = named.partition(has_figures);
        notes.extend(words.iter().map(|at| {
            format!(
                "the column {} has no numbers, and was left out",
                shown(&header[*at])
            )
        }));
        figures
    }
}

fn demand_columns(
    header: &StringRecord,
    others: &[usize],
    has_regions: bool,
    options: &Options,
) -> Result<Vec<usize>> {
    let names = shown(
        &others
            .iter()
            .map(|at| &header[*at])
            .collect::<Vec<_>>()
            .join(", "),
    );
    let named = options.columns.iter().map(|name| {
        let found = column(header, name).filter(|at| others.contains(at));
        found.ok_or_else(|| Error(format!("there is no column {} among {names}", shown(name))))
    });
    let columns = match options.columns {
        [] => others.to_vec(),
        _ => named.collect::<Result<_>>()?,
    };
    let is_sum = |at: &usize| {
        ["total", "sum"]
            .iter()
            .any(|it| header[*at].eq_ignore_ascii_case(it))
    };
    if columns.is_empty() {
        fail!("it has no column of demand");
    } else if has_regions && columns.len() > 1 {
        fail!("any of {names} could be the demand; name one with --column");
    } else if options.columns.is_empty() && columns.len() > 1 && columns.iter().any(is_sum) {
        fail!("a total is among the columns {names}; name each region's with --column");
    } else if let Some(at) = columns
        .iter()
        .find(|at| column(header, &header[**at]) != Some(**at))
    {
        fail!("two columns are named {}", shown(&header[*at]));
    }
    Ok(columns)
}

/// Those that are not empty.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    // From text in memory, with rows of any length, reading cannot fail.
    let rows = reader.into_records().flatten();
    rows.filter(|row| filled(row) > 0)
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

fn names_time(header: &StringRecord, at: usize) -> bool {
    let name = cell(header, at).1.to_lowercase();
    name.contains("time") || name.contains("date")
}

fn column(header: &StringRecord, name: &str) -> Option<usize> {
    header.iter().position(|it| it.eq_ignore_ascii_case(name))
}

fn line(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

fn cell(row: &StringRecord, at: usize) -> Cell<'_> {
    (line(row), row.get(at).unwrap_or_default())
}
