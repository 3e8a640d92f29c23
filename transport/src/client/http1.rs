//! An HTTP/1 connection from a client: one request after another.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, Method, StatusCode, Version, header};
use pingora_core::protocols::http::v1::server::HttpSession;

use super::{Client, Head};
use crate::body::{BROKEN, Body, Broken, Frame, Side, may_have_body};
use crate::fields::{self, Emit};
use crate::http1::{self, Writer};
use crate::memory::Account;
use crate::request::{Request, RequestError};
use crate::timer::Alarm;
use crate::wire::{MAX_HEAD_BYTES, Wire};

/// Many clients send their whole body before they read. One that was answered early may go on for
/// this long, as long as it never pauses for [`LINGER_QUIET`], which is nginx's figure.
const LINGER: Duration = Duration::from_secs(600);
/// The longest pause in that, and the longest wait for a goodbye to be written.
const LINGER_QUIET: Duration = Duration::from_secs(5);

/// The server's side of an HTTP/1 connection.
pub struct Http1Client {
    writer: Writer,
    reader: Reader,
    is_http10: bool,
    is_head: bool,
    is_tunnel: bool,
    keep_alive: bool,
    /// False while it is unknown where the client's input ends.
    in_step: bool,
    aborted: bool,
    /// It has had no final head since it connected, or since its latest request began.
    is_unanswered: bool,
}

enum Reader {
    /// The request has been read to its end.
    Done,
    Body(Box<HttpSession>),
    /// The body has been read, and these trailers are yet to be taken.
    Trailers(Box<HeaderMap>),
    Tunnel,
}

impl Http1Client {
    /// Takes over `wire`. `account` pays for what is buffered in either direction.
    pub fn new(wire: Wire, account: &Account) -> Self {
        Self {
            writer: Writer::new(wire, account),
            is_unanswered: true,
            reader: Reader::Done,
            is_http10: false,
            is_head: false,
            is_tunnel: false,
            keep_alive: true,
            in_step: true,
            aborted: false,
        }
    }

    pub(crate) fn wire(&self) -> &Wire {
        self.writer.wire()
    }

    fn is_read(&self) -> bool {
        matches!(self.reader, Reader::Done | Reader::Trailers(_))
    }

    /// Ready with true at the first byte of another request, or false if there will be none.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        while self.keep_alive && self.is_read() {
            let has_begun = self.wire().with_unread(|unread| {
                // Some clients end a body with a line break that they did not count (RFC 9112, 2.2).
                unread.advance(
                    unread
                        .iter()
                        .take_while(|byte| b"\r\n".contains(byte))
                        .count(),
                );
                !unread.is_empty()
            });
            if has_begun {
                (self.reader, self.is_unanswered) = (Reader::Done, true);
                return Poll::Ready(true);
            }
            if !matches!(ready!(self.wire().poll_fill(cx)), Ok(1..)) {
                self.aborted = true;
                break;
            }
        }
        Poll::Ready(false)
    }

    /// Reads the head that has begun, which may take as long as is `allowed`. After an error the
    /// caller sends one response, and the connection serves no more.
    pub async fn next_request(
        &mut self,
        alarm: &mut Alarm,
        allowed: Duration,
    ) -> Result<Request, RequestError> {
        let read = alarm.within(allowed, self.read_request()).await;
        let read = read.unwrap_or(Err(RequestError::ClientTooSlow));
        read.inspect_err(|_| (self.keep_alive, self.in_step) = (false, false))
    }

    async fn read_request(&mut self) -> Result<Request, RequestError> {
        self.is_head = false;
        let mut start = self.read_request_line().await?;
        let verbatim_target = mask_target(&mut start)?;

        let mut session = HttpSession::new(self.wire().tap());
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        self.wire().begin_head(&start);
        session.set_pipelined_prefix(start);
        match session.read_request().await {
            Ok(Some(size)) if size <= MAX_HEAD_BYTES => {}
            Ok(_) => return Err(RequestError::HeadTooLarge),
            Err(error) => return Err(self.explain(&error)),
        }

        let body = body_of(&session)?;
        let keep_alive = session.will_keepalive();
        // This fixes the framing. From here on the session has no use for the head.
        let is_done = session.is_body_done();
        let blank = http::Request::new(()).into_parts().0.into();
        let head = std::mem::replace(session.req_header_mut(), blank);
        self.is_http10 = head.version == Version::HTTP_10;
        self.is_head = head.method == Method::HEAD;
        // RFC 9112, 3.2 requires a 400 for this.
        if !self.is_http10 && !head.headers.contains_key(header::HOST) {
            return Err(RequestError::Malformed("HTTP/1.1 needs a Host header"));
        }
        let request = Request {
            head,
            body,
            verbatim_target,
        }
        .checked()?;
        if is_done {
            self.retire(session);
        } else {
            self.wire().begin_body(body == Body::Streamed);
            self.reader = Reader::Body(Box::new(session));
        }
        self.keep_alive = keep_alive;
        Ok(request)
    }

    /// Everything received so far, once that includes the first line.
    async fn read_request_line(&mut self) -> Result<BytesMut, RequestError> {
        let mut searched = 0;
        loop {
            let found = self.wire().with_unread(|unread| {
                if !unread.first().is_some_and(u8::is_ascii_alphabetic) {
                    return Err(RequestError::Malformed("this is not plain HTTP"));
                }
                if memchr::memchr(b'\n', &unread[searched..]).is_some() {
                    return Ok(Some(std::mem::take(unread)));
                }
                searched = unread.len();
                if searched >= MAX_HEAD_BYTES {
                    return Err(RequestError::HeadTooLarge);
                }
                Ok(None)
            })?;
            if let Some(start) = found {
                return Ok(start);
            }
            if !matches!(poll_fn(|cx| self.wire().poll_fill(cx)).await, Ok(1..)) {
                return Err(RequestError::Malformed("the request line is incomplete"));
            }
        }
    }

    /// Pingora's own message quotes the request, so it is neither shown nor logged.
    fn explain(&self, error: &pingora_core::Error) -> RequestError {
        let cause = error.root_cause().downcast_ref::<httparse::Error>();
        if self.wire().head_bytes() >= MAX_HEAD_BYTES
            || cause == Some(&httparse::Error::TooManyHeaders)
        {
            return RequestError::HeadTooLarge;
        }
        RequestError::Malformed(match cause {
            Some(httparse::Error::Version) => "only HTTP/1.0, HTTP/1.1 and HTTP/2 are spoken",
            Some(httparse::Error::HeaderName) => "a header's name is invalid",
            Some(httparse::Error::HeaderValue) => "a header's value is invalid",
            Some(_) => "the head is not valid HTTP",
            None => "the head is incomplete, or its Host, target or body length is ambiguous",
        })
    }

    /// Takes back what the session read beyond its request, and readies what is read next.
    fn retire(&mut self, mut session: HttpSession) {
        session.set_server_keepalive(Some(0));
        let mut cx = Context::from_waker(std::task::Waker::noop());
        // With the body read, this has nothing to wait for.
        let beyond = match http1::poll_session(&mut cx, session.reuse()) {
            Poll::Ready(Ok(Some(rest))) => rest.into_parts().1.unwrap_or_default(),
            _ => BytesMut::new(),
        };
        self.reader = match self.wire().end_message(beyond.len()) {
            _ if self.is_tunnel => Reader::Tunnel,
            Some(trailers) => Reader::Trailers(trailers),
            None => Reader::Done,
        };
        if !beyond.is_empty() {
            self.wire().put_back(beyond);
        }
    }

    /// Whether it waits for a response of which it has been sent nothing.
    pub fn is_unanswered(&self) -> bool {
        self.is_unanswered
    }

    /// Makes the next response the last, and has it say so.
    pub fn close_after_response(&mut self) {
        self.keep_alive = false;
    }

    /// Frees what is held of the request in hand, whose response is the last.
    pub fn forget_request(&mut self) {
        (self.reader, self.keep_alive, self.in_step) = (Reader::Done, false, false);
        self.wire().discard_input();
    }

    /// Ends the connection in stages, so that unread input cannot destroy the last response (RFC 9112,
    /// 9.6).
    pub async fn close(self, alarm: &mut Alarm) {
        if self.aborted {
            return;
        }
        let wire = self.wire().clone();
        let is_read = self.in_step && self.is_read() && wire.with_unread(|it| it.is_empty());
        drop(self);
        if is_read {
            let finish = poll_fn(|cx| wire.poll_finish(cx));
            alarm.within(LINGER_QUIET, finish).await;
        } else {
            alarm
                .within(LINGER, Box::pin(wire.linger(LINGER_QUIET)))
                .await;
        }
    }
}

/// Checks the request line, and hides from the parser the bytes that it refuses in a target although
/// browsers, curl and most servers pass them. Returns the target if it hid any. The line's grammar is
/// in RFC 9112, 3.
fn mask_target(start: &mut [u8]) -> Result<Option<Bytes>, RequestError> {
    let end = memchr::memchr(b'\n', start).unwrap_or(start.len());
    let mut spaces = memchr::memchr_iter(b' ', &start[..end]);
    // Pingora would escape a space or a control character, and so change the target.
    let (Some(before), Some(after), None) = (spaces.next(), spaces.next(), spaces.next()) else {
        return Err(RequestError::Malformed(
            "the request line is not METHOD TARGET VERSION",
        ));
    };
    let target = &mut start[before + 1..after];
    let is_forbidden = |byte: &u8| byte.is_ascii_control() || *byte == b'#';
    let is_masked = |byte: &u8| matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..);
    if !target
        .iter()
        .any(|byte| is_forbidden(byte) || is_masked(byte))
    {
        return Ok(None);
    }
    if target.iter().any(is_forbidden) {
        return Err(RequestError::Malformed(
            "the target holds a control character or a fragment",
        ));
    }
    let verbatim = Bytes::copy_from_slice(target);
    target
        .iter_mut()
        .filter(|byte| is_masked(byte))
        .for_each(|byte| *byte = b'^');
    Ok(Some(verbatim))
}

/// The framing of the request's body. Any that two parsers could read differently is refused, since
/// that is how requests are smuggled (RFC 9112, 11.2).
fn body_of(session: &HttpSession) -> Result<Body, RequestError> {
    let headers = &session.req_header().headers;
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    let Some(coding) = codings.next() else {
        let mut lines = headers.get_all(header::CONTENT_LENGTH).iter();
        return match (lines.next(), lines.next()) {
            (None, _) => Ok(Body::None),
            (Some(line), None) if !line.as_bytes().contains(&b',') => {
                Ok(match fields::content_length(headers) {
                    None | Some(0) => Body::None,
                    Some(length) => Body::Sized(length),
                })
            }
            // A recipient may reject a length that is repeated (RFC 9110, 8.6).
            _ => Err(RequestError::Malformed(
                "Content-Length is given more than once",
            )),
        };
    };
    // Without a final `chunked` the length is unknown (RFC 9112, 6.3), and another coding before it
    // would be lost when the body is framed anew.
    if !coding.as_bytes().eq_ignore_ascii_case(b"chunked") || codings.next().is_some() {
        return Err(RequestError::Malformed(
            "the only Transfer-Encoding supported is chunked",
        ));
    }
    // Both together may be rejected (RFC 9112, 6.1). Pingora drops Content-Length then, so only the
    // raw head shows it.
    let raw = session.get_headers_raw_bytes();
    let mut lines = raw.split(|&byte| byte == b'\n');
    if lines.any(|line| fields::starts_with(line, "content-length:")) {
        return Err(RequestError::Malformed(
            "both Transfer-Encoding and Content-Length are given",
        ));
    }
    Ok(Body::Streamed)
}

impl Side for Http1Client {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Broken>> {
        let session = match &mut self.reader {
            Reader::Done => return Poll::Ready(Ok(Frame::End(None))),
            Reader::Trailers(trailers) => {
                let trailers = std::mem::take(trailers);
                self.reader = Reader::Done;
                return Poll::Ready(Ok(Frame::End(Some(trailers))));
            }
            Reader::Tunnel => return http1::poll_tunnel(self.writer.wire(), cx),
            Reader::Body(session) => session,
        };
        let read = ready!(http1::poll_session(cx, session.read_body_bytes()));
        let frame = http1::frame(self.writer.wire(), read)?;
        if session.is_body_done()
            && let Reader::Body(session) = std::mem::replace(&mut self.reader, Reader::Done)
        {
            self.retire(*session);
        }
        match frame {
            Frame::Data(_) => Poll::Ready(Ok(frame)),
            Frame::End(_) => self.poll_frame(cx),
        }
    }

    fn send(&mut self, frame: Frame) {
        self.writer.send(frame);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        if self.aborted {
            return Poll::Ready(Err(BROKEN));
        }
        self.writer.poll_flush(cx)
    }

    fn backlog(&self) -> usize {
        self.writer.backlog()
    }
}

impl Client for Http1Client {
    fn send_head(&mut self, head: Head<'_>, fields: impl FnOnce(Emit<'_>)) {
        // The response to HEAD ends with its head, whatever that says (RFC 9112, 6.3).
        let body = if self.is_head { Body::None } else { head.body };
        let connection: Option<&[u8]> = if head.status == StatusCode::SWITCHING_PROTOCOLS {
            // A body that is still unread comes first.
            if self.is_read() {
                self.reader = Reader::Tunnel;
            }
            self.is_tunnel = true;
            self.keep_alive = false;
            Some(b"Upgrade")
        } else if head.status.is_informational() {
            // An HTTP/1.0 client must be sent no 1xx (RFC 9110, 15.2).
            if self.is_http10 {
                return;
            }
            None
        } else {
            // HTTP/1.0 has no chunks (RFC 9112, 6.1), and persists only if both sides say so (9.3).
            let ends_by_closing = self.is_http10 && body == Body::Streamed;
            self.keep_alive &= self.is_read() && !ends_by_closing;
            match (self.keep_alive, self.is_http10) {
                (false, _) => Some(b"close"),
                (true, true) => Some(b"keep-alive"),
                (true, false) => None,
            }
        };
        self.is_unanswered &= head.status.is_informational() && !self.is_tunnel;
        // HTTP/2 can end a response with its head. Here that would read as "until I close"
        // (RFC 9112, 6.3).
        let must_say_empty = head.body == Body::None && !self.is_head && may_have_body(head.status);
        let line = [
            b"HTTP/1.1 ",
            head.status.as_str().as_bytes(),
            b" ",
            head.reason.as_bytes(),
        ];
        self.writer.head(&line, body, !self.is_http10, |emit| {
            let mut has_length = false;
            fields(&mut |name, value| {
                has_length |= must_say_empty && name.eq_ignore_ascii_case(b"content-length");
                emit(name, value);
            });
            if must_say_empty && !has_length {
                emit(b"Content-Length", b"0");
            }
            if let Some(connection) = connection {
                emit(b"Connection", connection);
            }
        });
    }

    fn own_connection(&self) -> Option<&Wire> {
        Some(self.wire())
    }

    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Whatever arrives is a pipelined request, and is kept for its turn (RFC 9112, 9.3.2).
        match self.wire().poll_fill_to(cx, MAX_HEAD_BYTES) {
            Poll::Ready(false) => Poll::Ready(()),
            Poll::Ready(true) | Poll::Pending => Poll::Pending,
        }
    }

    fn abort(&mut self) {
        self.keep_alive = false;
        self.aborted = true;
        self.writer.discard();
    }

    fn break_off(&mut self, _: h2::Reason) {
        self.keep_alive = false;
        self.writer.break_off();
    }
}
