//! What one connection is doing, and so what it is worth.

use std::cmp::Reverse;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_policy::class::Class;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::transport::wire::Wire;

/// A new connection has this long to show what it is for, before it counts as idle.
pub(super) const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Status {
    pub activity: Mutex<Activity>,
    pub connection: Mutex<Hold>,
    pub dismissed: Notify,
}

/// How the roster can end a connection.
#[derive(Default)]
pub(super) enum Hold {
    /// By waking whoever waits for `dismissed`.
    #[default]
    Loose,
    Wire(Wire),
    Dismissed,
}

impl Status {
    pub fn dismiss(&self) {
        let hold = std::mem::replace(&mut *self.connection.lock(), Hold::Dismissed);
        match hold {
            Hold::Loose => self.dismissed.notify_one(),
            Hold::Wire(wire) => wire.sever(),
            Hold::Dismissed => {}
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Activity {
    /// Requests that are being read or answered.
    pub open: u32,
    /// Those among them that have reached the gate.
    pub at_work: u32,
    /// The highest class at work, or the latest that was.
    pub class: Option<Class>,
    pub since: Instant,
    /// It says goodbye by itself when the gate stops.
    pub closes_itself: bool,
}

/// Least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    /// Idle, or still sending its head or a small body.
    Idle,
    Sheddable(Reverse<Class>),
    Fresh,
    IdleAfterProtected,
    Ordinary(Reverse<Class>),
    /// Its request is probably in the kernel's buffer already.
    JustAccepted,
    Protected,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            open: 0,
            at_work: 0,
            class: None,
            since: Instant::now(),
            closes_itself: false,
        }
    }
}

impl Activity {
    pub fn is_idle_for(&self, quiet: Duration) -> bool {
        self.open == 0 && self.since.elapsed() >= quiet
    }

    pub fn worth(&self, now: Instant) -> Worth {
        match (self.at_work > 0, self.class) {
            (true, Some(class)) if class.is_protected() => Worth::Protected,
            (true, Some(class)) if class > Class::Interactive => Worth::Sheddable(Reverse(class)),
            (true, Some(class)) => Worth::Ordinary(Reverse(class)),
            (_, Some(class)) if class.is_protected() => Worth::IdleAfterProtected,
            (_, None) if now - self.since < FRESH / 50 => Worth::JustAccepted,
            _ if now - self.since < FRESH => Worth::Fresh,
            _ => Worth::Idle,
        }
    }
}
