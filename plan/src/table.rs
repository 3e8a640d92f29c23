//! A plan, for a terminal.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};

use crate::history::date;
use crate::plan::{Cases, Plan};

/// A twelfth of a year.
const MONTH_HOURS: f64 = 730.0;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Replicas at a load of {:.0}%, for the {} weeks from {}\n",
            100.0 * self.target_load,
            self.horizon_weeks,
            date(self.from)
        )?;
        write_table(f, &Cases::<u32>::NAMES, self.sizes())?;
        let accuracies = self.accuracies();
        if accuracies.is_empty() {
            write!(
                f,
                "\nThe forecast is untested: that takes three weeks of history.\n"
            )?;
        } else {
            writeln!(f, "\nError on held-out weeks\n")?;
            let names = ["weeks", "forecast", "seasonal naive", "hours above high"];
            write_table(f, &names, accuracies)?;
        }
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "Note: {note}."))
    }
}

impl Plan {
    fn sizes(&self) -> Vec<Vec<String>> {
        let mut rows: Vec<_> = (self.regions.iter())
            .map(|region| row(&region.name, region.replicas.all()))
            .collect();
        let total = |case: usize| {
            let counts = self
                .regions
                .iter()
                .map(|region| region.replicas.all()[case].map(u64::from));
            counts.sum::<Option<u64>>()
        };
        rows.push(row("total", std::array::from_fn(total)));
        if self.hourly_cost.steady.is_some() {
            for (name, hours) in [("cost an hour", 1.0), ("cost a month", MONTH_HOURS)] {
                let costs = self
                    .hourly_cost
                    .all()
                    .map(|cost| Some(format!("{:.2}", cost? * hours)));
                rows.push(row(name, costs));
            }
        }
        rows
    }

    fn accuracies(&self) -> Vec<Vec<String>> {
        let rows = self.regions.iter().filter_map(|region| {
            let it = region.accuracy?;
            let shares = [it.error, it.seasonal_naive_error, it.above_high];
            let mut row = vec![region.name.clone(), it.weeks.to_string()];
            row.extend(shares.map(|share| format!("{:.1}%", 100.0 * share)));
            Some(row)
        });
        rows.collect()
    }
}

fn row(name: &str, cases: [Option<impl ToString>; 5]) -> Vec<String> {
    let cells = cases.map(|case| case.map_or("no plan".into(), |it| it.to_string()));
    [name.into()].into_iter().chain(cells).collect()
}

fn write_table(f: &mut fmt::Formatter<'_>, names: &[&str], rows: Vec<Vec<String>>) -> fmt::Result {
    let mut table = Table::new();
    let header = ["region"].iter().chain(names);
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    writeln!(f, "{}", table.trim_fmt())
}
