//! The client's side of a request, in HTTP/1 and HTTP/2.

pub mod http1;
pub mod http2;

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokio::time::Instant;

use crate::batch;
use crate::body::{Body, Frame, Side, may_have_body};
use crate::fields::{self, Emit};
use crate::timer::Alarm;
use crate::wire::Wire;

/// How long a client that owes bytes, or has bytes to take, may stay still while nobody else needs
/// what it holds. A paused video or a laptop's nap fits in this.
pub const PAUSE_TIMEOUT: Duration = Duration::from_secs(3600);

/// A client that is waiting for the response to one request.
pub trait Client: Side + Send + Sync {
    /// Sends a response's head. Any number of 1xx heads may come before the final one.
    fn send_head(&mut self, head: Head<'_>, fields: impl FnOnce(Emit<'_>));

    /// Its connection, if it has that to itself and writes to it itself.
    fn own_connection(&self) -> Option<&Wire> {
        None
    }

    /// Ready once the client seems to have left. Only for when its body is not being read.
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Breaks the response off, in a way that the client cannot mistake for its end.
    fn abort(&mut self);

    /// The same once the client has taken what was sent. HTTP/2 gives it the `reason`.
    fn break_off(&mut self, _reason: h2::Reason) {
        self.abort();
    }

    /// Leaves unanswered a request that no backend has seen, and ends the connection, so that the
    /// client dials again.
    fn send_away(&mut self) {
        self.abort();
    }
}

/// A response's head, without its fields.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
    pub body: Body,
}

impl Head<'_> {
    /// With the status's usual reason phrase.
    pub fn new(status: StatusCode, body: Body) -> Self {
        Self {
            status,
            reason: status.canonical_reason().unwrap_or_default(),
            body,
        }
    }
}

/// Sends a response that the gate made itself. It is dated (RFC 9110, 6.6.1), and no cache may keep it
/// (RFC 9111, 5.2.2.5).
pub fn respond(
    client: &mut impl Client,
    status: StatusCode,
    content_type: &str,
    body: Bytes,
    fields: impl FnOnce(Emit<'_>),
) {
    // A 204 has neither content nor a length (RFC 9110, 8.6).
    let framing = if may_have_body(status) {
        Body::Sized(body.len() as u64)
    } else {
        Body::None
    };
    client.send_head(Head::new(status, framing), |emit| {
        emit(
            b"Date",
            pingora_core::protocols::http::date::get_cached_date().as_bytes(),
        );
        if framing != Body::None {
            emit(b"Content-Type", content_type.as_bytes());
            fields::emit_number(b"Content-Length", body.len() as u64, emit);
        }
        emit(b"Cache-Control", b"no-store");
        fields(emit);
    });
    client.send(Frame::Data(body));
    client.send(Frame::End(None));
}

/// Waits until the client has taken all that was sent, and gives it up if it stalls.
pub async fn deliver(client: &mut impl Client, alarm: &mut Alarm) {
    // A shared connection's task batches its writes, and would send a head apart from a late body.
    if client.backlog() > 0 && client.own_connection().is_some() {
        batch::others_first().await;
    }
    let (mut backlog, mut moved_at) = (client.backlog(), None);
    let delivered = poll_fn(|cx| {
        if let Poll::Ready(flushed) = client.poll_flush(cx) {
            return Poll::Ready(flushed.is_ok());
        }
        let has_moved = std::mem::replace(&mut backlog, client.backlog()) > client.backlog();
        moved_at.take_if(|_| has_moved);
        let deadline = *moved_at.get_or_insert_with(Instant::now) + PAUSE_TIMEOUT;
        alarm.poll_until(cx, deadline).map(|()| false)
    });
    if !delivered.await {
        client.abort();
    }
}
