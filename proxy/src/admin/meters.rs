//! Counts requests. Every label comes from the policy or from a fixed list, never from a request.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use metrics::{Counter, Histogram, Label, counter, histogram};
use tidegate_policy::class::Class;
use tidegate_policy::classify::Classified;
use tidegate_policy::document::Policy;
use tidegate_policy::engine::Permit;
use tidegate_policy::refusal::Refusal;

use crate::client::problem::Problem;

/// The meters of one policy's routes, each made when it is first used.
pub struct Meters {
    routes: Vec<[OnceLock<Box<RouteMeters>>; Class::ALL.len()]>,
    health: OnceLock<Box<RouteMeters>>,
}

impl Meters {
    pub fn new(policy: &Policy) -> Self {
        Self {
            routes: policy.routes().iter().map(|_| Default::default()).collect(),
            health: OnceLock::new(),
        }
    }

    pub fn of(&self, classified: &Classified<'_>) -> &RouteMeters {
        let Classified {
            route,
            class,
            health,
            ..
        } = *classified;
        if health {
            // No route can have this name, nor any class.
            return self
                .health
                .get_or_init(|| RouteMeters::new("(health)", "health"));
        }
        self.routes[route.index][class.index()]
            .get_or_init(|| RouteMeters::new(&route.name, class.name()))
    }
}

pub struct RouteMeters {
    labels: [Label; 2],
    admitted: Counter,
    refused: Counter,
    /// By the status's first digit.
    responses: [OnceLock<Counter>; 5],
    duration: Histogram,
    wait: OnceLock<Histogram>,
}

impl RouteMeters {
    fn new(route: &str, class: &'static str) -> Box<Self> {
        let labels = [
            Label::new("route", Arc::<str>::from(route)),
            Label::new("class", class),
        ];
        let decided = |decision| {
            counter!(
                "tidegate_requests_total",
                with(&labels, [("decision", decision)])
            )
        };
        Box::new(Self {
            admitted: decided("admitted"),
            refused: decided("refused"),
            responses: Default::default(),
            duration: histogram!("tidegate_request_duration_seconds", labels.iter()),
            wait: OnceLock::new(),
            labels,
        })
    }

    pub fn admitted(&self, permit: &Permit) {
        self.admitted.increment(1);
        if !permit.waited().is_zero() {
            let wait = || histogram!("tidegate_queue_wait_seconds", self.labels.iter());
            self.wait.get_or_init(wait).record(permit.waited());
        }
        if let Some(refusal) = permit.observed() {
            count_refusal("tidegate_observed_refusals_total", &self.labels, refusal);
        }
    }

    /// `action` is `rewritten` or `answered`.
    pub fn degraded(&self, action: &'static str) {
        counter!(
            "tidegate_degraded_total",
            with(&self.labels, [("action", action)])
        )
        .increment(1);
    }

    pub fn deferred(&self) {
        let labels = with(&self.labels, [("decision", "deferred")]);
        counter!("tidegate_requests_total", labels).increment(1);
    }

    pub fn left_queue(&self) {
        counter!(
            "tidegate_requests_total",
            with(&self.labels, [("decision", "abandoned")])
        )
        .increment(1);
    }

    /// A session has no `duration`: its length is not latency.
    pub fn responded(&self, status: StatusCode, duration: Option<Duration>) {
        let index = usize::from(status.as_u16() / 100).clamp(1, 5) - 1;
        let name = ["1xx", "2xx", "3xx", "4xx", "5xx"][index];
        let responses = || {
            counter!(
                "tidegate_responses_total",
                with(&self.labels, [("status", name)])
            )
        };
        self.responses[index].get_or_init(responses).increment(1);
        if let Some(duration) = duration {
            self.duration.record(duration);
        }
    }

    pub fn problem(&self, problem: Problem) {
        if let Problem::Refused(_) = problem {
            self.refused.increment(1);
        }
        count_problem(&self.labels, problem);
    }
}

/// Counts a problem that came before any route was known.
pub fn unrouted(problem: Problem) {
    count_problem(
        &[Label::new("route", "(none)"), Label::new("class", "none")],
        problem,
    );
}

fn count_problem(labels: &[Label], problem: Problem) {
    match problem {
        Problem::Refused(refusal) => count_refusal("tidegate_refusals_total", labels, refusal),
        _ => counter!(
            "tidegate_errors_total",
            with(labels, [("code", problem.code())])
        )
        .increment(1),
    }
}

fn count_refusal(name: &'static str, labels: &[Label], refusal: Refusal) {
    let cause = [
        ("code", refusal.code.name()),
        ("resource", refusal.resource.name()),
    ];
    counter!(name, with(labels, cause)).increment(1);
}

fn with<const N: usize>(labels: &[Label], more: [(&'static str, &'static str); N]) -> Vec<Label> {
    labels
        .iter()
        .cloned()
        .chain(more.map(|(key, value)| Label::new(key, value)))
        .collect()
}
