//! Moves a body from one plain TCP connection to another inside the kernel, with `splice(2)`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};

use rustix::pipe::{self, PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::descriptors::Descriptor;
use crate::wire::Wire;

/// What a pipe holds. Four times the default, for fewer system calls.
const PIPE_BYTES: usize = 256 * 1024;
/// Bounds what slow readers can hold in pipes to 8 MiB and 64 descriptors. Further bodies are copied.
static PIPES: Semaphore = Semaphore::const_new(32);

/// The rest of a body of known length, on its way through a pipe.
pub struct Splice {
    from: Wire,
    to: Wire,
    pipe: Pipe,
    /// Bytes of the body that have not entered the pipe.
    unread: u64,
    /// Bytes in the pipe.
    held: usize,
}

/// The end of a [`Splice`] that has gone away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    Sender,
    Receiver,
}

impl Splice {
    /// For the next `length` bytes of `from`. `None` if they must be copied.
    pub(crate) fn new(from: &Wire, to: &Wire, length: u64) -> Option<Self> {
        let is_plain = |wire: &Wire| wire.with_tcp(|_| ()).is_some();
        if !is_plain(from) || !is_plain(to) || from.with_unread(|unread| !unread.is_empty()) {
            return None;
        }
        Some(Self {
            pipe: Pipe::open()?,
            from: from.clone(),
            to: to.clone(),
            unread: length,
            held: 0,
        })
    }

    /// Whether it waits for the receiver, and not for the sender.
    pub fn is_blocked(&self) -> bool {
        self.held > 0
    }

    /// Whether the receiver has taken all of it.
    pub fn is_done(&self) -> bool {
        self.unread == 0 && self.held == 0
    }

    /// Passes on up to `most` bytes, and returns how many the receiver has taken. Not to be called
    /// once it is done.
    pub fn poll(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<Result<usize, Lost>> {
        let Pipe { inlet, outlet, .. } = &self.pipe;
        // A full pipe gives the same error as an empty socket, so only an empty pipe is filled.
        if self.held == 0 {
            let wanted = self.unread.min(PIPE_BYTES as u64) as usize;
            let fill = |socket: &TcpStream| splice(socket, inlet, wanted);
            self.held =
                ready!(poll_io(&self.from, cx, Interest::READABLE, fill)).ok_or(Lost::Sender)?;
            self.unread -= self.held as u64;
        }
        let drain = |socket: &TcpStream| splice(outlet, socket, self.held.min(most));
        let taken =
            ready!(poll_io(&self.to, cx, Interest::WRITABLE, drain)).ok_or(Lost::Receiver)?;
        self.held -= taken;
        Poll::Ready(Ok(taken))
    }
}

struct Pipe {
    inlet: OwnedFd,
    outlet: OwnedFd,
    _counted: (SemaphorePermit<'static>, [Descriptor; 2]),
}

impl Pipe {
    fn open() -> Option<Self> {
        let permit = PIPES.try_acquire().ok()?;
        let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // A user who is over the kernel's allowance gets pipes too small to save anything.
        pipe::fcntl_setpipe_size(&inlet, PIPE_BYTES).ok()?;
        Some(Self {
            inlet,
            outlet,
            _counted: (permit, [Descriptor::count(), Descriptor::count()]),
        })
    }
}

fn splice(from: impl AsFd, to: impl AsFd, bytes: usize) -> io::Result<usize> {
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    Ok(pipe::splice(from, None, to, None, bytes, flags)?)
}

/// What `act` moves once the socket is ready for it. `None` if the connection has ended.
fn poll_io(
    wire: &Wire,
    cx: &mut Context<'_>,
    interest: Interest,
    act: impl Fn(&TcpStream) -> io::Result<usize>,
) -> Poll<Option<usize>> {
    let poll = |socket: &TcpStream| loop {
        let ready = ready!(match interest.is_readable() {
            true => socket.poll_read_ready(cx),
            false => socket.poll_write_ready(cx),
        });
        match ready.and_then(|()| socket.try_io(interest, || act(socket))) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            moved => return Poll::Ready(moved.ok().filter(|&bytes| bytes > 0)),
        }
    };
    wire.with_tcp(poll).unwrap_or(Poll::Ready(None))
}
