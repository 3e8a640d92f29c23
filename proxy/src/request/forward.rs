//! Gets an admitted request to a backend, trying again where that is safe.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tidegate_policy::engine::Outcome;
use tokio::time::{Instant, sleep};

use super::buffers::Lease;
use super::intake::Intake;
use super::progress::{Presence, Progress};
use super::relay::{Ending, Relay};
use super::seat::Seat;
use crate::client::Client;
use crate::client::problem::Problem;
use crate::clock::Alarm;
use crate::transport::batch;
use crate::upstream::address::{Address, NoStart};
use crate::upstream::backend::{Backend, NoHead};
use crate::upstream::outbound::Outbound;

pub struct Forward<'a, 'g, C> {
    pub client: &'a mut C,
    pub alarm: &'a mut Alarm,
    pub outbound: &'a Outbound<'a>,
    pub intake: &'a mut Intake<'g>,
    pub seat: &'a mut Seat<'g>,
    pub lease: &'a mut Lease<'g>,
    pub progress: &'a mut Progress,
}

/// What a failed attempt leaves possible.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    /// The failure belongs to a connection that we chose to reuse, so it is ours to hide.
    Resend,
    /// Safe to repeat, within the budget.
    Retry,
    GiveUp,
}

impl<C: Client> Forward<'_, '_, C> {
    /// Returns once the backend has finished, or is no longer waited for.
    pub async fn run(&mut self, admitted: Instant) -> Result<(), Problem> {
        let upstream = self.seat.upstream;
        let mut tried: Vec<Arc<Address>> = Vec::new();
        let (mut now, mut may_reuse) = (admitted, true);
        loop {
            let Some(address) = upstream.pick(now, &tried) else {
                return Err(self.fail(Problem::UpstreamUnreachable));
            };
            let start = address.start(&upstream.dialer, self.outbound, now, may_reuse);
            let started = match self.seat.deadline {
                Some((deadline, _)) => self
                    .alarm
                    .before(deadline, start)
                    .await
                    .ok_or(Problem::UpstreamTimeout)?,
                None => start.await,
            };
            let (problem, next) = match started {
                Ok(mut backend) => {
                    self.seat.address = Some(Arc::clone(&address));
                    if backend.backlog() > 0 {
                        batch::others_first().await;
                    }
                    match self.relay(&mut *backend).await {
                        Ending::Complete => {
                            backend.recycle();
                            return Ok(());
                        }
                        Ending::Cancelled => {
                            self.client.abort();
                            return Ok(());
                        }
                        Ending::Failed(problem) => return Err(problem),
                        Ending::NoHead(cause) => {
                            let next = self.judge(cause);
                            if next != Next::Resend {
                                address.complain(cause);
                            }
                            (Problem::UpstreamFailed, next)
                        }
                    }
                }
                Err(NoStart::NoHead(NoHead::Unprocessed)) => {
                    (Problem::UpstreamFailed, Next::Resend)
                }
                Err(NoStart::NoHead(cause)) => {
                    return Err(Problem::Malformed(cause.cause()));
                }
                Err(NoStart::Unreachable) => {
                    self.seat.address = None;
                    (Problem::UpstreamUnreachable, Next::Retry)
                }
            };
            if next == Next::Resend && std::mem::take(&mut may_reuse) {
                continue;
            }
            tried.push(address);
            // A refused connection put no load anywhere, and its address is now down for everyone.
            let has_other =
                problem == Problem::UpstreamUnreachable && upstream.has_untried_address_up(&tried);
            if !has_other {
                let is_worthwhile = next != Next::GiveUp
                    && !self.seat.contended()
                    && self.progress.presence == Presence::Here;
                let pause = is_worthwhile.then(|| {
                    upstream.retry(
                        tried.len() as u32 + u32::from(!may_reuse),
                        admitted.elapsed(),
                    )
                });
                let Some(pause) = pause.flatten() else {
                    return Err(self.fail(problem));
                };
                Box::pin(sleep(pause)).await;
            }
            now = Instant::now();
        }
    }

    fn relay<'r>(&'r mut self, backend: &'r mut dyn Backend) -> impl Future<Output = Ending> {
        let mut relay = Relay {
            client: self.client,
            backend,
            request: self.outbound.request,
            intake: self.intake,
            seat: self.seat,
            lease: self.lease,
            progress: self.progress,
        };
        relay.begin();
        let alarm = &mut *self.alarm;
        poll_fn(move |cx| relay.poll(cx, alarm))
    }

    fn judge(&self, cause: NoHead) -> Next {
        if self.progress.streamed.is_some() {
            return Next::GiveUp;
        }
        let is_idempotent = self.outbound.request.head.method.is_idempotent();
        match cause {
            NoHead::Unprocessed => Next::Resend,
            NoHead::Closed { reused: true } if is_idempotent => Next::Resend,
            NoHead::Closed { reused: false } if is_idempotent => Next::Retry,
            // Nothing on the wire tells whether the backend acted before it closed.
            NoHead::Closed { .. } | NoHead::Invalid(_) => Next::GiveUp,
        }
    }

    fn fail(&mut self, problem: Problem) -> Problem {
        self.seat.report(Outcome::Failure, Duration::ZERO);
        problem
    }
}
