//! Reads the start of a request's body before admission, so that a slow client holds no seat.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::buffers::{Buffers, Lease};
use crate::client::problem::Problem;
use crate::client::{Client, Head, Request, STALL_TIMEOUT};
use crate::clock::Alarm;
use crate::transport::{Body, Frame};

/// A body up to this size is read whole before admission, and a larger one this far.
pub const SMALL_BODY_BYTES: usize = 64 * 1024;

/// Some clients send no more until the backend has spoken: after `Expect: 100-continue`, or in a
/// two-way stream. They look just like a client that drips, so only this many at a time go ahead
/// with a small body unfinished.
pub const EARLY_STARTS: usize = 2;

/// How long a body of unknown length is given to end before it is taken for a stream.
const STREAM_AFTER: Duration = Duration::from_millis(100);

/// The part of a body that is in hand.
pub struct Intake<'a> {
    pub data: Bytes,
    /// The end, if the whole body is in hand.
    pub end: Option<Frame>,
    /// The gate has sent `100 Continue` itself.
    pub continued: bool,
    pub early_start: Option<SemaphorePermit<'a>>,
    lease: Lease<'a>,
}

impl<'a> Intake<'a> {
    /// Nothing read.
    pub fn skipped(request: &Request, buffers: &'a Buffers) -> Self {
        Self {
            data: Bytes::new(),
            end: (request.body == Body::None).then_some(Frame::End(None)),
            continued: false,
            early_start: None,
            lease: buffers.lease(),
        }
    }

    pub async fn read(
        &mut self,
        client: &mut impl Client,
        request: &Request,
        early_starts: &'a Semaphore,
        alarm: &mut Alarm,
    ) -> Result<(), Problem> {
        if request.expects_continue() {
            self.early_start = early_starts.try_acquire().ok();
            if self.early_start.is_some() {
                return Ok(());
            }
            client.send_head(Head::new(StatusCode::CONTINUE, Body::None), |_| {});
            self.continued = true;
        }
        let mut early_start = pin!(async {
            if request.body != Body::Streamed {
                return std::future::pending().await;
            }
            tokio::time::sleep(STREAM_AFTER).await;
            early_starts.acquire().await.ok()
        });
        let mut data = BytesMut::new();
        let mut deadline = Instant::now() + STALL_TIMEOUT;
        poll_fn(|cx| {
            // A client that has left shows in the read.
            let _ = client.poll_flush(cx);
            while let Poll::Ready(frame) = client.poll_frame(cx) {
                match frame.map_err(|_| BROKEN_BODY)? {
                    Frame::Data(more) => data.extend_from_slice(&more),
                    end @ Frame::End(_) => self.end = Some(end),
                }
                let has_room = self.lease.cover(data.len()) && data.len() <= SMALL_BODY_BYTES;
                if self.end.is_some() || !has_room {
                    return Poll::Ready(Ok(()));
                }
                deadline = Instant::now() + STALL_TIMEOUT;
            }
            if let Poll::Ready(permit) = early_start.as_mut().poll(cx) {
                self.early_start = permit;
                return Poll::Ready(Ok(()));
            }
            alarm
                .poll_until(cx, deadline)
                .map(|()| Err(Problem::ClientTooSlow))
        })
        .await?;
        self.data = data.freeze();
        Ok(())
    }

    /// The body's framing, with its length if that has become known.
    pub fn body(&self, request: &Request) -> Body {
        let is_http2 = request.head.version == http::Version::HTTP_2;
        match (request.body, &self.end) {
            (Body::Streamed, Some(Frame::End(None))) if is_http2 => {
                Body::Sized(self.data.len() as u64)
            }
            (body, _) => body,
        }
    }
}

pub const BROKEN_BODY: Problem = Problem::Malformed("the body is cut short or wrongly framed");
