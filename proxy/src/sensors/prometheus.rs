//! Reads one gauge from a Prometheus endpoint.

use std::error::Error;

use http::{StatusCode, Uri};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::protocols::l4::stream::Stream;
use pingora_http::RequestHeader;
use tidegate_policy::document::{Name, Sensor, Unit};
use tokio::net::TcpStream;

use super::{Sample, TIMEOUT};

const MAX_PAGE_BYTES: usize = 16 * 1024 * 1024;

pub async fn scrape(url: &str, sensor: &Sensor, unit: Unit) -> Result<Sample, String> {
    let page = tokio::time::timeout(TIMEOUT, fetch(url)).await;
    let page = page.map_err(|_| format!("{url} gave no answer in {TIMEOUT:?}"))?;
    let page = page.map_err(|error| format!("{url}: {error}"))?;
    sample(&String::from_utf8_lossy(&page), sensor, unit)
}

fn sample(page: &str, sensor: &Sensor, unit: Unit) -> Result<Sample, String> {
    let total = sum(page, sensor).ok_or_else(|| format!("there is no value for {sensor}"))?;
    let name = sensor.gauge.as_ref().map_or("", Name::as_str);
    let is_counter = page
        .lines()
        .any(|line| line.split_whitespace().eq(["#", "TYPE", name, "counter"]));
    match unit {
        _ if !is_counter => Ok(Sample::Level(total)),
        Unit::PerSecond | Unit::BytesPerSecond => Ok(Sample::Total {
            total,
            per_unit: 1.0,
        }),
        _ => Err(format!(
            "{name} is a counter, which only grows: give its budget a rate"
        )),
    }
}

async fn fetch(url: &str) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
    let url: Uri = url.parse()?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, url.port_u16().unwrap_or(80))).await?;
    let mut session = HttpSession::new(Box::new(Stream::from(stream)));
    let target = url.path_and_query().map_or("/", |target| target.as_str());
    let mut request = RequestHeader::build("GET", target.as_bytes(), None)?;
    request.insert_header("Host", url.authority().map_or("", |host| host.as_str()))?;
    request.insert_header("Accept", "text/plain; version=0.0.4")?;
    request.insert_header("Connection", "close")?;
    session.write_request_header(Box::new(request)).await?;
    session
        .read_response()
        .await
        .map_err(|_| "no valid response")?;
    if let Some(status) = session
        .get_status()
        .filter(|status| *status != StatusCode::OK)
    {
        return Err(status.to_string().into());
    }
    let mut page = Vec::new();
    while let Some(more) = session.read_body_ref().await? {
        page.extend_from_slice(more);
        if page.len() > MAX_PAGE_BYTES {
            return Err("the page is over 16 MiB".into());
        }
    }
    Ok(page)
}

/// `None` if no series matches, or one is not a number.
fn sum(page: &str, sensor: &Sensor) -> Option<f64> {
    let gauge = sensor.gauge.as_ref().map(Name::as_str)?;
    let has_labels = |labels: &str| {
        sensor.labels.iter().all(|(name, value)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            ['{', ',', ' ']
                .iter()
                .any(|before| labels.contains(&format!("{before}{name}=\"{value}\"")))
        })
    };
    let values = page.lines().filter_map(|line| {
        let series = line
            .strip_prefix(gauge)
            .filter(|rest| rest.starts_with(['{', ' ']))?;
        // A label's value may hold a brace, and what follows the labels cannot.
        let (labels, rest) = series.rsplit_once('}').unwrap_or(("", series));
        let value = rest
            .split_whitespace()
            .next()
            .filter(|_| has_labels(labels))?;
        Some(value.parse().unwrap_or(f64::NAN))
    });
    values
        .reduce(|sum, value| sum + value)
        .filter(|sum| sum.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = r#"# TYPE lag gauge
lag{topic="a",partition="0"} 1
lag{topic="a",partition="1"} 2e1 1700000000000
lag{topic="b, {c}",partition="0"} 300
lag_total 4000
vllm:waiting 5.0
broken NaN
"#;

    #[test]
    fn a_counter_is_read_as_a_rate_or_not_at_all() {
        let sensor = tidegate_policy::document::read("{gauge: sent_total}").unwrap();
        let read = |unit| sample("# TYPE sent_total counter\nsent_total 5e9\n", &sensor, unit);
        assert_eq!(
            read(Unit::BytesPerSecond),
            Ok(Sample::Total {
                total: 5e9,
                per_unit: 1.0
            })
        );
        assert!(read(Unit::Bytes).is_err());
    }

    #[test]
    fn the_matching_series_of_exactly_that_gauge_are_added_up() {
        for (keys, expected) in [
            ("gauge: lag", Some(321.0)),
            ("gauge: lag, labels: {topic: a}", Some(21.0)),
            ("gauge: lag, labels: {topic: 'b, {c}'}", Some(300.0)),
            ("gauge: 'vllm:waiting'", Some(5.0)),
            ("gauge: lag, labels: {topic: z}", None),
            ("gauge: broken", None),
        ] {
            let sensor = tidegate_policy::document::read(&format!("{{{keys}}}")).unwrap();
            assert_eq!(sum(PAGE, &sensor), expected, "{keys}");
        }
    }
}
