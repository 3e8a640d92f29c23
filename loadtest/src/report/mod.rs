//! Tables and plots of what was measured.

mod comparison;
mod plot;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use tidegate_sim::scenario::Scenario;
use tidegate_sim::score;
use tidegate_sim::simulator::simulate;
use tidegate_sim::traffic::Log;

pub use comparison::Comparison;
pub use plot::plot;
pub use score::percent;

/// The first `text_columns` are aligned left, and the figures after them right.
pub fn markdown(header: &[&str], text_columns: usize, rows: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::ASCII_MARKDOWN)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut().skip(text_columns) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.to_string()
}

/// The table by class and tenant, for the part of the run that is scored.
pub fn by_tenant(scenario: &Scenario, log: &Log) -> Result<String> {
    let window = scenario.settled()..scenario.duration;
    // A client cannot see its class, but the simulator classifies as the proxy does.
    let classes = simulate(scenario, scenario.policy_text(), 0)?.classes;
    let table = score::table(&score::rows(scenario, log, &window, &classes));
    Ok(format!(
        "Requests sent from {:?} to {:?}:\n\n{table}",
        window.start, window.end
    ))
}
