//! A scenario over time, as SVG: one panel for each figure and one line for each proxy.

use std::time::Duration;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use tidegate_sim::scenario::Scenario;
use tidegate_sim::score::Measure;

use crate::launch::Proxy;
use crate::trial::{Outcome, label};

const FONT: &str = "sans-serif";
const MOST_POINTS: u32 = 60;

struct Panel {
    title: &'static str,
    figure: fn(&Measure) -> Option<f64>,
    least_top: f64,
}

const PANELS: [Panel; 3] = [
    Panel {
        title: "goodput, % of what the backend could serve",
        figure: |measure| Some(measure.goodput * 100.0),
        least_top: 100.0,
    },
    Panel {
        title: "small tenants' success, %",
        figure: |measure| (measure.small.visits > 0).then(|| measure.small.success() * 100.0),
        least_top: 100.0,
    },
    Panel {
        title: "median latency of critical requests served, ms",
        figure: |measure| measure.critical.p50_ms,
        least_top: 1.0,
    },
];

struct Line {
    proxy: Option<Proxy>,
    points: Vec<(f64, Measure)>,
}

pub fn plot(scenario: &Scenario, outcomes: &[Outcome]) -> Result<String> {
    let step = (scenario.duration / MOST_POINTS).max(Duration::from_secs(1));
    let windows = (0..)
        .map(|n| step * n..step * (n + 1))
        .take_while(|window| window.end <= scenario.duration);
    // The first proxy is drawn last, on top.
    let lines = outcomes.iter().rev().map(|outcome| Line {
        proxy: outcome.proxy,
        points: windows
            .clone()
            .map(|window| {
                (
                    (window.start + step / 2).as_secs_f64(),
                    Measure::new(scenario, &outcome.log, &window),
                )
            })
            .collect(),
    });
    let lines: Vec<_> = lines.collect();

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (800, 640)).into_drawing_area();
        page.fill(&WHITE)?;
        let (head, body) = page.split_vertically(40);
        head.draw(&Text::new(scenario.name.as_str(), (16, 12), (FONT, 22)))?;
        for (outcome, x) in outcomes.iter().zip((300..).step_by(100)) {
            head.draw(&PathElement::new(
                [(x, 20), (x + 20, 20)],
                stroke(outcome.proxy),
            ))?;
            head.draw(&Text::new(label(outcome.proxy), (x + 26, 14), (FONT, 16)))?;
        }
        for (panel, area) in PANELS.iter().zip(body.split_evenly((PANELS.len(), 1))) {
            panel.draw(&area, scenario, &lines)?;
        }
        page.present()?;
    }
    Ok(svg)
}

impl Panel {
    fn draw(
        &self,
        area: &DrawingArea<SVGBackend, Shift>,
        scenario: &Scenario,
        lines: &[Line],
    ) -> Result<()> {
        let points = |line: &Line| -> Vec<_> {
            let points = line.points.iter();
            points
                .filter_map(|(at, measure)| Some((*at, (self.figure)(measure)?)))
                .collect()
        };
        let top = lines
            .iter()
            .flat_map(points)
            .fold(self.least_top, |top, (_, y)| top.max(y))
            * 1.05;
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, (FONT, 16))
            .margin_right(24)
            .margin_top(6)
            .x_label_area_size(26)
            .y_label_area_size(52)
            .build_cartesian_2d(0.0..scenario.duration.as_secs_f64(), 0.0..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style((FONT, 14))
            .y_labels(6)
            .x_label_formatter(&|seconds| format!("{seconds:.0} s"))
            .y_label_formatter(&|figure| format!("{figure:.0}"))
            .draw()?;
        let change = scenario.score.change.as_secs_f64();
        chart.draw_series(DashedLineSeries::new(
            [(change, 0.0), (change, top)],
            4,
            4,
            BLACK.mix(0.5).into(),
        ))?;
        for line in lines {
            chart.draw_series(LineSeries::new(points(line), stroke(line.proxy)))?;
        }
        Ok(())
    }
}

/// Colours that stay apart for colour-blind readers.
fn stroke(proxy: Option<Proxy>) -> ShapeStyle {
    match proxy {
        Some(Proxy::Tidegate) => RGBColor(0, 114, 178).stroke_width(3),
        Some(Proxy::Nginx) => RGBColor(0, 158, 115).stroke_width(2),
        Some(Proxy::Haproxy) => RGBColor(230, 159, 0).stroke_width(2),
        Some(Proxy::Envoy) => RGBColor(204, 121, 167).stroke_width(2),
        None => RGBColor(120, 120, 120).stroke_width(2),
    }
}
