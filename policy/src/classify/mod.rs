//! From a request's facts to its route, class and scope.
//!
//! The target is forwarded as it came, and backends differ in how they read it. So each plausible
//! reading is routed, and the request gets the least favourable of the results: no spelling earns
//! a higher class or escapes a pool or a quota.

mod conjunctions;
mod facts;
mod fields;
pub(crate) mod glob;
mod paths;
mod pattern;
mod reached;
mod router;
mod sample;
mod segment;
mod spelling;

use http::Method;
use serde::Serialize;
use smallvec::SmallVec;

pub use self::facts::Facts;
pub use self::pattern::{ExactPath, Pattern, Prefix, Suffix};
pub use self::reached::Reached;
pub(crate) use self::router::Router;
pub(crate) use self::sample::Sample;
pub(crate) use self::segment::Segment;

use self::conjunctions::Met;
use self::facts::decoded;
use self::router::Place;
use self::spelling::Steps;
use crate::class::{Class, ClassSet};
use crate::document::{Policy, Route};
use crate::scope::{self, Scope, Shown};

/// Scratch text, on the stack unless it is unusually long.
type Buffer = SmallVec<[u8; 256]>;

const GRPC_HEALTH: &str = "/grpc.health.v1.Health/Check";
const HEALTH: [&str; 5] = ["/livez", "/readyz", "/healthz", "/health", GRPC_HEALTH];

/// A request that names more methods than this is treated as one with too many readings.
const MAX_OVERRIDES: usize = 3;

/// What the policy makes of one request.
#[derive(Clone, Copy, Debug)]
pub struct Classified<'a> {
    pub route: &'a Route,
    /// The lowest class among the readings. It can be lower than the route's.
    pub class: Class,
    /// The classes of all readings. The quotas of each apply.
    pub classes: ClassSet,
    /// The routes of all readings. The quotas and the `require_scope` of each apply.
    pub routes: Reached<'a>,
    /// As it arrived.
    pub path: &'a [u8],
    /// Its readings lead to different routes, so it earns no route's floor.
    pub is_ambiguous: bool,
    pub health: bool,
    pub scope: Scope<'a>,
    /// A scope that only the backend can confirm. Its quotas apply, and it has no flow.
    pub presumed: Option<Scope<'a>>,
    pub shown: Shown,
    /// A scope's header came from a peer that is not in its `from`.
    pub ignored_scope_header: bool,
}

/// One way in which a backend could read a request, and where that leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reading<'a> {
    pub method: String,
    pub path: String,
    /// What was done to the path and to the routes' paths.
    pub steps: Vec<&'static str>,
    pub route: &'a str,
    pub class: Class,
}

impl Policy {
    pub fn classify<'a>(&'a self, facts: &Facts<'a>) -> Classified<'a> {
        let mut verdict = Verdict::default();
        let complete =
            self.each_reading(facts, &mut |index, _, _, _| verdict.consider(self, index));
        let route = verdict.route(self);
        let (class, classes) = match complete {
            true => (verdict.class, verdict.classes),
            // The readings left out could have led anywhere.
            false => (self.router.lowest_class, ClassSet::ALL),
        };
        let (scope, mut shown, ignored_scope_header) = scope::read(self, facts);
        verdict.routes.is_everywhere |= !complete;
        let mut reached = verdict.routes.among(self);
        shown.is_asked_for =
            reached.any(|route| route.require_scope.is_some()) && !facts.is_preflight();
        Classified {
            routes: verdict.routes,
            path: facts.path(),
            shown,
            is_ambiguous: verdict.is_ambiguous || !complete,
            route,
            class: class.unwrap_or(route.class),
            classes,
            health: self.is_health_check(facts),
            scope,
            presumed: None,
            ignored_scope_header,
        }
    }

    /// The plainest reading that leads to each route, the literal one first. For explanations.
    pub fn readings(&self, facts: &Facts) -> Vec<Reading<'_>> {
        let mut readings: Vec<Reading> = Vec::new();
        self.each_reading(facts, &mut |index, method, path, steps| {
            let route = &self.routes()[index];
            if readings.iter().all(|reading| reading.route != route.name) {
                readings.push(Reading {
                    method: String::from_utf8_lossy(method).to_uppercase(),
                    path: String::from_utf8_lossy(path).into_owned(),
                    steps: steps.names(),
                    route: &route.name,
                    class: route.class,
                });
            }
        });
        readings
    }

    /// The targets of health checks.
    pub fn health(&self) -> impl Iterator<Item = &str> {
        let listed = self.document.health.as_ref();
        let defaults = if listed.is_some() { &[][..] } else { &HEALTH };
        listed
            .into_iter()
            .flatten()
            .map(|target| target.as_str())
            .chain(defaults.iter().copied())
    }

    fn is_health_check(&self, facts: &Facts) -> bool {
        if !self
            .health()
            .any(|target| target.as_bytes() == facts.target)
        {
            return false;
        }
        if facts.target == GRPC_HEALTH.as_bytes() {
            return facts.is_grpc();
        }
        matches!(*facts.method, Method::GET | Method::HEAD)
            && !facts.has_body
            && facts.method_overrides().next().is_none()
    }

    /// Visits each reading's route, method, path and steps. Returns false if some were left out.
    fn each_reading(
        &self,
        facts: &Facts,
        visit: &mut impl FnMut(usize, &[u8], &[u8], Steps),
    ) -> bool {
        let met = self.met_in_every_reading(facts);
        let mut route_as = |method: &[u8]| {
            let mut met = Met::from_slice(&met);
            self.router
                .methods
                .search(method, |found| met.extend_from_slice(found));
            self.router
                .route(facts.path(), &met, &mut |index, path, steps| {
                    visit(index, method, path, steps)
                })
        };
        let mut complete = route_as(facts.method.as_str().as_bytes());
        if !self.router.methods.is_empty() {
            let mut overrides = facts.method_overrides();
            for method in overrides.by_ref().take(MAX_OVERRIDES) {
                complete &= route_as(&method);
            }
            complete &= overrides.next().is_none();
        }
        complete
    }

    fn met_in_every_reading(&self, facts: &Facts) -> Met {
        let router = &self.router;
        let mut met = Met::new();
        router
            .peers
            .search(facts.peer.to_canonical().into(), &mut met);
        if !router.hosts.is_empty() {
            router
                .hosts
                .search(facts.host_name(), |found| met.extend_from_slice(found));
        }
        let [headers, cookies, query] =
            [Place::Header, Place::Cookie, Place::Query].map(|place| router.fields(place));
        if !headers.is_empty() {
            for (name, value) in facts.headers {
                headers.search(name.as_ref(), value.as_bytes().trim_ascii(), &mut met);
            }
        }
        if !cookies.is_empty() {
            facts
                .cookies()
                .for_each(|(name, value)| cookies.search(name, value, &mut met));
        }
        if !query.is_empty() {
            facts
                .parameters()
                .for_each(|(name, value)| query.search(&decoded(name), &decoded(value), &mut met));
        }
        // Once here, or a request that repeats a parameter would be paid for in every reading.
        met.sort_unstable();
        met.dedup();
        met
    }
}

/// The least favourable outcome of the readings so far.
#[derive(Default)]
struct Verdict<'a> {
    route: Option<&'a Route>,
    routes: Reached<'a>,
    class: Option<Class>,
    classes: ClassSet,
    is_ambiguous: bool,
}

impl<'a> Verdict<'a> {
    fn consider(&mut self, policy: &'a Policy, index: usize) {
        let route = &policy.routes()[index];
        // A pool or another restriction binds whatever the class. Between equals, a named route
        // beats the fallback, and then the earlier reading stands.
        let rank = |route: &Route| {
            (
                route.pool.is_some(),
                route.is_restricted(),
                route.class,
                route.index + 1 < policy.routes().len(),
            )
        };
        self.is_ambiguous |= self.route.is_some_and(|held| held.index != index);
        if self.route.is_none_or(|held| rank(route) > rank(held)) {
            self.route = Some(route);
        }
        self.class = self.class.max(Some(route.class));
        self.classes.insert(route.class);
        self.routes.insert(route);
    }

    fn route(&self, policy: &'a Policy) -> &'a Route {
        self.route
            .unwrap_or(&policy.routes()[policy.routes().len() - 1])
    }
}
