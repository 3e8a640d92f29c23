//! A connection that Pingora's HTTP/1 parser reads from while the relay writes to it.
//!
//! A Pingora session owns its stream, and a write on it cannot be interrupted to read. So the
//! session gets a [`Tap`], a second handle to the same connection.

mod parsing;
mod tap;
mod trailers;

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use http::HeaderMap;
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use self::parsing::Parsing;
pub use self::tap::Tap;
use crate::body::{BROKEN, Broken};
use crate::descriptors::Descriptor;
use crate::link::Link;
use crate::memory::{Account, BUDGET, Charge};
use crate::timer::Alarm;

/// The largest head that either peer may send. Browsers stop at about half of this.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
/// One TLS record, and nearly every head.
const READ_BYTES: usize = 16 * 1024;

/// A shared handle to a connection, which closes when the last handle goes.
#[derive(Clone, Debug)]
pub struct Wire(Arc<Mutex<Shared>>);

#[derive(Debug)]
struct Shared {
    stream: Box<dyn Link>,
    /// Received, and not yet given to a reader.
    unread: BytesMut,
    parsing: Parsing,
    /// For those two.
    charge: Option<Charge>,
    blocked_since: Option<Instant>,
    /// Who waits for that to end.
    blocked: Vec<Waker>,
    /// The last request on it had a body, which the peer may have left unread.
    follows_body: bool,
    _descriptor: Descriptor,
}

impl Shared {
    /// Many peers close without TLS's `close_notify`. HTTP's framing shows a message that was cut
    /// short, except one that ends by closing, which every client then takes as whole (RFC 9112, 9.8).
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(
            match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                result => result,
            },
        )
    }

    /// The buffer is on the stack, so that an idle connection holds none.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(self.poll_read(cx, &mut buffer))?;
        self.unread.extend_from_slice(buffer.filled());
        self.settle();
        Poll::Ready(Ok(buffer.filled().len()))
    }

    /// Reads for a [`Tap`].
    fn poll_deliver(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Pingora's own bound is 1 MiB.
        if self.parsing.is_overlong() {
            return Poll::Ready(Err(io::Error::other("the head is too large")));
        }
        self.parsing.asked();
        self.settle();
        let before = buffer.filled().len();
        if self.unread.is_empty() && !BUDGET.is_tight() {
            ready!(self.poll_read(cx, buffer))?;
        } else {
            if self.unread.is_empty() {
                ready!(self.poll_fill(cx))?;
            }
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..count]);
            self.unread.advance(count);
        }
        self.parsing.gave(&buffer.filled()[before..]);
        self.settle();
        Poll::Ready(Ok(()))
    }

    /// Brings the charge up to date.
    fn settle(&mut self) {
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        if let Some(charge) = &mut self.charge {
            charge.set(self.unread.capacity() + self.parsing.held());
        }
    }
}

impl Wire {
    /// Takes over `stream`, and counts its descriptor.
    pub fn new(stream: Box<dyn Link>) -> Self {
        Self(Arc::new(Mutex::new(Shared {
            stream,
            unread: BytesMut::new(),
            parsing: Parsing::Nothing,
            charge: None,
            blocked_since: None,
            blocked: Vec::new(),
            follows_body: false,
            _descriptor: Descriptor::count(),
        })))
    }

    /// Whether the last request on it had a body, which the peer may have left unread.
    pub fn follows_body(&self) -> bool {
        self.0.lock().follows_body
    }

    /// Notes that, as the connection returns to its pool.
    pub fn set_follows_body(&self, follows_body: bool) {
        self.0.lock().follows_body = follows_body;
    }

    /// Says who pays for what is received from now on.
    pub fn charge_to(&self, account: Option<&Account>) {
        self.change(|shared| shared.charge = account.map(|account| account.charge(0)));
    }

    /// For an HTTP/1 session, which only parses: what it writes goes nowhere.
    pub fn tap(&self) -> Stream {
        Box::new(Tap {
            wire: self.clone(),
            writes: false,
        })
    }

    /// For an HTTP/2 connection, which does its own writing.
    pub fn stream(&self) -> Tap {
        Tap {
            wire: self.clone(),
            writes: true,
        }
    }

    /// Reads more into the unread bytes and returns how many, or 0 at the end.
    pub fn poll_fill(&self, cx: &mut Context<'_>) -> Poll<Result<usize, Broken>> {
        self.0.lock().poll_fill(cx).map_err(|_| BROKEN)
    }

    /// Reads until at least `bytes` are unread. False if the connection ends first.
    pub fn poll_fill_to(&self, cx: &mut Context<'_>, bytes: usize) -> Poll<bool> {
        let mut shared = self.0.lock();
        while shared.unread.len() < bytes {
            if !matches!(ready!(shared.poll_fill(cx)), Ok(1..)) {
                return Poll::Ready(false);
            }
        }
        Poll::Ready(true)
    }

    /// Lends out the bytes that were received and that no reader has taken.
    pub fn with_unread<T>(&self, look: impl FnOnce(&mut BytesMut) -> T) -> T {
        self.change(|shared| look(&mut shared.unread))
    }

    /// Returns bytes that a parser took beyond the end of its message.
    pub fn put_back(&self, mut bytes: BytesMut) {
        self.with_unread(|unread| {
            bytes.unsplit(std::mem::take(unread));
            *unread = bytes;
        });
    }

    /// A parser is about to read a head, of which it has been handed `start`. Its reads fail once
    /// it has had [`MAX_HEAD_BYTES`].
    pub fn begin_head(&self, start: &[u8]) {
        self.change(|shared| shared.parsing = Parsing::Head(start.to_vec()));
    }

    /// How many bytes the parser has had of that head.
    pub fn head_bytes(&self) -> usize {
        match &self.0.lock().parsing {
            Parsing::Head(given) => given.len(),
            Parsing::Nothing | Parsing::Body { .. } => 0,
        }
    }

    /// The head is whole, and a body follows.
    pub fn begin_body(&self, is_chunked: bool) {
        self.change(|shared| {
            if let Parsing::Head(given) = std::mem::take(&mut shared.parsing) {
                shared.parsing = Parsing::Body {
                    largest_read: given.len(),
                    tail: is_chunked.then_some(given),
                    is_spent: false,
                };
            }
        });
    }

    /// The parser has taken a step in a chunked body. A step that gives no data is inside a
    /// chunk's line or the trailers.
    pub fn parsed_chunk(&self, gave_data: bool) {
        if let Parsing::Body { is_spent, .. } = &mut self.0.lock().parsing {
            *is_spent = gave_data;
        }
    }

    /// The message is whole, and the parser has read `beyond` more bytes. Returns its trailers.
    pub fn end_message(&self, beyond: usize) -> Option<Box<HeaderMap>> {
        match self.change(|shared| std::mem::take(&mut shared.parsing)) {
            Parsing::Body {
                tail: Some(tail), ..
            } => trailers::parse(&tail[..tail.len().saturating_sub(beyond)]),
            _ => None,
        }
    }

    /// Whether a reader would have to wait: the peer has sent nothing that is unread, and has not
    /// closed. It costs no system call unless the runtime has seen the socket become readable.
    pub fn is_quiet(&self) -> bool {
        let mut shared = self.0.lock();
        let cx = &mut Context::from_waker(Waker::noop());
        shared.unread.is_empty() && shared.poll_fill(cx).is_pending()
    }

    /// Writes as much of `bytes` as the connection takes, and advances past it.
    pub fn poll_write(
        &self,
        cx: &mut Context<'_>,
        bytes: &mut impl Buf,
    ) -> Poll<Result<(), Broken>> {
        let mut shared = self.0.lock();
        while bytes.has_remaining() {
            match ready!(Pin::new(&mut shared.stream).poll_write(cx, bytes.chunk())) {
                Ok(0) | Err(_) => return Poll::Ready(Err(BROKEN)),
                Ok(written) => bytes.advance(written),
            }
        }
        Pin::new(&mut shared.stream)
            .poll_flush(cx)
            .map_err(|_| BROKEN)
    }

    /// Lends out the socket, if the connection is plain TCP.
    pub(crate) fn with_tcp<T>(&self, act: impl FnOnce(&TcpStream) -> T) -> Option<T> {
        self.0.lock().stream.plain_tcp().map(act)
    }

    /// What the link itself holds while a write is blocked.
    pub fn write_buffer_bytes(&self) -> usize {
        self.0.lock().stream.write_buffer_bytes()
    }

    /// Tells the peer that nothing more will be sent. It may still send.
    pub fn poll_finish(&self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        let mut shared = self.0.lock();
        Pin::new(&mut shared.stream)
            .poll_shutdown(cx)
            .map_err(|_| BROKEN)
    }

    /// Ends the connection under whoever is using it, as if the peer had left.
    pub fn sever(&self) {
        // It fails only if the connection has ended already.
        let _ = net::shutdown(self.0.lock().stream.socket(), net::Shutdown::Both);
    }

    /// Whether closing sends a reset, so that the peer cannot take a stream that was cut for a whole one.
    pub fn reset_on_close(&self, resets: bool) {
        let linger = resets.then_some(Duration::ZERO);
        // It fails only if the connection has ended already.
        let _ = net::sockopt::set_socket_linger(self.0.lock().stream.socket(), linger);
    }

    /// Asks the kernel whether the peer has sent nothing, not even its goodbye.
    pub fn is_silent(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        net::recv(self.0.lock().stream.socket(), &mut [0; 1], flags) == Err(Errno::AGAIN)
    }

    /// Since when the peer has taken nothing of what a [`Wire::stream`] has to write.
    pub fn blocked_since(&self) -> Option<Instant> {
        self.0.lock().blocked_since
    }

    /// Ready unless a write of a [`Wire::stream`] is waiting for the peer.
    pub fn poll_unblocked(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.0.lock();
        if shared.blocked_since.is_none() {
            return Poll::Ready(());
        }
        if !shared
            .blocked
            .iter()
            .any(|waker| waker.will_wake(cx.waker()))
        {
            shared.blocked.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Frees all that has been received.
    pub fn discard_input(&self) {
        self.change(|shared| (shared.parsing, shared.unread) = Default::default());
    }

    /// Says goodbye, and drops what the peer still sends until it closes too, or has been silent for
    /// `quiet`. Closing with input unread would send a reset, which destroys what the peer has yet
    /// to receive (RFC 9112, 9.6).
    pub async fn linger(&self, quiet: Duration) {
        self.discard_input();
        let mut alarm = Alarm::default();
        if let Some(Ok(())) = alarm
            .within(quiet, poll_fn(|cx| self.poll_finish(cx)))
            .await
        {
            while let Some(Ok(1..)) = alarm.within(quiet, poll_fn(|cx| self.poll_fill(cx))).await {
                self.with_unread(BytesMut::clear);
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let mut shared = self.0.lock();
        let result = change(&mut shared);
        shared.settle();
        result
    }
}
