//! The admin listener. It only reads, and has a thread of its own, so it answers under any flood.

mod exposition;
pub mod hints;
pub mod meters;
mod status;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use metrics_exporter_prometheus::PrometheusHandle;
use miette::{IntoDiagnostic, Result};
use pingora_core::protocols::l4::stream::Stream;
use tokio::time::{Instant, sleep};

pub use self::exposition::install_recorder;
use crate::client::http1::Http1Client;
use crate::client::{self, Request};
use crate::clock::Alarm;
use crate::listen::roster::{Bounds, Member, Roster};
use crate::listen::socket::{Bound, Listener};
use crate::rollout;
use crate::service::Service;
use crate::transport::wire::Wire;

const BOUNDS: Bounds = Bounds {
    connections: 64,
    per_network: 64,
    handshakes: 0,
    descriptors: usize::MAX,
};
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const REVIEW_EVERY: Duration = Duration::from_millis(250);

const TEXT: &str = "text/plain; charset=utf-8";

pub struct Admin {
    pub service: Arc<Service>,
    pub clients: Arc<Roster>,
    pub metrics: PrometheusHandle,
    pub policy: rollout::StatusHandle,
    pub audit: rollout::Audit,
}

impl Admin {
    pub fn spawn(self, socket: Bound) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .into_diagnostic()?;
        let listener = {
            let _inside = runtime.enter();
            socket.into_listener().into_diagnostic()?
        };
        let admin = Arc::new(self);
        runtime.spawn(Arc::clone(&admin).review());
        let thread = std::thread::Builder::new().name("admin".into());
        thread
            .spawn(move || runtime.block_on(admin.accept_from(listener)))
            .into_diagnostic()?;
        Ok(())
    }

    /// The work that must happen whether or not anyone scrapes.
    async fn review(self: Arc<Self>) {
        let mut levels = std::collections::HashMap::new();
        loop {
            sleep(REVIEW_EVERY).await;
            self.metrics.run_upkeep();
            self.service.hints.review();
            for gate in self.service.engine.snapshot().upstreams {
                let before = levels.insert(gate.name.clone(), gate.brownout).unwrap_or(0);
                if before != gate.brownout {
                    self.audit.brownout(&gate.name, before, gate.brownout);
                }
            }
        }
    }

    async fn accept_from(self: Arc<Self>, listener: Listener) {
        let roster = Roster::new(BOUNDS);
        loop {
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((stream, _)) => {
                    if let Some(member) = roster.enter() {
                        tokio::spawn(Arc::clone(&self).serve(stream, member));
                    }
                }
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: Stream, member: Member) {
        let converse = async {
            let mut client = Http1Client::new(Wire::new(Box::new(stream)));
            let mut alarm = Alarm::default();
            while alarm
                .before(
                    Instant::now() + IDLE_TIMEOUT,
                    poll_fn(|cx| client.poll_next(cx)),
                )
                .await
                == Some(true)
                && let Some(request) = client.next_request(&mut alarm, HEAD_TIMEOUT).await
            {
                let _open = member.open_request();
                if self.service.is_stopping() {
                    client.close_after_response();
                }
                let (status, content_type, body) = self.answer(&request);
                client::respond(&mut client, status, content_type, body, |emit| {
                    emit(b"Allow", b"GET, HEAD")
                });
                client::deliver(&mut client, &mut alarm).await;
            }
            client.close(&mut alarm).await;
        };
        tokio::select! {
            () = converse => {}
            () = member.dismissed() => {}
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
        match request.head.uri.path() {
            "/readyz" if self.service.is_stopping() => {
                (StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n".into())
            }
            "/livez" | "/readyz" => (StatusCode::OK, TEXT, "ok\n".into()),
            "/status" => (
                StatusCode::OK,
                "application/json",
                status::render(self).into(),
            ),
            "/metrics" => (
                StatusCode::OK,
                "text/plain; version=0.0.4; charset=utf-8",
                exposition::render(self).into(),
            ),
            _ => (
                StatusCode::NOT_FOUND,
                TEXT,
                "try /status, /metrics, /livez or /readyz\n".into(),
            ),
        }
    }
}
