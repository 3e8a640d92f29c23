//! Stops, drains or makes way for a successor, without losing a request that was accepted.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::config::Limits;
use crate::control::{Order, Orders};
use crate::handover::Sockets;
use crate::listen::doors::Doors;
use crate::listen::roster::Roster;
use crate::service::Service;

/// A connection that has just been used or opened may have a request on its way.
const QUIET: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// While draining, a connection that still finds its way here may stay about this long.
const DRAIN_EVERY: Duration = Duration::from_secs(1);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

#[derive(Clone, Copy)]
enum Stop {
    Terminate,
    Interrupt,
}

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Terminate,
            _ = self.interrupt.recv() => Stop::Interrupt,
        }
    }
}

/// A gate that is serving.
pub struct Running<'a> {
    pub service: &'a Service,
    pub roster: &'a Roster,
    pub limits: &'a Limits,
    pub upgrade_timeout: Duration,
    pub signals: Signals,
    pub orders: Orders,
    pub doors: Doors,
    pub sockets: Arc<Sockets>,
}

impl Running<'_> {
    /// Waits for a signal or a successor, and then for the work to finish. Ctrl-C skips the grace,
    /// and a second Ctrl-C skips the rest.
    pub async fn until_stopped(mut self) {
        let stop = self.obey().await;
        drop((self.sockets, self.orders));
        self.service.begin_stopping();
        let roster = self.roster;
        let grace = match stop {
            Some(Stop::Terminate) => self.limits.shutdown_grace,
            Some(Stop::Interrupt) | None => Duration::ZERO,
        };
        let mut doors = Some(self.doors);
        if stop.is_some() {
            tracing::info!("stopping: new requests are served for {grace:?} more");
        } else if let Some(doors) = doors.take() {
            // Idle connections are left open: closing one could cross a request on its way. Each
            // ends with its next response, which says so.
            let finish = async {
                doors.close().await;
                until_empty(roster, || {}).await;
            };
            tokio::select! {
                _ = timeout(self.upgrade_timeout, finish) => {}
                _ = self.signals.next() => {}
            }
        }
        let finish = async {
            if let Some(doors) = doors {
                doors.close().await;
            }
            until_empty(roster, || roster.dismiss_idle(QUIET)).await;
        };
        tokio::select! {
            _ = async { sleep(grace).await; timeout(self.limits.shutdown_timeout, finish).await } => {}
            _ = self.signals.interrupt.recv() => {}
        }
        match roster.count() {
            0 => tracing::info!("stopped"),
            connections => tracing::warn!(connections, "stopped with work unfinished"),
        }
    }

    /// Carries out orders until a signal comes, or else until a successor has the sockets.
    async fn obey(&mut self) -> Option<Stop> {
        let mut pulse = interval(DRAIN_EVERY);
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let caller = tokio::select! {
                stop = self.signals.next() => return Some(stop),
                caller = self.orders.next() => caller,
                _ = pulse.tick(), if self.service.is_stopping() => {
                    self.send_clients_away();
                    continue;
                }
            };
            match caller.order().await {
                Some((Order::Drain, reply)) => {
                    tracing::info!("draining: clients are asked to reconnect");
                    self.service.begin_stopping();
                    reply.send(Ok("Draining".into())).await;
                }
                Some((Order::Deferred(call), reply)) => {
                    let deferral = Arc::clone(&self.service.deferral);
                    tokio::spawn(async move { reply.send(deferral.obey(call).await).await });
                }
                Some((Order::Upgrade, reply)) => match self.upgrade().await {
                    Ok(successor) => {
                        tracing::info!(successor, "upgraded: finishing the open connections");
                        self.service.begin_stopping();
                        let done = format!("Upgraded: process {successor} now accepts connections");
                        reply.send(Ok(done)).await;
                        return None;
                    }
                    Err(cause) => {
                        let failure = format!("the upgrade failed, and the gate runs on: {cause}");
                        tracing::error!("{}", failure.replace('\n', "; "));
                        reply.send(Err(failure)).await;
                    }
                },
                None => {}
            }
        }
    }

    async fn upgrade(&self) -> Result<u32, String> {
        let sockets = Arc::clone(&self.sockets);
        let (tokens, policy) = (
            Arc::clone(&self.service.tokens),
            self.service.engine.policy(),
        );
        let hand_over = move || {
            tokens.close();
            sockets.hand_over().inspect_err(|_| tokens.reopen(&policy))
        };
        self.service.deferral.hand_over(hand_over).await
    }

    fn send_clients_away(&mut self) {
        self.roster.dismiss_idle(QUIET);
        if let Err(error) = self.doors.renew() {
            tracing::warn!("cannot ask HTTP/2 clients to reconnect: {error}");
        }
    }
}

async fn until_empty(roster: &Roster, meanwhile: impl Fn()) {
    while roster.count() > 0 {
        sleep(LOOK_EVERY).await;
        meanwhile();
    }
}
