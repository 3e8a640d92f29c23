//! The binary upgrade: a new process takes over the listening sockets of the running one.
//!
//! The sockets never close, so a connection waits in the kernel's queue for whichever process
//! accepts it. The running gate starts its own command line again, with one end of a socket pair as
//! standard input:
//!
//! ```text
//! old -> new   one byte that carries the descriptors, then their names as a line of JSON
//! new -> old   its process id, as a line
//! new -> old   the line `ready`, or else why not
//! ```
//!
//! Until `ready`, nothing has changed for the old process. The two are different releases, so
//! this exchange must not change.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use miette::{Context, IntoDiagnostic};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use sd_notify::NotifyState;

use crate::config::address::Place;
use crate::listen::socket::{Access, Bound};

/// How long a successor may take to start.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Set for a successor.
const MARK: &str = "TIDEGATE_HANDOVER";
const READY: &str = "ready\n";
/// What Linux passes in one message.
const MAX_SOCKETS: usize = 253;
const ENVELOPE_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_SOCKETS));

/// Every listening socket of this process, named by the flag and the address that asked for it.
#[derive(Default)]
pub struct Sockets {
    inherited: Vec<(String, OwnedFd)>,
    bound: Vec<(String, Bound)>,
}

/// The gate that this one replaces, if any.
pub struct Predecessor(Option<UnixStream>);

/// Must come before the first thread is started, since a successor forks.
pub fn inherit() -> miette::Result<(Predecessor, Sockets)> {
    if std::env::var_os(MARK).is_none() {
        return Ok((Predecessor(None), Sockets::default()));
    }
    let inherit = || -> io::Result<_> {
        // systemd notices the exit of its own children only, and adopts those left without a parent.
        #[cfg(target_os = "linux")]
        nix::unistd::daemon(true, true)?;
        let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let inherited = receive(&channel)?;
        writeln!(channel, "{}", std::process::id())?;
        let bound = Vec::new();
        Ok((Predecessor(Some(channel)), Sockets { inherited, bound }))
    };
    inherit()
        .into_diagnostic()
        .wrap_err_with(|| format!("{MARK} is set, but no running gate hands over its sockets"))
}

impl Predecessor {
    /// Tells whoever started this process that it serves.
    pub fn tell_ready(&self) {
        let told = match self.0.as_ref() {
            Some(mut channel) => channel.write_all(READY.as_bytes()),
            None => sd_notify::notify(&[NotifyState::Ready]),
        };
        if let Err(error) = told {
            tracing::warn!("cannot report that the gate is ready: {error}");
        }
    }

    pub fn tell_failure(&self, error: &miette::Report) {
        if let Some(mut channel) = self.0.as_ref() {
            // It is in the log too.
            let _ = writeln!(channel, "{error:#}");
        }
    }
}

impl Sockets {
    /// Takes the predecessor's socket for this purpose, or else makes one.
    pub fn bind(&mut self, place: &Place, flag: &str, access: Access) -> miette::Result<Bound> {
        let name = format!("{flag} {place}");
        let mut bind = || -> io::Result<_> {
            let bound = match self.inherited.iter().position(|(held, _)| *held == name) {
                Some(index) => Bound::adopt(self.inherited.remove(index).1, place)?,
                None => Bound::new(place, access)?,
            };
            self.bound.push((name.clone(), bound.try_clone()?));
            Ok(bound)
        };
        bind()
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot listen on {place} ({flag})"))
    }

    /// Lets go of the addresses that the configuration no longer names.
    pub fn close_unclaimed(&mut self) {
        self.inherited.clear();
    }

    /// Starts a successor and waits for it. On success this process accepts no more connections,
    /// and the result is the successor's id.
    pub fn hand_over(&self) -> Result<u32, String> {
        if std::process::id() == 1 {
            return Err("a container ends with its first process; replace the container".into());
        }
        let (channel, mut child) = start_successor()?;
        let mut successor = child.id();
        let outcome = self.brief(&channel, &mut successor);
        if let Err(error) = &outcome {
            if error.kind() == ErrorKind::WouldBlock {
                let _ = kill(Pid::from_raw(successor.cast_signed()), Signal::SIGKILL);
            }
            let _ = child.kill();
        }
        // Collects its status, whenever it ends.
        let _ = std::thread::Builder::new().spawn(move || child.wait());
        outcome.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => format!("the new process was not ready within {PATIENCE:?}"),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                "the new process ended at once; the gate's log may say why".into()
            }
            _ => error.to_string(),
        })?;
        if let Err(error) = sd_notify::notify(&[NotifyState::MainPid(successor)]) {
            tracing::warn!("cannot tell systemd of the new process: {error}");
        }
        self.bound.iter().for_each(|(_, socket)| socket.retire());
        Ok(successor)
    }

    /// Returns once the successor is ready. Its id is noted as soon as it is known.
    fn brief(&self, channel: &UnixStream, successor: &mut u32) -> io::Result<()> {
        channel.set_read_timeout(Some(PATIENCE))?;
        self.send(channel)?;
        let mut reader = BufReader::new(channel);
        let (mut id, mut verdict) = (String::new(), String::new());
        reader.read_line(&mut id)?;
        *successor = id.trim().parse().map_err(|_| ErrorKind::UnexpectedEof)?;
        if reader.read_line(&mut verdict)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        } else if verdict != READY {
            reader.read_to_string(&mut verdict)?;
            return Err(io::Error::other(verdict.trim()));
        }
        Ok(())
    }

    fn send(&self, mut channel: &UnixStream) -> io::Result<()> {
        let (names, descriptors): (Vec<_>, Vec<_>) = self
            .bound
            .iter()
            .map(|(name, socket)| (name, socket.as_fd()))
            .unzip();
        let mut space = [MaybeUninit::uninit(); ENVELOPE_BYTES];
        let mut envelope = SendAncillaryBuffer::new(&mut space);
        if !envelope.push(SendAncillaryMessage::ScmRights(&descriptors)) {
            return Err(io::Error::other(format!(
                "at most {MAX_SOCKETS} listeners can be handed over"
            )));
        }
        let byte = [IoSlice::new(&[0])];
        sendmsg(channel, &byte, &mut envelope, SendFlags::empty())?;
        writeln!(channel, "{}", serde_json::to_string(&names)?)
    }
}

fn start_successor() -> Result<(UnixStream, Child), String> {
    // The name as it was given, not the file that is running: that one has been replaced.
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let start = || -> io::Result<_> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(&program)
            .args(arguments)
            .env(MARK, "1")
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        Ok((ours, child))
    };
    start().map_err(|error| format!("cannot start {}: {error}", program.display()))
}

fn receive(channel: &UnixStream) -> io::Result<Vec<(String, OwnedFd)>> {
    let mut space = [MaybeUninit::uninit(); ENVELOPE_BYTES];
    let mut envelope = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let mut byte = [IoSliceMut::new(&mut byte)];
    recvmsg(channel, &mut byte, &mut envelope, RecvFlags::empty())?;
    let mut descriptors = Vec::new();
    for message in envelope.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            for descriptor in received {
                // Or the next successor would hold it twice, and could never close it.
                rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
                descriptors.push(descriptor);
            }
        }
    }
    let mut names = String::new();
    BufReader::new(channel).read_line(&mut names)?;
    let names: Vec<String> = serde_json::from_str(&names)?;
    Ok(names.into_iter().zip(descriptors).collect())
}
