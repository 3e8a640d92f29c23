//! Each region's recent history and its forecast, as SVG.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::forecast::{Forecast, HIGH_QUANTILE};
use crate::history::{History, Series, date};
use crate::plan::Plan;
use crate::{DAY, Error, Result, WEEK};

const PANEL: (u32, u32) = (1100, 260);
const SHOWN_HOURS: usize = 4 * WEEK;

const PAST: RGBColor = RGBColor(70, 70, 70);
const EXPECTED: RGBColor = RGBColor(0, 100, 190);
const HIGH: RGBColor = RGBColor(240, 170, 90);

pub fn svg(history: &History, plan: &Plan) -> Result<String> {
    let mut svg = String::new();
    let drawn = draw(&mut svg, history, plan);
    drawn.map_err(|error| Error(format!("cannot draw the forecast: {error}")))?;
    Ok(svg)
}

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

fn draw(svg: &mut String, history: &History, plan: &Plan) -> Drawn {
    let count = plan.regions.len();
    let page = SVGBackend::with_string(svg, (PANEL.0, PANEL.1 * count as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let regions = history.regions.iter().zip(&plan.regions);
    for (area, (series, region)) in page.split_evenly((count, 1)).iter().zip(regions) {
        panel(area, history.end, series, &region.forecast)?;
    }
    page.present()
}

/// Time runs in days from the end of the history.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    end: i64,
    series: &Series,
    forecast: &Forecast,
) -> Drawn {
    let days = |hours: usize| hours as f64 / DAY as f64;
    let past = &series.demand[series.demand.len().saturating_sub(SHOWN_HOURS)..];
    let top = past
        .iter()
        .chain(&forecast.high)
        .copied()
        .fold(1e-3, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption(&series.name, ("sans-serif", 20))
        .margin(12)
        .margin_right(40)
        .x_label_area_size(24)
        .y_label_area_size(96)
        .build_cartesian_2d(
            -days(SHOWN_HOURS)..days(forecast.high.len()),
            0.0..1.1 * top,
        )?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 14))
        .x_label_formatter(&|day| date(end + (day * 86_400.0) as i64))
        .y_labels(6)
        .y_desc("demand")
        .draw()?;
    let high = format!("high ({}%)", 100.0 * HIGH_QUANTILE);
    for (name, colour, start, values) in [
        ("history", PAST, -days(past.len()), past),
        (&high, HIGH, 0.0, &forecast.high),
        ("expected", EXPECTED, 0.0, &forecast.expected),
    ] {
        let points = values
            .iter()
            .enumerate()
            .map(|(hour, value)| (start + days(hour), *value));
        chart
            .draw_series(LineSeries::new(points, colour))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 14))
        .background_style(WHITE.mix(0.85))
        .draw()
}
