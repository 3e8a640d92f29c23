//! The backend's side of a request, in HTTP/1 and HTTP/2.
//!
//! An [`Attempt`] takes a connection from the pool of an [`Endpoint`], or has the [`Dialer`] make
//! one, and sends the head on it. The [`Backend`] that results carries the rest of the exchange.

mod attempt;
mod dial;
mod endpoint;
mod http1;
mod http2;
mod keep_alive;
mod pool;
mod unaccepted;

use std::task::{Context, Poll};

use http::{Method, StatusCode};
use pingora_http::ResponseHeader;

pub use self::attempt::{Attempt, NoStart};
pub use self::dial::Dialer;
pub(crate) use self::dial::connect;
pub use self::endpoint::Endpoint;
use crate::body::{Body, Side, may_have_body};
use crate::fields;
use crate::splice::Splice;
use crate::wire::Wire;

/// A backend that has been sent a request's head.
pub trait Backend: Side + Send {
    /// The next response head, informational or final, and what follows it.
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<(&ResponseHeader, Body), NoHead>>;

    /// Tells the backend that the request's body will not be completed.
    fn break_off(&mut self);

    /// Accounts for what has arrived of a response that is not being read.
    fn read_ahead(&mut self, _cx: &mut Context<'_>) {}

    /// Hands the rest of a body over, to be sent on `wire` as it is. `None` if it must be read as usual.
    /// When the splice is done, the next frame is the end.
    fn splice_to(&mut self, _wire: &Wire) -> Option<Splice> {
        None
    }

    /// Whether it may yet say that it has not acted on the request.
    fn may_decline(&self) -> bool;

    /// Keeps the connection for another request, if it can serve one. A private one is returned
    /// and never pooled. Dropping closes it.
    fn recycle(self: Box<Self>) -> Option<Wire>;
}

/// Why no response came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoHead {
    /// The backend said that it has not acted on the request (RFC 9113, 8.7).
    Unprocessed,
    /// The same, of this one stream, on a connection that it keeps.
    RefusedStream,
    /// The same, and that it wants it over HTTP/1.1.
    Http1Required,
    /// It reset the stream, and may have acted.
    Reset(h2::Reason),
    /// The connection ended before any byte of a response.
    Closed { reused: bool },
    /// What came was not a whole, valid head. The cause is for the operator.
    Invalid(&'static str),
}

impl NoHead {
    /// In words for the operator's log.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Unprocessed | Self::RefusedStream => "it declined the request",
            Self::Http1Required => "it asked for HTTP/1.1, which this request cannot use",
            Self::Reset(_) => "it reset the stream",
            Self::Closed { .. } => "it closed the connection without a response",
            Self::Invalid(cause) => cause,
        }
    }
}

/// What follows a response's head. `is_open` says whether the protocol leaves room for a body. The
/// rules are those of RFC 9112, 6.3.
fn body_of(response: &ResponseHeader, method: &Method, is_open: bool) -> Body {
    match (response.status, fields::content_length(&response.headers)) {
        (StatusCode::SWITCHING_PROTOCOLS, _) => Body::Tunnel,
        (status, _) if !may_have_body(status) || method == Method::HEAD || !is_open => Body::None,
        (_, Some(length)) => Body::Sized(length),
        (_, None) => Body::Streamed,
    }
}
