//! The bodies of an HTTP/2 stream, to and from either peer.

use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;

use super::{Broken, Frame};

/// How much a peer may send on one stream before the gate reads it.
pub const STREAM_WINDOW_BYTES: u32 = 256 * 1024;

/// Well above a browser's burst of assets, and a busy gRPC channel's calls.
pub const MAX_STREAMS: u32 = 1024;

/// Covers every stream's window, so that the bodies of waiting streams never stall admitted ones.
pub const CONNECTION_WINDOW_BYTES: u32 = STREAM_WINDOW_BYTES * MAX_STREAMS;

pub fn poll_frame(body: &mut RecvStream, cx: &mut Context<'_>) -> Poll<Result<Frame, Broken>> {
    Poll::Ready(Ok(match ready!(body.poll_data(cx)) {
        Some(data) => {
            let data = data.map_err(|_| Broken)?;
            // It fails only on a stream that has ended, which the next read reports.
            let _ = body.flow_control().release_capacity(data.len());
            Frame::Data(data)
        }
        None => {
            let trailers = ready!(body.poll_trailers(cx)).map_err(|_| Broken)?;
            Frame::End(trailers.map(Box::new))
        }
    }))
}

#[derive(Debug)]
pub struct Writer {
    stream: SendStream<Bytes>,
    backlog: BytesMut,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Open,
    Ending(Option<Box<HeaderMap>>),
    Ended,
}

impl Writer {
    /// `ended` says that the head closed the stream.
    pub fn new(stream: SendStream<Bytes>, ended: bool) -> Self {
        Self {
            stream,
            backlog: BytesMut::new(),
            stage: if ended { Stage::Ended } else { Stage::Open },
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.len()
    }

    pub fn send(&mut self, frame: Frame) {
        match (frame, &self.stage) {
            (Frame::Data(data), Stage::Open) if self.backlog.is_empty() => {
                self.backlog = data.into()
            }
            (Frame::Data(data), Stage::Open) => self.backlog.extend_from_slice(&data),
            (Frame::End(trailers), Stage::Open) => self.stage = Stage::Ending(trailers),
            (_, Stage::Ending(_) | Stage::Ended) => {}
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        if matches!(self.stage, Stage::Ended) {
            return Poll::Ready(Ok(()));
        }
        if self.poll_reset(cx).is_ready() {
            return Poll::Ready(Err(Broken));
        }
        while !self.backlog.is_empty() {
            self.stream.reserve_capacity(self.backlog.len());
            while self.stream.capacity() == 0 {
                ready!(self.stream.poll_capacity(cx))
                    .ok_or(Broken)?
                    .map_err(|_| Broken)?;
            }
            let count = self.stream.capacity().min(self.backlog.len());
            let data = self.backlog.split_to(count).freeze();
            let last = self.backlog.is_empty() && matches!(self.stage, Stage::Ending(None));
            self.stream.send_data(data, last).map_err(|_| Broken)?;
            if last {
                self.stage = Stage::Ended;
            }
        }
        self.backlog = BytesMut::new();
        if let Stage::Ending(trailers) = &mut self.stage {
            let sent = match trailers.take() {
                Some(trailers) => self.stream.send_trailers(*trailers),
                None => self.stream.send_data(Bytes::new(), true),
            };
            self.stage = Stage::Ended;
            sent.map_err(|_| Broken)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once the peer has reset the stream, or the connection has gone.
    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_reset(cx).map(|_| ())
    }

    pub fn reset(&mut self, reason: h2::Reason) {
        self.stream.send_reset(reason);
        self.backlog = BytesMut::new();
        self.stage = Stage::Ended;
    }
}
