//! The open-loop load driver.
//!
//! A request goes out at its scheduled time whatever became of the earlier ones, and its latency
//! counts from that time, so a stalled server cannot hide by slowing the driver down.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tidegate_sim::scenario::Scenario;
use tidegate_sim::traffic::{Clients, Ending, Log, Request};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep_until, timeout, timeout_at};

use crate::origin::WORK_HEADER;

/// A reply that has begun and then stays silent this long has failed.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

type Client = hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>;

pub struct Driver<'a> {
    pub scenario: &'a Scenario,
    pub seed: u64,
    /// One address for each of the scenario's gates.
    pub targets: &'a [SocketAddr],
    /// Starts each line of progress.
    pub label: &'a str,
    pub progress_every: Duration,
}

pub struct Driven {
    pub log: Log,
    /// The 99th percentile of how far behind its schedule the driver sent.
    pub lateness: Duration,
}

impl Driver<'_> {
    pub async fn run(&self, start: Instant) -> io::Result<Driven> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client =
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
        let body = self
            .scenario
            .traffic
            .iter()
            .map(|source| source.body.as_u64())
            .max();
        let body = Bytes::from(vec![b'x'; body.unwrap_or(0) as usize]);

        let mut clients = Clients::new(self.scenario, self.seed);
        let mut exchanges = JoinSet::new();
        let mut delays = Vec::new();
        let mut progress = Progress::default();
        let mut ticks = interval_at(start + self.progress_every, self.progress_every);
        while clients.next_due().is_some() || !exchanges.is_empty() {
            let due = clients.next_due();
            tokio::select! {
                () = sleep_until(start + due.unwrap_or_default()), if due.is_some() => {
                    while let Some(request) = clients.pop(start.elapsed()) {
                        delays.push(start.elapsed() - request.at);
                        let message = self.message(&request, &body).map_err(io::Error::other)?;
                        exchanges.spawn(exchange(client.clone(), message, request, start));
                    }
                }
                Some(ended) = exchanges.join_next() => {
                    let (request, end, ending) = ended?;
                    progress.count(ending);
                    clients.finish(&request, end, ending);
                }
                tick = ticks.tick() => std::mem::take(&mut progress).print(self, tick - start),
            }
        }
        delays.sort_unstable();
        Ok(Driven {
            log: clients.into_log(),
            lateness: delays
                .get(delays.len() * 99 / 100)
                .copied()
                .unwrap_or_default(),
        })
    }

    fn message(&self, request: &Request, body: &Bytes) -> http::Result<http::Request<Full<Bytes>>> {
        let (scenario, address) = (self.scenario, self.targets[request.gate]);
        let mut message = http::Request::builder()
            .method(request.method(scenario))
            .uri(format!("http://{address}{}", request.target(scenario)))
            .header(WORK_HEADER, request.work.as_micros().to_string())
            .header("x-forwarded-for", request.client().to_string())
            .body(Full::new(body.slice(..request.body_bytes(scenario))))?;
        message.headers_mut().extend(request.headers(scenario));
        Ok(message)
    }
}

/// Giving up closes the connection, as a real client's timeout does.
async fn exchange(
    client: Client,
    message: http::Request<Full<Bytes>>,
    request: Request,
    start: Instant,
) -> (Request, Duration, Ending) {
    let ending = match timeout_at(start + request.deadline, begin(client, message)).await {
        Err(_) => Ending::TimedOut,
        Ok(None) => Ending::Failed,
        Ok(Some((head, body))) => {
            let first_byte = start.elapsed();
            match (head.status, finish(body).await) {
                (status, Some(())) if status.is_success() => Ending::Served { first_byte },
                (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, _) => {
                    let seconds = head.headers.get(RETRY_AFTER);
                    let seconds = seconds.and_then(|text| text.to_str().ok()?.parse::<u16>().ok());
                    let retry_after = seconds.map(|seconds| Duration::from_secs(seconds.into()));
                    Ending::Refused { retry_after }
                }
                _ => Ending::Failed,
            }
        }
    };
    (request, start.elapsed(), ending)
}

/// Waits for the first bytes of the reply's body.
async fn begin(
    client: Client,
    message: http::Request<Full<Bytes>>,
) -> Option<(http::response::Parts, Incoming)> {
    let (head, mut body) = client.request(message).await.ok()?.into_parts();
    body.frame().await.transpose().ok()?;
    Some((head, body))
}

async fn finish(mut body: Incoming) -> Option<()> {
    while let Some(frame) = timeout(LONGEST_SILENCE, body.frame()).await.ok()? {
        frame.ok()?;
    }
    Some(())
}

/// Requests that ended since the last line of progress.
#[derive(Default)]
struct Progress {
    served: u32,
    refused: u32,
    lost: u32,
}

impl Progress {
    fn count(&mut self, ending: Ending) {
        match ending {
            Ending::Served { .. } => self.served += 1,
            Ending::Refused { .. } => self.refused += 1,
            Ending::Failed | Ending::TimedOut => self.lost += 1,
        }
    }

    fn print(self, driver: &Driver, now: Duration) {
        let [served, refused, lost] = [self.served, self.refused, self.lost]
            .map(|count| f64::from(count) / driver.progress_every.as_secs_f64());
        // Nobody may be reading.
        let _ = writeln!(
            io::stderr(),
            "{:<8} {:>3} s {served:>6.0}/s served in time {refused:>6.0}/s refused {lost:>6.0}/s lost",
            driver.label,
            now.as_secs(),
        );
    }
}
