//! The open connections to one address.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::http2::Channel;
use crate::transport::wire::Wire;

/// An idle connection can pin one of the backend's threads, so it is not kept for long.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15);
const MAX_IDLE_CONNECTIONS: usize = 4096;
/// A request that cannot be sent twice takes no connection that the backend may be about to close.
/// The shortest common keep-alive is two seconds.
const SURELY_OPEN_FOR: Duration = Duration::from_millis(750);
/// After the backend closed a connection sooner than that, such requests get new ones for a while.
const DISTRUST_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pool(Mutex<Connections>);

#[derive(Default)]
struct Connections {
    /// Oldest first, each with the time when it fell idle.
    idle: VecDeque<(Wire, Instant)>,
    /// Each with the time when it was last taken.
    channels: Vec<(Arc<Channel>, Instant)>,
    distrusted_until: Option<Instant>,
}

impl Pool {
    /// The most recently used HTTP/1 connection, if it suits the request.
    pub fn take(&self, now: Instant, may_repeat: bool) -> Option<Wire> {
        loop {
            let mut connections = self.0.lock();
            let (wire, since) = connections.idle.pop_back()?;
            let is_distrusted = connections
                .distrusted_until
                .is_some_and(|until| now < until);
            drop(connections);
            let is_young = now - since < SURELY_OPEN_FOR;
            if !may_repeat && (is_distrusted || !is_young) {
                // Closing this one frees the backend's thread for the new connection.
                return None;
            }
            if is_quiet(&wire) && (may_repeat || wire.is_silent()) {
                return Some(wire);
            }
            if is_young {
                self.saw_early_close();
            }
        }
    }

    pub fn put(&self, wire: Wire) {
        let mut connections = self.0.lock();
        if connections.idle.len() < MAX_IDLE_CONNECTIONS {
            connections.idle.push_back((wire, Instant::now()));
        }
    }

    pub fn saw_early_close(&self) {
        self.0.lock().distrusted_until = Some(Instant::now() + DISTRUST_FOR);
    }

    /// An HTTP/2 connection with room for another stream.
    pub fn share(&self, now: Instant) -> Option<Arc<Channel>> {
        let channels = &mut self.0.lock().channels;
        let suits = |channel: &Arc<Channel>| channel.has_room() && channel.is_open();
        let (channel, taken) = channels.iter_mut().find(|(channel, _)| suits(channel))?;
        *taken = now;
        Some(Arc::clone(channel))
    }

    pub fn add(&self, channel: Arc<Channel>) {
        self.0.lock().channels.push((channel, Instant::now()));
    }

    /// Closes what has been idle too long, and what the backend has closed.
    pub fn sweep(&self, now: Instant) {
        let mut connections = self.0.lock();
        connections
            .idle
            .retain(|(wire, since)| now - *since < MAX_IDLE_TIME && is_quiet(wire));
        connections.channels.retain(|(channel, taken)| {
            channel.is_open() && (channel.streams() > 0 || now - *taken < MAX_IDLE_TIME)
        });
    }
}

/// Costs no system call unless the runtime has seen the socket become readable.
fn is_quiet(wire: &Wire) -> bool {
    wire.poll_fill(&mut Context::from_waker(Waker::noop()))
        .is_pending()
}
