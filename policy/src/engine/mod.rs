//! The engine: a policy, its quotas and its gates, behind one call.
//!
//! A request spends its quota, takes a place in its route's pool if there is one, and then a seat
//! at its upstream's gate. Gates and pools are known by name, so a reload keeps their seats, their
//! waiters and what they have learned.

mod permit;
mod shared;
mod waiter;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::Serialize;

pub use self::permit::Permit;
use self::shared::Shared;
use self::waiter::Passage;
pub use self::waiter::Waiter;
use crate::classify::Classified;
use crate::document::{Mode, Policy};
pub use crate::gate::{ClassSnapshot, GateSnapshot, MAX_SEATS};
use crate::gate::{Request, RouteKey, Settings};
pub use crate::limit::Outcome;
use crate::quota::Quotas;
use crate::refusal::Refusal;
use crate::scope::{Flows, Scope};
use crate::time::Clock;

/// What a request asks for, beyond what its route says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// Buffered, and so held in memory while it waits.
    pub bytes: usize,
    /// How long its client will wait for the answer, if it has said.
    pub deadline: Option<Duration>,
    /// It asks for a WebSocket. A route with `session: true` needs no such hint.
    pub session: bool,
}

#[derive(Debug)]
#[must_use]
pub enum Admission {
    Admitted(Permit),
    Waiting(Waiter),
    Refused(Refusal),
}

#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    /// In the policy's order, so the first is "default".
    pub upstreams: Vec<GateSnapshot>,
    pub pools: Vec<GateSnapshot>,
}

pub struct Engine {
    policy: ArcSwap<Policy>,
    gates: ArcSwap<Gates>,
    /// Gates that a reload has dropped, until their last waiter and permit have gone. The lock
    /// also keeps reloads apart.
    retired: Mutex<Vec<Arc<Shared>>>,
    flows: Flows,
    quotas: Quotas,
    clock: Arc<dyn Clock>,
}

#[derive(Default)]
struct Gates {
    upstreams: Vec<Arc<Shared>>,
    /// One for each upstream, in the same order.
    health: Vec<Arc<Shared>>,
    pools: Vec<Arc<Shared>>,
}

impl Engine {
    /// `seed` keys the hashes of flows, and must be secret.
    pub fn new(policy: Policy, clock: Arc<dyn Clock>, seed: [u8; 32]) -> Self {
        let now = clock.now();
        Self {
            gates: ArcSwap::from_pointee(Gates::default().renew(&policy, &clock)),
            retired: Mutex::default(),
            flows: Flows::new(&seed, now),
            quotas: Quotas::new(&policy, &seed, now),
            policy: ArcSwap::from_pointee(policy),
            clock,
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    pub fn reload(&self, policy: Policy) {
        let mut retired = self.retired.lock();
        let old = self.gates.load_full();
        let new = old.renew(&policy, &self.clock);
        let dropped = old
            .all()
            .filter(|gate| !new.all().any(|kept| Arc::ptr_eq(gate, kept)));
        retired.extend(dropped.cloned());
        self.quotas.reload(&policy, self.clock.now());
        self.gates.store(Arc::new(new));
        self.policy.store(Arc::new(policy));
    }

    /// Decides on a request that `policy` has classified. That need not be the current policy.
    pub fn admit(&self, policy: &Policy, classified: &Classified<'_>, demand: Demand) -> Admission {
        let now = self.clock.now();
        let route = classified.route;
        let mut request = Request {
            class: classified.class,
            flow: self.flows.id(&classified.scope, now),
            anonymous: matches!(classified.scope, Scope::Anonymous(_)),
            weight: policy.weight(&classified.scope),
            route: RouteKey::new(&route.name),
            cost: route.cost,
            max_wait: route.max_wait,
            deadline: demand.deadline.map(|span| now + span),
            arrived: now,
            bytes: demand.bytes,
            session: false,
        };
        let gates = self.gates.load();
        let upstream = policy.upstreams().get(route.upstream);
        let upstream = upstream
            .and_then(|name| position(&gates.upstreams, name))
            .unwrap_or(0);
        if classified.health {
            // Probes wait as long as protected work does, and share by flow alone.
            (request.class, request.max_wait) = (crate::class::Class::ControlPlane, None);
            return Passage::default().enter(gates.health[upstream].clone(), now, request);
        }

        let observed = match self.quotas.spend(classified, now) {
            Err(refusal) if policy.mode() == Mode::Enforce => return Admission::Refused(refusal),
            spent => spent.err(),
        };
        let is_session = route.session == Some(true);
        let mut passage = Passage {
            asks_for_session: route.session.unwrap_or(demand.session),
            is_session,
            observed,
            ..Passage::default()
        };
        let mut gate = gates.upstreams[upstream].clone();
        let pool = route.pool.and_then(|pool| policy.pools().get(pool));
        if let Some(pool) = pool.and_then(|pool| position(&gates.pools, &pool.name)) {
            passage.onward = Some(std::mem::replace(&mut gate, gates.pools[pool].clone()));
        }
        passage.enter(gate, now, request)
    }

    /// Expires waiters and moves the limits and states on. Returns whether anyone waits: call it
    /// every 10 ms while someone does, and otherwise every 250 ms.
    pub fn tick(&self) -> bool {
        let now = self.clock.now();
        self.flows.expire(now);
        self.quotas.expire(now);
        let mut retired = self.retired.lock();
        retired.retain(|gate| Arc::strong_count(gate) > 1);
        let mut contended = false;
        for gate in self.gates.load().all().chain(retired.iter()) {
            gate.with_now(|gate, now| gate.tick(now));
            contended |= gate.is_contended();
        }
        contended
    }

    pub fn snapshot(&self) -> Snapshot {
        let gates = self.gates.load();
        let describe = |shared: &Arc<Shared>| shared.with(|gate| gate.snapshot(&shared.name));
        Snapshot {
            upstreams: gates.upstreams.iter().map(describe).collect(),
            pools: gates.pools.iter().map(describe).collect(),
        }
    }
}

impl Gates {
    /// The gates for `policy`: these, where their names recur, and new ones for the rest.
    fn renew(&self, policy: &Policy, clock: &Arc<dyn Clock>) -> Self {
        let routes: HashSet<_> = policy
            .routes()
            .iter()
            .map(|route| RouteKey::new(&route.name))
            .collect();
        let gate = |old: &[Arc<Shared>], name: &str, settings: Settings| match position(old, name) {
            Some(index) => {
                let keep = |route| routes.contains(&route);
                old[index].with_now(|gate, now| gate.reconfigure(now, settings, keep));
                old[index].clone()
            }
            None => Arc::new(Shared::new(name, settings, clock.clone())),
        };
        let upstreams = || policy.upstreams().iter().enumerate();
        Self {
            upstreams: upstreams()
                .map(|(index, name)| {
                    gate(&self.upstreams, name, Settings::for_upstream(policy, index))
                })
                .collect(),
            health: upstreams()
                .map(|(_, name)| gate(&self.health, name, Settings::for_health(policy)))
                .collect(),
            pools: (policy.pools().iter())
                .map(|pool| gate(&self.pools, &pool.name, Settings::for_pool(policy, pool)))
                .collect(),
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Shared>> {
        self.upstreams.iter().chain(&self.health).chain(&self.pools)
    }
}

fn position(gates: &[Arc<Shared>], name: &str) -> Option<usize> {
    gates.iter().position(|gate| gate.name == name)
}
