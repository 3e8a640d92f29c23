//! A request's way through its pool, if it has one, and then its upstream's gate.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::lease::Loan;
use super::shared::Shared;
use super::{Admission, Permit};
use crate::budget::{Budgets, Costs};
use crate::class::Class;
use crate::gate::{Request, Seat, Verdict};
use crate::quota::Tab;
use crate::refusal::Refusal;
use crate::time::Moment;

/// What is left to do once the gate at hand has given a seat.
#[derive(Default)]
pub(super) struct Passage {
    /// The upstream's gate, while the request is at its pool's.
    pub onward: Option<Arc<Shared>>,
    pub pool: Option<Box<Permit>>,
    pub loan: Option<Box<Loan>>,
    /// Whether the request asks for a session, which only the upstream's gate may know.
    pub asks_for_session: bool,
    /// The route says that it is a session from the start, as a long poll is.
    pub is_session: bool,
    pub observed: Option<Refusal>,
    pub tab: Option<Box<Tab>>,
    pub observes: bool,
    pub is_guaranteed: bool,
    /// The level that the policy or a sensor imposes.
    pub brownout: u8,
    /// To be charged once the request has its seat, with the class that its route gave it.
    pub costs: Option<Box<(Arc<Budgets>, Costs, Class)>>,
}

impl Passage {
    pub fn enter(self, gate: Arc<Shared>, now: Moment, mut request: Request) -> Admission {
        request.session = self.asks_for_session && self.onward.is_none();
        match gate.with(|gate| gate.arrive(now, request)) {
            Verdict::Seated(seat) => self.proceed(gate, seat),
            Verdict::Queued(slot) => Admission::Waiting(Waiter {
                gate,
                slot: Some(slot),
                passage: self,
            }),
            Verdict::Refused(refusal) => Admission::Refused(refusal),
        }
    }

    fn proceed(mut self, gate: Arc<Shared>, seat: Seat) -> Admission {
        let mut permit = Permit::new(gate, seat);
        if let Some(onward) = self.onward.take() {
            let (now, request) = (onward.now(), permit.seat.request);
            self.pool = Some(Box::new(permit));
            return self.enter(onward, now, request);
        }
        (permit.pool, permit.observed) = (self.pool, self.observed);
        permit.tab = self.tab;
        permit.loan = self.loan;
        permit.is_guaranteed = self.is_guaranteed;
        permit.seat.brownout = permit.seat.brownout.max(self.brownout);
        if let Some((budgets, costs, class)) = self.costs.as_deref() {
            match budgets.charge(*costs, *class) {
                Ok(held) => permit.held = held,
                Err(refusal) if self.observes => {
                    permit.observed = permit.observed.or(Some(refusal))
                }
                Err(refusal) => return Admission::Refused(refusal),
            }
        }
        if self.is_session
            && let Err(refusal) = permit.become_session()
        {
            return Admission::Refused(refusal);
        }
        Admission::Admitted(permit)
    }
}

/// A place in a queue. Dropping it leaves the queue.
#[must_use = "dropping a waiter leaves the queue"]
pub struct Waiter {
    gate: Arc<Shared>,
    /// `None` once the verdict has been collected.
    slot: Option<usize>,
    passage: Passage,
}

impl Future for Waiter {
    type Output = Result<Permit, Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(slot) = self.slot {
            let verdict = ready!(self.gate.with(|gate| gate.poll(slot, context.waker())));
            self.slot = None;
            let passage = std::mem::take(&mut self.passage);
            match passage.proceed(self.gate.clone(), verdict?) {
                Admission::Admitted(permit) => return Poll::Ready(Ok(permit)),
                Admission::Refused(refusal) => return Poll::Ready(Err(refusal)),
                Admission::Waiting(onward) => *self = onward,
            }
        }
        Poll::Pending
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.gate.with_now(|gate, now| gate.withdraw(now, slot));
        }
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter")
            .field("gate", &self.gate.name)
            .finish_non_exhaustive()
    }
}
