//! One address of an upstream: its health, its load and its connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::backend::{Backend, NoHead};
use super::dial::{Dialer, Speak};
use super::http1::Http1Backend;
use super::http2::{Channel, Http2Backend};
use super::outbound::Outbound;
use super::pool::Pool;
use crate::config::address::{Place, Scheme, Target};
use crate::transport::wire::Wire;

/// A new or recovered address reaches its full share over this time, while its caches warm.
const RAMP: Duration = Duration::from_secs(10);
const FIRST_SHARE: f64 = 0.1;
/// An address that connects and then fails this many requests in a row is rested.
const FAILURES_TO_REST: u32 = 5;
const REST: Duration = Duration::from_secs(5);
/// Keeps an address that refuses some connections from filling the log.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(200);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub struct Address {
    pub target: Target,
    pub place: Place,
    pub pool: Pool,
    authority: String,
    in_flight: AtomicUsize,
    health: Mutex<Health>,
    complained: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy)]
enum Health {
    /// `since` is absent for an address that was there from the start.
    Up {
        since: Option<Instant>,
        failures: u32,
    },
    Down {
        probe_from: Instant,
    },
}

/// Why an attempt did not begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoStart {
    Unreachable,
    NoHead(NoHead),
}

#[derive(Serialize)]
pub struct AddressStatus {
    address: String,
    pub up: bool,
    in_flight: usize,
}

impl Address {
    /// An address that is not `is_first` gets no traffic until a probe has reached it.
    pub fn new(target: Target, place: Place, is_first: bool) -> Arc<Self> {
        let health = if is_first {
            Health::Up {
                since: None,
                failures: 0,
            }
        } else {
            Health::Down {
                probe_from: Instant::now(),
            }
        };
        Arc::new(Self {
            authority: target.authority(),
            target,
            place,
            pool: Pool::default(),
            in_flight: AtomicUsize::new(0),
            health: Mutex::new(health),
            complained: Mutex::default(),
        })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Ordering::Relaxed)
    }

    pub fn is_among(self: &Arc<Self>, others: &[Arc<Self>]) -> bool {
        others.iter().any(|other| Arc::ptr_eq(self, other))
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.health.lock(), Health::Up { .. })
    }

    /// The chance that this address is considered for a request.
    pub fn share(&self, now: Instant) -> f64 {
        match *self.health.lock() {
            Health::Down { .. } => 0.0,
            Health::Up { since: None, .. } => 1.0,
            Health::Up {
                since: Some(since), ..
            } => (now - since).div_duration_f64(RAMP).clamp(FIRST_SHARE, 1.0),
        }
    }

    pub fn status(&self) -> AddressStatus {
        AddressStatus {
            address: self.place.to_string(),
            up: self.is_up(),
            in_flight: self.in_flight(),
        }
    }

    /// Sends a request's head. `may_reuse` is false after a reused connection let it down.
    pub async fn start(
        self: &Arc<Self>,
        dialer: &Dialer,
        outbound: &Outbound<'_>,
        now: Instant,
        may_reuse: bool,
    ) -> Result<Box<dyn Backend>, NoStart> {
        let visit = Visit::new(self);
        let speak = match self.target.scheme {
            _ if outbound.upgrade => Speak::Http1,
            Scheme::Https => Speak::Either,
            Scheme::H2c => Speak::Http2,
            Scheme::Http if outbound.request.is_grpc() => Speak::Http2,
            Scheme::Http => Speak::Http1,
        };
        let over_http2 =
            |channel, reused, visit| match Http2Backend::start(channel, reused, visit, outbound) {
                Ok(backend) => Ok(Box::new(backend) as Box<dyn Backend>),
                Err(cause) => Err(NoStart::NoHead(cause)),
            };

        if may_reuse
            && speak != Speak::Http1
            && let Some(channel) = self.pool.share(now)
        {
            return over_http2(channel, true, visit);
        }
        let may_repeat = outbound.request.head.method.is_idempotent() && outbound.is_whole;
        if may_reuse
            && speak != Speak::Http2
            && let Some(wire) = self.pool.take(now, may_repeat)
        {
            return Ok(Box::new(Http1Backend::start(
                wire, true, visit, outbound, now,
            )));
        }

        let dialed = Box::pin(self.dial(dialer, speak)).await;
        let (wire, is_http2) = dialed.ok_or(NoStart::Unreachable)?;
        if !is_http2 {
            return Ok(Box::new(Http1Backend::start(
                wire,
                false,
                visit,
                outbound,
                Instant::now(),
            )));
        }
        let channel = Box::pin(Channel::open(wire))
            .await
            .map_err(|_| NoStart::Unreachable)?;
        self.pool.add(Arc::clone(&channel));
        over_http2(channel, false, visit)
    }

    async fn dial(&self, dialer: &Dialer, speak: Speak) -> Option<(Wire, bool)> {
        let dialed = dialer.dial(&self.target, &self.place, speak).await;
        let (mut health, now) = (self.health.lock(), Instant::now());
        match (&dialed, *health) {
            (Ok(_), Health::Down { probe_from }) if now >= probe_from => {
                tracing::info!(address = %self.place, "the backend is reachable");
                *health = Health::Up {
                    since: Some(now),
                    failures: 0,
                };
            }
            (Err(cause), Health::Up { .. }) => {
                tracing::warn!(address = %self.place, "cannot connect to the backend: {}", cause.trim());
                *health = Health::Down {
                    probe_from: now + SHORTEST_OUTAGE,
                };
            }
            _ => {}
        }
        dialed.ok()
    }

    /// Tries to connect, if the address is down.
    pub async fn probe(&self, dialer: &Dialer) {
        let health = *self.health.lock();
        if matches!(health, Health::Down { probe_from } if Instant::now() >= probe_from) {
            self.dial(dialer, Speak::Either).await;
        }
    }

    /// Logs why a request got no response, unless one was logged just now.
    pub fn complain(&self, cause: NoHead) {
        let mut complained = self.complained.lock();
        if complained.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            *complained = Some(Instant::now());
            tracing::warn!(address = %self.place, "the backend failed a request: {}", cause.cause());
        }
    }

    /// Counts a request's result. `may_rest` says that the other addresses can carry the load.
    pub fn record(&self, failed: bool, may_rest: bool) {
        let mut health = self.health.lock();
        let Health::Up { failures, .. } = &mut *health else {
            return;
        };
        *failures = if failed {
            failures.saturating_add(1)
        } else {
            0
        };
        if *failures >= FAILURES_TO_REST && may_rest {
            tracing::warn!(address = %self.place, "resting the backend, which keeps failing requests");
            *health = Health::Down {
                probe_from: Instant::now() + REST,
            };
        }
    }
}

/// One request's stay at an address.
pub struct Visit(Arc<Address>);

impl Visit {
    fn new(address: &Arc<Address>) -> Self {
        address.in_flight.fetch_add(1, Ordering::Relaxed);
        Self(Arc::clone(address))
    }

    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub fn authority(&self) -> &str {
        &self.0.authority
    }

    pub fn is_tls(&self) -> bool {
        self.0.target.scheme == Scheme::Https
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}
