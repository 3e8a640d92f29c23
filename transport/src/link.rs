//! The kinds of connection: TCP, a Unix socket, or TLS over either.

use std::fmt::Debug;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

/// Two full records: half of rustls's default, since every slow reader holds this much.
const TLS_WRITE_BUFFER_BYTES: usize = 32 * 1024;

/// A stream of bytes to a peer, with a socket at the bottom.
pub trait Link: AsyncRead + AsyncWrite + Debug + Send + Unpin {
    /// The socket at the bottom.
    fn socket(&self) -> BorrowedFd<'_>;

    /// The same, if it is TCP and nothing stands between.
    fn plain_tcp(&self) -> Option<&TcpStream> {
        None
    }

    /// How much it takes from a writer before the socket does.
    fn write_buffer_bytes(&self) -> usize {
        0
    }
}

impl Link for TcpStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }

    fn plain_tcp(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Link for UnixStream {
    fn socket(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Link for BufReader<Box<dyn Link>> {
    fn socket(&self) -> BorrowedFd<'_> {
        self.get_ref().socket()
    }
}

impl Link for TlsStream<Box<dyn Link>> {
    fn socket(&self) -> BorrowedFd<'_> {
        self.get_ref().0.socket()
    }

    fn write_buffer_bytes(&self) -> usize {
        TLS_WRITE_BUFFER_BYTES
    }
}

/// The link that a TLS handshake has made, on either side.
pub fn secured(stream: impl Into<TlsStream<Box<dyn Link>>>) -> Box<dyn Link> {
    let mut stream = stream.into();
    let limit = Some(TLS_WRITE_BUFFER_BYTES);
    match &mut stream {
        TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(limit),
        TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(limit),
    }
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
    socket.set_tcp_notsent_lowat(2 * crate::body::CHUNK_BYTES as u32)?;
    Ok(())
}
