//! The test origin: a scenario's backend, on a socket and in real time.
//!
//! A request says how much work it is, so that every proxy in a comparison faces the same requests.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tidegate_sim::backend::{Backend, Reply};
use tidegate_sim::scenario::BackendSpec;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout, timeout_at};

/// Microseconds of work. Without it a request takes the backend's mean service time.
pub const WORK_HEADER: &str = "x-work";

/// Answers at once with the requests held now and at the peak.
const STATUS_PATH: &str = "/origin/status";

const TOKEN_INTERVAL: Duration = Duration::from_millis(250);

type Body = Either<Full<Bytes>, Channel<Bytes>>;

pub struct Origin {
    start: Instant,
    service_time: Duration,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    backend: Backend,
    next_id: u64,
    waiting: HashMap<u64, mpsc::Sender<Reply>>,
}

/// Listens with a backlog deep enough that a burst of connections is never the bottleneck.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

impl Origin {
    /// The backend's changes are timed from `start`.
    pub fn new(spec: &BackendSpec, start: Instant) -> Arc<Self> {
        Arc::new(Self {
            start,
            service_time: spec.service_time,
            state: Mutex::new(State {
                backend: Backend::new(spec),
                next_id: 0,
                waiting: HashMap::new(),
            }),
            changed: Notify::new(),
        })
    }

    /// The most requests ever held, in work or waiting.
    pub fn peak(&self) -> usize {
        self.state().backend.peak()
    }

    /// Returns only if a connection cannot be accepted.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<Infallible> {
        tokio::select! {
            never = self.deliver_replies() => Ok(never),
            failure = self.accept(listener) => failure,
        }
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener) -> io::Result<Infallible> {
        loop {
            let (stream, _) = listener.accept().await?;
            let origin = self.clone();
            let service = service_fn(move |request| origin.clone().answer(request));
            // Clients that give up break their connections all the time, so errors are no news.
            let _ = stream.set_nodelay(true);
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn deliver_replies(&self) -> Infallible {
        loop {
            let due = self.state().deliver(self.start.elapsed());
            match due {
                Some(due) => drop(timeout_at(self.start + due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// A disconnect drops this future, and the work goes on without it.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        if request.uri().path() == STATUS_PATH {
            let backend = &self.state().backend;
            let status = serde_json::json!({"held": backend.held(), "peak": backend.peak()});
            return Ok(whole(StatusCode::OK, format!("{status}\n")));
        }
        let work = request.headers().get(WORK_HEADER);
        let work = work.and_then(|micros| micros.to_str().ok()?.parse().ok());
        let work = work.map_or(self.service_time, Duration::from_micros);
        let mut body = request.into_body();
        while body.frame().await.transpose()?.is_some() {}

        let (id, mut replies) = self.state().submit(self.start.elapsed(), work);
        self.changed.notify_one();
        Ok(match replies.recv().await {
            Some(Reply::Done) => whole(StatusCode::OK, "done\n"),
            Some(Reply::Busy) => whole(StatusCode::SERVICE_UNAVAILABLE, "busy\n"),
            Some(Reply::Error | Reply::Paused | Reply::Unreachable | Reply::Reset) | None => {
                whole(StatusCode::INTERNAL_SERVER_ERROR, "failed\n")
            }
            Some(Reply::FirstByte) => {
                let (tokens, body) = Channel::new(1);
                tokio::spawn(self.stream(id, replies, tokens));
                Response::new(Either::Right(body))
            }
        })
    }

    async fn stream(
        self: Arc<Self>,
        id: u64,
        mut replies: mpsc::Receiver<Reply>,
        mut tokens: Sender<Bytes>,
    ) {
        while tokens
            .send_data(Bytes::from_static(b"token\n"))
            .await
            .is_ok()
        {
            if timeout(TOKEN_INTERVAL, replies.recv()).await.is_ok() {
                return;
            }
        }
        let mut state = self.state();
        state.backend.cancel(self.start.elapsed(), id);
        state.waiting.remove(&id);
        self.changed.notify_one();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn submit(&mut self, now: Duration, work: Duration) -> (u64, mpsc::Receiver<Reply>) {
        // Room for a first byte and an end.
        let (sender, receiver) = mpsc::channel(2);
        self.next_id += 1;
        self.backend.submit(now, self.next_id, work);
        self.waiting.insert(self.next_id, sender);
        (self.next_id, receiver)
    }

    /// Hands out the replies that are due, and tells when the next one is.
    fn deliver(&mut self, now: Duration) -> Option<Duration> {
        while let Some(event) = self.backend.pop(now) {
            if let Some(sender) = self.waiting.remove(&event.id) {
                // The client may have left.
                let _ = sender.try_send(event.reply);
                if event.reply == Reply::FirstByte {
                    self.waiting.insert(event.id, sender);
                }
            }
        }
        self.backend.next_due()
    }
}

fn whole(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::new(text.into())));
    *response.status_mut() = status;
    response
}
