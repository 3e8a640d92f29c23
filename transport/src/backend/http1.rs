//! A request to a backend over HTTP/1.1.

use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, header};
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::Instant;

use super::endpoint::Checkout;
use super::unaccepted::Unaccepted;
use super::{Attempt, Backend, NoHead};
use crate::body::{Body, Broken, Frame, Side};
use crate::fields;
use crate::http1::{self, Writer};
use crate::splice::Splice;
use crate::wire::Wire;

/// Pingora's own error would quote the response, so every failure to parse gets these words.
const NOT_HTTP1: NoHead = NoHead::Invalid(
    "its response is not valid HTTP/1 within 64 KiB and 256 fields; if it speaks HTTP/2 or TLS, write h2c:// or https://",
);

/// One request on an HTTP/1.1 connection, which it has to itself.
pub struct Http1Backend {
    writer: Writer,
    /// Parses the response. A tunnel has none.
    session: Option<HttpSession>,
    checkout: Checkout,
    method: Method,
    reused: bool,
    is_private: bool,
    request_ended: bool,
    /// What the request's body would be to a backend that answers without reading it.
    leftover: Leftover,
    rest: Rest,
    /// The backend has sent something, or has closed.
    has_news: bool,
    sent: Instant,
    /// How long the first head took.
    took: Option<Duration>,
    /// On a new connection, until the backend shows that it has accepted it.
    unaccepted: Option<Unaccepted>,
}

/// What is still to come of the response's body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Unknown,
    /// So many bytes, of which the parser may hold some that came with the head.
    Whole(u64),
    /// So many bytes, of which the parser holds none.
    Unread(u64),
    /// It has gone around the parser.
    Spliced,
}

/// A backend that answers without reading a body, and keeps the connection, takes the body for the
/// start of the next request. That is its own fault (RFC 9112, 9.3), but only a pool makes it
/// another client's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leftover {
    Nothing,
    /// It would spoil the next request. Servers leave a body unread when they redirect or refuse.
    Garbage,
    /// It could be answered in the next request's place.
    Request,
}

impl Leftover {
    fn of(start: &[u8]) -> Self {
        let start = start.trim_ascii_start();
        match start.iter().position(|byte| !byte.is_ascii_uppercase()) {
            Some(end @ 1..)
                if start[end..].starts_with(b" /") || start[end..].starts_with(b" http") =>
            {
                Self::Request
            }
            _ => Self::Garbage,
        }
    }
}

impl Http1Backend {
    /// Queues the attempt's head on `wire`. The backend's latency is counted from `sent`.
    pub fn start(
        wire: Wire,
        reused: bool,
        checkout: Checkout,
        attempt: &Attempt<'_>,
        sent: Instant,
    ) -> Self {
        let request = attempt.request;
        let method = request.head.method.clone();
        let mut session = HttpSession::new(wire.tap());
        if method == Method::HEAD || attempt.upgrade {
            brief(&mut session, &method, attempt.upgrade);
        }
        wire.begin_head(&[]);

        let mut writer = Writer::new(wire, attempt.account);
        let line = [
            method.as_str().as_bytes(),
            b" ",
            attempt.target(),
            b" HTTP/1.1",
        ];
        writer.head(&line, attempt.body, true, |emit| {
            emit(b"Host", attempt.host(checkout.authority()));
            (attempt.fields)(emit);
            if attempt.takes_trailers() {
                // `TE` is for one hop, so `Connection` must name it (RFC 9110, 10.1.4).
                emit(b"TE", b"trailers");
                emit(b"Connection", b"TE");
            }
        });
        Self {
            writer,
            session: Some(session),
            unaccepted: (!reused).then(|| checkout.pool().note_new(sent)),
            checkout,
            method,
            reused,
            is_private: attempt.is_private,
            request_ended: false,
            leftover: Leftover::Nothing,
            rest: Rest::Unknown,
            has_news: false,
            sent,
            took: None,
        }
    }
}

/// The parser must know of the two kinds of request that change how a response is framed (RFC 9112,
/// 6.3).
fn brief(session: &mut HttpSession, method: &Method, upgrade: bool) {
    let mut request = http::Request::new(());
    *request.method_mut() = method.clone();
    if upgrade {
        let any = header::HeaderValue::from_static("any");
        request.headers_mut().insert(header::UPGRADE, any);
    }
    let head = Box::new(RequestHeader::from(request.into_parts().0));
    // A tap discards what is written to it, at once.
    let _ = http1::poll_session(
        &mut Context::from_waker(Waker::noop()),
        session.write_request_header(head),
    );
}

impl Backend for Http1Backend {
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<(&ResponseHeader, Body), NoHead>> {
        let session = self.session.as_mut().ok_or(NOT_HTTP1)?;
        let wire = self.writer.wire();
        if !self.has_news {
            // The parser allocates before it reads, so it is called only when there is news. It
            // meets the end of the stream itself.
            ready!(wire.poll_fill_to(cx, 1));
            self.has_news = true;
        }
        if ready!(http1::poll_session(cx, session.read_response())).is_err() {
            if wire.head_bytes() > 0 {
                return Poll::Ready(Err(NOT_HTTP1));
            }
            if self.reused {
                self.checkout.pool().saw_early_close();
            }
            return Poll::Ready(Err(NoHead::Closed {
                reused: self.reused,
            }));
        }
        self.unaccepted = None;
        self.took.get_or_insert_with(|| self.sent.elapsed());
        let response = session.resp_header().ok_or(NOT_HTTP1)?;
        // A server that cannot parse a request line may quote it, and that may be the last body.
        let is_parse_error = matches!(response.status.as_u16(), 400 | 501)
            && fields::has_element(&response.headers, header::CONNECTION, "close");
        let may_hide = self.method.is_idempotent() || response.status == 501;
        if is_parse_error && may_hide && wire.follows_body() {
            return Poll::Ready(Err(NoHead::Closed { reused: true }));
        }
        // Any other coding would be lost when the body is framed anew (RFC 9112, 6.1).
        let mut codings = fields::elements(&response.headers, header::TRANSFER_ENCODING);
        if codings.any(|coding| !coding.eq_ignore_ascii_case(b"chunked")) {
            return Poll::Ready(Err(NoHead::Invalid(
                "it used a transfer coding other than chunked",
            )));
        }
        let body = super::body_of(response, &self.method, true);
        if body == Body::Tunnel {
            // A server may switch only to a protocol that was offered (RFC 9110, 7.8).
            if !session.was_upgraded() {
                return Poll::Ready(Err(NoHead::Invalid("it switched protocols unasked")));
            }
            self.writer.begin_tunnel();
        }
        if body == Body::Tunnel || !response.status.is_informational() {
            let is_chunked =
                body == Body::Streamed && response.headers.contains_key(header::TRANSFER_ENCODING);
            self.writer.wire().begin_body(is_chunked);
        }
        if let Body::Sized(length) = body {
            self.rest = Rest::Whole(length);
        }
        Poll::Ready(Ok((response, body)))
    }

    fn break_off(&mut self) {
        self.writer.break_off();
    }

    fn splice_to(&mut self, wire: &Wire) -> Option<Splice> {
        let Rest::Unread(length @ 1..) = self.rest else {
            return None;
        };
        Splice::new(self.writer.wire(), wire, length).inspect(|_| self.rest = Rest::Spliced)
    }

    fn may_decline(&self) -> bool {
        false
    }

    fn recycle(mut self: Box<Self>) -> Option<Wire> {
        // A connection persists only if both messages were read to their ends (RFC 9112, 9.3).
        let (session, wire) = (self.session.as_mut()?, self.writer.wire());
        let is_read = self.rest == Rest::Spliced || session.is_body_done();
        let is_whole = self.request_ended && self.writer.backlog() == 0 && is_read;
        session.respect_keepalive();
        if !is_whole || !session.will_keepalive() || !wire.with_unread(|it| it.is_empty()) {
            return None;
        }
        wire.end_message(0);
        wire.charge_to(None);
        if self.is_private {
            return Some(wire.clone());
        }
        let is_clean = match self.leftover {
            Leftover::Nothing => true,
            Leftover::Garbage => session.get_status().is_some_and(|it| it.as_u16() < 300),
            Leftover::Request => false,
        };
        if is_clean {
            wire.set_follows_body(self.leftover == Leftover::Garbage);
            let latency = self.took.unwrap_or_default();
            self.checkout.pool().put(wire.clone(), latency, self.reused);
        }
        None
    }
}

impl Side for Http1Backend {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Broken>> {
        let Some(session) = &mut self.session else {
            return http1::poll_tunnel(self.writer.wire(), cx);
        };
        if self.rest == Rest::Spliced {
            return Poll::Ready(Ok(Frame::End(None)));
        }
        let read = http1::poll_session(cx, session.read_body_bytes());
        if session.was_upgraded() {
            // That read took whatever came with the head. A tunnel needs no parser, nor its buffer.
            self.session = None;
            self.writer.wire().end_message(0);
            if read.is_pending() {
                return Poll::Ready(Ok(Frame::Data(Bytes::new())));
            }
        }
        let wire = self.writer.wire();
        Poll::Ready(Ok(match http1::frame(wire, ready!(read))? {
            Frame::End(_) => Frame::End(wire.end_message(0)),
            Frame::Data(data) => {
                if let Rest::Whole(length) | Rest::Unread(length) = self.rest {
                    self.rest = Rest::Unread(length.saturating_sub(data.len() as u64));
                }
                Frame::Data(data)
            }
        }))
    }

    fn send(&mut self, frame: Frame) {
        match &frame {
            Frame::Data(data) if self.leftover == Leftover::Nothing && !data.is_empty() => {
                self.leftover = Leftover::of(data);
            }
            Frame::Data(_) => {}
            Frame::End(_) => self.request_ended = true,
        }
        self.writer.send(frame);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.writer.poll_flush(cx)
    }

    fn backlog(&self) -> usize {
        self.writer.backlog()
    }
}
