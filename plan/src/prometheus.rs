//! History from Prometheus's `query_range`.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use crate::history::{History, Samples, shown};
use crate::{Error, Result, fail};

/// The region of a series that has no such label.
const ONLY_REGION: &str = "all";

#[derive(Deserialize)]
struct Answer {
    data: Matrix,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Vec<(f64, String)>,
}

/// The parameters that ask for each whole hour's peak, in the `hours` before the Unix time `now`.
pub fn parameters(query: &str, now: u64, hours: usize) -> [(&'static str, String); 4] {
    let end = now - now % 3600;
    let start = end.saturating_sub(3600 * (hours as u64).saturating_sub(1));
    [
        // The line break ends any comment.
        ("query", format!("max_over_time(({query}\n)[1h:1m])")),
        ("start", start.to_string()),
        ("end", end.to_string()),
        ("step", "3600".into()),
    ]
}

pub fn read(answer: &[u8], region_label: &str) -> Result<History> {
    let answer: Answer = serde_json::from_slice(answer)
        .map_err(|_| Error("the answer is not one of Prometheus's; check the URL".into()))?;
    if answer.data.result.is_empty() {
        fail!("no series matches; load the recording rules, or give --query");
    }
    let mut samples = Samples::default();
    let warnings = answer.warnings.iter().take(10);
    samples
        .notes
        .extend(warnings.map(|it| format!("Prometheus warns: {}", shown(it))));
    let mut seen = HashMap::new();
    for Series { metric, values } in &answer.data.result {
        let region = metric.get(region_label).map_or(ONLY_REGION, String::as_str);
        if let Some(other) = seen.insert(region, metric) {
            fail!(
                "the series {other:?} and {metric:?} are of one region; make --query select or sum one service by its region, or give --region-label"
            );
        }
        for (time, value) in values {
            // A point stands for the hour that ends at it.
            if let Some(demand) = value.parse().ok().filter(|it: &f64| it.is_finite()) {
                samples.add(region, (*time as i64).saturating_sub(1), demand)?;
            }
        }
    }
    samples.finish()
}
