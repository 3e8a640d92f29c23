//! The two listeners: TLS for the API server, and plain HTTP for probes and metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{Webhook, admission, exposition};

const MAX_CONNECTIONS: usize = 1024;
/// A review holds two objects, and the API server takes none above 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// For a handshake, and for a body.
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it is the one to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

const TEXT: &str = "text/plain; charset=utf-8";

type Reply = Response<Full<Bytes>>;

pub async fn serve_reviews(listener: TcpListener, acceptor: TlsAcceptor, webhook: &Arc<Webhook>) {
    accept(listener, |stream| {
        let (handshake, webhook) = (acceptor.accept(stream), Arc::clone(webhook));
        async move {
            if let Ok(Ok(stream)) = timeout(PATIENCE, handshake).await {
                converse(stream, |request| review(request, &webhook)).await;
            }
        }
    })
    .await;
}

pub async fn serve_admin(listener: TcpListener, webhook: &Arc<Webhook>) {
    accept(listener, |stream| {
        let webhook = Arc::clone(webhook);
        async move { converse(stream, |request| admin(request, &webhook)).await }
    })
    .await;
}

async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let served = serve(stream);
        tokio::spawn(async move {
            served.await;
            drop(slot);
        });
    }
}

async fn converse<F: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let reply = answer(request);
        async { Ok::<_, Infallible>(reply.await) }
    });
    // A broken connection is its caller's to report.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn review(request: Request<Incoming>, webhook: &Webhook) -> Reply {
    let (head, body) = request.into_parts();
    let Ok(Ok(body)) = timeout(PATIENCE, Limited::new(body, MAX_REVIEW_BYTES).collect()).await
    else {
        return reply(
            StatusCode::BAD_REQUEST,
            TEXT,
            "the body is too large or too slow\n",
        );
    };
    let body = body.to_bytes();
    let answer = match head.uri.path() {
        "/inject" => admission::review_pod(&body, webhook).await,
        "/validate" => admission::review_policy(&body, webhook).await,
        _ => return reply(StatusCode::NOT_FOUND, TEXT, "try /inject or /validate\n"),
    };
    match answer {
        Ok(answer) => reply(StatusCode::OK, "application/json", answer),
        Err(error) => reply(
            StatusCode::BAD_REQUEST,
            TEXT,
            format!("not an AdmissionReview: {error}\n"),
        ),
    }
}

async fn admin(request: Request<Incoming>, webhook: &Webhook) -> Reply {
    match request.uri().path() {
        "/readyz" if !webhook.certificate.is_loaded() => reply(
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            "no certificate yet\n",
        ),
        "/livez" | "/readyz" => reply(StatusCode::OK, TEXT, "ok\n"),
        "/metrics" => reply(
            StatusCode::OK,
            "text/plain; version=0.0.4",
            exposition::render(webhook),
        ),
        _ => reply(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /metrics, /livez or /readyz\n",
        ),
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
