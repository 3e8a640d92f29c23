//! The admin listener. It only reads, and has a thread of its own, so it answers under any flood.

mod advice;
mod culprits;
mod dashboard;
mod exposition;
mod history;
mod reported;
mod review;
mod status;
mod text;
mod view;
mod webhook;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use metrics_exporter_prometheus::PrometheusHandle;
use miette::{IntoDiagnostic, Result};
use parking_lot::Mutex;
use tidegate_transport::client::http1::Http1Client;
use tidegate_transport::listen::socket::{Bound, Listener};
use tidegate_transport::listen::table::{Bounds, ConnectionTable, Registration};
use tidegate_transport::listen::{self, proxy_protocol};
use tidegate_transport::memory::Account;
use tidegate_transport::{Alarm, Fetcher, Link, Request, Wire, client};

pub use self::exposition::install_recorder;
use self::history::History;
use self::status::{Reader, Status};
use self::view::View;
use crate::rollout::{self, Rollout};
use crate::service::Service;
use crate::telemetry::incident::Incidents;

/// Room for every scraper, probe and operator, at little cost to the clients' descriptors.
const BOUNDS: Bounds = Bounds {
    connections: 64,
    per_network: 64,
    handshakes: 0,
    descriptors: usize::MAX,
};
/// A head that takes longer only keeps one of those few connections from others.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the usual scrape intervals, so that a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// All that the admin listener's pages are made from.
pub struct Admin {
    service: Arc<Service>,
    clients: Arc<ConnectionTable>,
    metrics: PrometheusHandle,
    policy: rollout::StatusHandle,
    audit: rollout::AuditLog,
    history: Mutex<History>,
    incidents: Mutex<Incidents>,
}

impl Admin {
    /// `clients` are the connections of the other listeners. An incident opens once the state has been
    /// critical for `incident_after`.
    pub fn new(
        service: Arc<Service>,
        clients: Arc<ConnectionTable>,
        metrics: PrometheusHandle,
        rollout: &Rollout,
        incident_after: Duration,
    ) -> Self {
        Self {
            service,
            clients,
            metrics,
            policy: rollout.status(),
            audit: rollout.audit(),
            history: Mutex::default(),
            incidents: Mutex::new(Incidents::new(incident_after)),
        }
    }

    /// Starts the thread that serves `socket`, and that posts incidents to `webhook`.
    pub fn spawn(self, socket: Bound, webhook: Option<Fetcher>) -> Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .into_diagnostic()?;
        let listener = {
            let _inside = runtime.enter();
            socket.into_listener().into_diagnostic()?
        };
        let admin = Arc::new(self);
        runtime.spawn(review::keep_reviewing(Arc::clone(&admin), webhook));
        let thread = std::thread::Builder::new().name("admin".into());
        let serve = Arc::clone(&admin).accept_from(listener);
        (thread.spawn(move || runtime.block_on(serve))).into_diagnostic()?;
        Ok(admin)
    }

    /// `/status` for the control socket.
    pub fn owners_json(&self) -> String {
        Status::read(self, Reader::Owner).json()
    }

    /// `/status.txt` for the control socket.
    pub fn owners_text(&self) -> String {
        text::render(&View::new(&Status::read(self, Reader::Owner)))
    }

    /// The shapes alone, for the control socket.
    pub fn shapes_json(&self) -> String {
        // Nothing in it can fail to serialise.
        serde_json::to_string(&self.service.shapes.report()).unwrap_or_default()
    }

    async fn accept_from(self: Arc<Self>, listener: Listener) {
        let table = ConnectionTable::new(BOUNDS);
        loop {
            let stream = listener.accept().await;
            if let Some(registration) = table.enter() {
                tokio::spawn(Arc::clone(&self).serve(stream, registration));
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: Box<dyn Link>, registration: Registration) {
        let converse = async {
            let mut alarm = Alarm::default();
            let skipped = proxy_protocol::skip(stream);
            let Some(Ok(stream)) = alarm.within(IDLE_TIMEOUT, skipped).await else {
                return;
            };
            let mut client = Http1Client::new(Wire::new(stream), &Account::unbudgeted());
            while alarm
                .within(IDLE_TIMEOUT, poll_fn(|cx| client.poll_next(cx)))
                .await
                == Some(true)
            {
                let request = match client.next_request(&mut alarm, HEAD_TIMEOUT).await {
                    Ok(request) => request,
                    Err(error) => {
                        listen::reject(&*self.service, &mut client, error);
                        client::deliver(&mut client, &mut alarm).await;
                        break;
                    }
                };
                let _open = registration.open_request();
                if self.service.is_stopping() {
                    client.close_after_response();
                }
                let (status, content_type, body) = self.answer(&request);
                client::respond(&mut client, status, content_type, body, |emit| {
                    emit(b"Allow", b"GET, HEAD");
                    emit(b"X-Content-Type-Options", b"nosniff");
                    emit(
                        b"Content-Security-Policy",
                        dashboard::CONTENT_SECURITY_POLICY.as_bytes(),
                    );
                });
                client::deliver(&mut client, &mut alarm).await;
            }
            client.close(&mut alarm).await;
        };
        tokio::select! {
            () = converse => {}
            () = registration.dismissed() => {}
        }
    }

    fn answer(&self, request: &Request) -> (StatusCode, &'static str, Bytes) {
        if ![Method::GET, Method::HEAD].contains(&request.head.method) {
            return (
                StatusCode::METHOD_NOT_ALLOWED,
                TEXT,
                "the admin listener only reads\n".into(),
            );
        }
        let status = || Status::read(self, Reader::Anyone);
        let (content_type, page) = match request.head.uri.path() {
            // After an upgrade the successor serves, and a probe may have kept its connection.
            "/readyz" if self.service.is_stopping() && !self.service.successor.serves() => {
                return (StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n".into());
            }
            "/livez" | "/readyz" => (TEXT, "ok\n".into()),
            "/status" => ("application/json", status().json()),
            "/status.txt" => (TEXT, text::render(&View::new(&status()))),
            "/metrics" => (METRICS, exposition::render(self)),
            "/" => {
                let page = dashboard::render(&View::new(&status()), &self.history.lock());
                ("text/html; charset=utf-8", page)
            }
            "/dashboard.css" => ("text/css; charset=utf-8", dashboard::STYLE.into()),
            "/dashboard.js" => ("text/javascript; charset=utf-8", dashboard::SCRIPT.into()),
            _ => {
                let others = "try /, /status, /metrics, /livez or /readyz\n";
                return (StatusCode::NOT_FOUND, TEXT, others.into());
            }
        };
        (StatusCode::OK, content_type, page.into())
    }
}
