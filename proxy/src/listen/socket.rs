//! Listening sockets.
//!
//! Pingora's listeners are not used: they retry a busy port for 30 s, sleep when descriptors run
//! out, log clients' addresses and give each connection a 64 KiB buffer.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::task::{Context, Poll};

use miette::{Context as _, IntoDiagnostic, Result};
use pingora_core::protocols::l4::stream::Stream;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};

use crate::config::address::Place;
use crate::transport::wire;

/// The kernel lowers this to its own maximum.
const BACKLOG: i32 = 65_535;

/// The owner and the group may connect.
const UNIX_MODE: u32 = 0o660;

/// A socket that is listening, and belongs to no runtime yet.
pub struct Bound {
    socket: Socket,
    /// With the port that was really given, if 0 was asked for.
    pub place: Place,
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Bound {
    pub fn new(place: &Place, flag: &str) -> Result<Self> {
        let bound = match place {
            Place::Tcp(address) => bind_tcp(*address),
            Place::Unix(path) => bind_unix(path),
        };
        bound
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot listen on {place} ({flag})"))
    }

    pub fn into_listener(self) -> io::Result<Listener> {
        self.socket.set_nonblocking(true)?;
        Ok(match self.place {
            Place::Tcp(_) => Listener::Tcp(TcpListener::from_std(self.socket.into())?),
            Place::Unix(_) => Listener::Unix(UnixListener::from_std(self.socket.into())?),
        })
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<Bound> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    wire::tune((&socket).into())?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let place = Place::Tcp(socket.local_addr()?.as_socket().unwrap_or(address));
    Ok(Bound { socket, place })
}

fn bind_unix(path: &Path) -> io::Result<Bound> {
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
        // An earlier run left it behind.
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    std::fs::set_permissions(path, PermissionsExt::from_mode(UNIX_MODE))?;
    socket.listen(BACKLOG)?;
    Ok(Bound {
        socket,
        place: Place::Unix(path.into()),
    })
}

impl Listener {
    /// The peer of a Unix socket counts as 127.0.0.1.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(Stream, IpAddr)>> {
        match self {
            Self::Tcp(listener) => listener
                .poll_accept(cx)
                .map_ok(|(stream, peer)| (stream.into(), peer.ip().to_canonical())),
            Self::Unix(listener) => listener
                .poll_accept(cx)
                .map_ok(|(stream, _)| (stream.into(), Ipv4Addr::LOCALHOST.into())),
        }
    }
}
