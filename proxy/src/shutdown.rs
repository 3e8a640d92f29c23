//! Stops without losing a request that was accepted.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::Limits;
use crate::listen::roster::Roster;
use crate::service::Service;

/// A connection that has just been used or opened may have a request on its way.
const QUIET: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for a signal and then for the work to drain. Ctrl-C skips the grace, and a second
    /// Ctrl-C skips the rest.
    pub async fn stop(
        mut self,
        service: &Service,
        roster: &Roster,
        limits: &Limits,
        closing: watch::Sender<bool>,
        listeners: JoinSet<()>,
    ) {
        let grace = tokio::select! {
            _ = self.terminate.recv() => limits.shutdown_grace,
            _ = self.interrupt.recv() => Duration::ZERO,
        };
        tracing::info!("stopping: new requests are served for {grace:?} more");
        service.begin_stopping();
        let drain = async {
            closing.send_replace(true);
            listeners.join_all().await;
            while roster.count() > 0 {
                sleep(LOOK_EVERY).await;
                roster.dismiss_idle(QUIET);
            }
        };
        tokio::select! {
            _ = async { sleep(grace).await; timeout(limits.shutdown_timeout, drain).await } => {}
            _ = self.interrupt.recv() => {}
        }
        match roster.count() {
            0 => tracing::info!("stopped"),
            connections => tracing::warn!(connections, "stopped with work unfinished"),
        }
    }
}
