//! One stream of an HTTP/2 connection from a client.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Method, header};
use pingora_core::protocols::http::authority::validate_request_authority;
use pingora_http::RequestHeader;

use super::problem::Problem;
use super::{Client, Head, Request};
use crate::transport::fields::{self, Emit};
use crate::transport::http2::{self, Writer};
use crate::transport::wire::Wire;
use crate::transport::{Body, Broken, Frame, Side};

pub struct Http2Client {
    wire: Wire,
    body: RecvStream,
    respond: SendResponse<Bytes>,
    /// From the final head on.
    writer: Option<Writer>,
    is_head: bool,
    broken: bool,
}

impl Http2Client {
    pub fn accept(
        request: http::Request<RecvStream>,
        respond: SendResponse<Bytes>,
        wire: Wire,
    ) -> (Self, Result<Request, Problem>) {
        let (parts, body) = request.into_parts();
        let client = Self {
            is_head: parts.method == Method::HEAD,
            wire,
            body,
            respond,
            writer: None,
            broken: false,
        };
        let request = client.check(parts.into());
        (client, request)
    }

    /// Whether the stream ended before the client had an answer.
    pub fn was_cancelled(&self) -> bool {
        self.broken && self.writer.is_none()
    }

    fn check(&self, head: RequestHeader) -> Result<Request, Problem> {
        let has_host = head.uri.authority().is_some() || head.headers.contains_key(header::HOST);
        if !has_host || validate_request_authority(&head).is_err() {
            return Err(Problem::Malformed(
                ":authority is missing, or differs from Host",
            ));
        }
        if head.headers.get_all(header::CONTENT_LENGTH).iter().count() > 1 {
            return Err(Problem::Malformed("Content-Length is given more than once"));
        }
        // The h2 crate resets a stream whose data differs from its Content-Length.
        let body = match fields::content_length(&head.headers) {
            Some(length @ 1..) => Body::Sized(length),
            None if !self.body.is_end_stream() => Body::Streamed,
            None | Some(0) => Body::None,
        };
        Request {
            head,
            body,
            verbatim_target: None,
        }
        .checked()
    }
}

impl Side for Http2Client {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Broken>> {
        http2::poll_frame(&mut self.body, cx)
    }

    fn send(&mut self, frame: Frame) {
        if let Some(writer) = &mut self.writer {
            writer.send(frame);
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        match &mut self.writer {
            _ if self.broken => Poll::Ready(Err(Broken)),
            Some(writer) => {
                // Bytes handed to a connection that is not moving would escape the buffer's bounds.
                if writer.backlog() > 0 && writer.poll_reset(cx).is_pending() {
                    ready!(self.wire.poll_unblocked(cx));
                }
                writer.poll_flush(cx)
            }
            None => Poll::Ready(Ok(())),
        }
    }

    fn backlog(&self) -> usize {
        self.writer.as_ref().map_or(0, Writer::backlog)
    }
}

impl Client for Http2Client {
    fn send_head(&mut self, head: Head<'_>, fields: impl FnOnce(Emit<'_>)) {
        let mut response = http::Response::new(());
        *response.status_mut() = head.status;
        *response.headers_mut() = fields::collect(fields);
        if head.status.is_informational() {
            self.broken |= self.respond.send_informational(response).is_err();
            return;
        }
        let ends = self.is_head || head.body == Body::None;
        match self.respond.send_response(response, ends) {
            Ok(stream) => self.writer = Some(Writer::new(stream, ends)),
            Err(_) => self.broken = true,
        }
    }

    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.writer {
            _ if self.broken => Poll::Ready(()),
            Some(writer) => writer.poll_reset(cx),
            None => self.respond.poll_reset(cx).map(|_| ()),
        }
    }

    fn abort(&mut self) {
        self.respond.send_reset(h2::Reason::INTERNAL_ERROR);
        self.broken = true;
    }
}
