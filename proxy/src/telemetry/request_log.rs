//! What became of one request: each step for its route's meters, and at its end a line for the access
//! log, a span and its scope's usage.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tidegate_engine::{OverflowCause, Permit};
use tidegate_policy::classify::Classified;
use tidegate_policy::document::Limit;
use tidegate_policy::refusal::{Refusal, Resource};
use tidegate_transport::RequestError;
use tidegate_transport::memory::Account;
use tokio::time::Instant;

use super::logging::access::{self, Decision, Entry};
use super::meters::RouteMeters;
use super::prediction::Prediction;
use super::spans::Span;
use super::usage::{USAGE, Use};
use crate::problem::rate_limit::RateLimit;
use crate::problem::{Id, Problem};

/// Records what becomes of one request. Its line is written on drop, so no way of ending misses it.
pub struct RequestLog<'a> {
    meters: &'a RouteMeters,
    classified: Option<&'a Classified<'a>>,
    account: &'a Account,
    arrived: Instant,
    is_replay: bool,
    decision: Option<Decision>,
    /// When it first had to wait for a seat or a budget.
    waits_since: Option<Instant>,
    waited: Option<Duration>,
    status: Option<StatusCode>,
    problem: Option<Problem>,
    /// That of its problem, or else the one that a gate further in has answered with.
    id: Option<Id>,
    quota: Option<Limit>,
    has_waiting_page: bool,
    /// The upstream that it overflows to, and why.
    overflow: Option<(&'a str, OverflowCause)>,
    is_received: bool,
    /// Known only if its scope is reported.
    backend_time: Duration,
    pub span: Option<Box<Span<'a>>>,
    /// While the policy observes something.
    pub prediction: Option<Arc<Prediction>>,
}

impl<'a> RequestLog<'a> {
    /// `account` tells whether the request was evicted. One that was unreadable is not `classified`.
    pub fn new(
        meters: &'a RouteMeters,
        classified: Option<&'a Classified<'a>>,
        account: &'a Account,
        arrived: Instant,
        is_replay: bool,
    ) -> Self {
        Self {
            meters,
            classified,
            account,
            arrived,
            is_replay,
            decision: None,
            waits_since: None,
            waited: None,
            status: None,
            problem: None,
            id: None,
            quota: None,
            has_waiting_page: false,
            overflow: None,
            is_received: false,
            backend_time: Duration::ZERO,
            span: None,
            prediction: None,
        }
    }

    /// It has to wait. Only the first call counts.
    pub fn waits(&mut self) {
        self.waits_since.get_or_insert_with(Instant::now);
    }

    /// Its wait has ended without a permit.
    fn stop_waiting(&mut self) {
        self.waited = (self.waited).or_else(|| Some(self.waits_since?.elapsed()));
    }

    /// It has got its permit.
    pub fn admitted(&mut self, permit: &Permit) {
        let waited = permit.waited();
        self.waited = Some(waited);
        let mut counts = self.meters.counts.lock();
        if let Some((_, cause)) = self.overflow {
            counts.overflowed.add(cause.name());
        }
        // One that overflows after a failure has been counted at its own upstream.
        if self.decision.replace(Decision::Admitted).is_some() {
            return;
        }
        counts.admitted += 1;
        if !waited.is_zero() {
            counts.wait.record(waited);
        }
    }

    /// It asks the upstream of this name in place of its own. It counts once it has a permit there.
    pub fn overflows(&mut self, upstream: &'a str, cause: OverflowCause) {
        self.overflow = Some((upstream, cause));
    }

    /// It has come with the marker of another gate's overflow.
    pub fn received_as_overflow(&mut self) {
        self.is_received = true;
        self.meters.counts.lock().received += 1;
    }

    /// It goes to the backend in its route's cheaper form.
    pub fn rewritten(&self) {
        self.meters.counts.lock().degraded.add("rewritten");
    }

    /// It was answered with its route's fixed response.
    pub fn answered(&mut self, status: StatusCode) {
        (self.decision, self.status) = (Some(Decision::Degraded), Some(status));
        self.stop_waiting();
        self.meters.counts.lock().degraded.add("answered");
    }

    /// It was stored.
    pub fn deferred(&mut self) {
        (self.decision, self.status) = (Some(Decision::Deferred), Some(StatusCode::ACCEPTED));
        self.meters.counts.lock().deferred += 1;
    }

    /// It took, renewed or released a lease.
    pub fn leased(&mut self, status: StatusCode) {
        (self.decision, self.status) = (Some(Decision::Lease), Some(status));
    }

    /// Its client left while it waited.
    pub fn left_queue(&mut self) {
        self.decision = Some(Decision::Abandoned);
        self.stop_waiting();
        self.meters.counts.lock().abandoned += 1;
    }

    /// It gives its seat back.
    pub fn released(&mut self, backend_time: Duration) {
        self.backend_time = backend_time;
    }

    /// The backend's response has ended. A session's length is not counted as latency.
    pub fn responded(&mut self, status: StatusCode, is_session: bool, now: Instant) {
        self.status = Some(status);
        let duration = now - self.arrived;
        let mut counts = self.meters.counts.lock();
        counts.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
        if !is_session {
            counts.duration.record(duration);
        }
    }

    /// The gate has answered in the backend's place, or broken its response off.
    pub fn problem(&mut self, problem: Problem) -> Id {
        self.problem = Some(problem);
        self.stop_waiting();
        let id = *self.id.insert(Id::random());
        let mut counts = self.meters.counts.lock();
        match problem {
            Problem::Refused(refusal) => counts.refusals.add((refusal.code, refusal.resource)),
            _ => counts.errors.add(problem.code()),
        }
        id
    }

    /// Notes which of its quotas is spent, if that is its problem.
    pub fn spent(&mut self, quotas: &RateLimit) {
        if self
            .refusal()
            .is_some_and(|it| it.resource == Resource::Quota)
        {
            self.quota = quotas.spent();
        }
    }

    /// Its refusal has gone out as a waiting page.
    pub fn sent_waiting_page(&mut self) {
        self.has_waiting_page = true;
    }

    /// The backend has answered with an error, which may be that of another gate.
    pub fn failed_further_in(&mut self, response: &HeaderMap) {
        self.id = Id::in_response(response);
    }

    fn count_usage(&self) {
        let Some(reported) = self.classified.and_then(Classified::reported) else {
            return;
        };
        let what = Use {
            backend_time: matches!(self.decision, Some(Decision::Admitted))
                .then_some(self.backend_time),
            waited: self.waited.unwrap_or_default(),
            refused_for: self.refusal().map(|it| it.resource),
        };
        USAGE.lock().add(&reported, what);
    }

    fn refusal(&self) -> Option<Refusal> {
        match self.problem? {
            Problem::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }
}

impl Drop for RequestLog<'_> {
    fn drop(&mut self) {
        if let Some(shortage) = self.account.eviction().filter(|_| self.problem.is_none()) {
            let id = self.problem(RequestError::ShortOf(shortage).into());
            self.account.set_eviction_id(id.into());
        }
        self.count_usage();
        let (log, span) = (access::log(), self.span.take().filter(|it| it.is_sampled()));
        if log.is_none() && span.is_none() {
            return;
        }
        let resource = self.refusal().map(|it| it.resource);
        let decision = match self.decision {
            Some(decision) => decision,
            // A stored request that found no room stays stored.
            None if self.is_replay => return,
            None if resource.is_some() => Decision::Refused,
            None if self.problem.is_some() => Decision::Failed,
            None => Decision::Abandoned,
        };
        let status = self.status.or(self.problem.map(Problem::status));
        let millis = |span: Duration| span.as_micros() as f64 / 1e3;
        let reported = self.classified.and_then(Classified::reported);
        let entry = Entry {
            id: self.id,
            route: &self.meters.labels.route,
            class: self.meters.labels.class,
            scope: reported.as_ref().map(|it| it.kind.name()),
            name: reported.as_ref().map(|it| &*it.name),
            decision,
            status: status.map(|status| status.as_u16()),
            code: self.problem.map(Problem::code),
            resource: resource.map(Resource::name),
            quota: self.quota,
            further_in: match self.problem {
                Some(_) => resource.map(|it| it == Resource::Dependency),
                None => self.id.map(|_| true),
            },
            waiting_page: self.has_waiting_page,
            wait_ms: (self.waited.map(millis)).or(resource.map(|_| 0.0)),
            duration_ms: millis(self.arrived.elapsed()),
            replay: self.is_replay,
            overflow_to: self.overflow.map(|(upstream, _)| upstream),
            overflow_cause: self.overflow.map(|(_, cause)| cause.name()),
            overflow_received: self.is_received,
        };
        match (log, &self.prediction) {
            (Some(_), Some(prediction)) => prediction.hold(&entry),
            (Some(log), None) => log.write(&entry),
            (None, _) => {}
        }
        span.inspect(|span| span.end(&entry));
    }
}
