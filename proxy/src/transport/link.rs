//! The kinds of connection: TCP, a Unix socket, or TLS over either.

use std::fmt::Debug;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use pingora_core::protocols::{Stream, l4};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

pub trait Link: AsyncRead + AsyncWrite + Debug + Send + Unpin {
    fn descriptor(&self) -> RawFd;
}

/// A link without TLS.
///
/// Pingora's own stream reads the clock at each wait and spends a system call on closing, so it is
/// used only under TLS, which needs it.
pub trait Socket: Link {
    fn for_tls(self: Box<Self>) -> l4::stream::Stream;
}

impl Link for TcpStream {
    fn descriptor(&self) -> RawFd {
        self.as_raw_fd()
    }
}

impl Socket for TcpStream {
    fn for_tls(self: Box<Self>) -> l4::stream::Stream {
        (*self).into()
    }
}

impl Link for UnixStream {
    fn descriptor(&self) -> RawFd {
        self.as_raw_fd()
    }
}

impl Socket for UnixStream {
    fn for_tls(self: Box<Self>) -> l4::stream::Stream {
        (*self).into()
    }
}

impl Link for Stream {
    fn descriptor(&self) -> RawFd {
        self.id()
    }
}

/// The link that a TLS handshake has made.
pub fn secured(stream: Stream) -> Box<dyn Link> {
    Box::new(stream)
}

/// The options of every TCP connection. An accepted one inherits them from its listener.
pub fn tune(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // Finds peers that vanished from under a quiet session.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    // Without this the kernel holds megabytes for a slow reader, unbounded by the gate and hiding
    // how slow it is.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(2 * super::CHUNK_BYTES as u32)?;
    Ok(())
}
