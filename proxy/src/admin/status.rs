//! The `/status` document.

use serde::Serialize;
use tidegate_policy::budget::BudgetSnapshot;
use tidegate_policy::engine::GateSnapshot;
use tidegate_policy::state::State;

use super::Admin;
use crate::rollout;
use crate::upstream::UpstreamStatus;

/// The first figures cover all upstreams: the worst state and brownout, and the sums of the rest.
#[derive(Serialize)]
struct Status<'a> {
    policy: rollout::Status,
    state: State,
    brownout: u8,
    constrained: Option<&'static str>,
    failover: bool,
    limit: u64,
    in_flight: u64,
    queued: u64,
    sessions: u64,
    connections: usize,
    stopping: bool,
    hints: Vec<&'static str>,
    upstreams: Vec<Upstream<'a>>,
    pools: &'a [GateSnapshot],
    budgets: &'a [BudgetSnapshot],
    deferral: Option<crate::deferral::Figures>,
}

#[derive(Serialize)]
struct Upstream<'a> {
    #[serde(flatten)]
    gate: &'a GateSnapshot,
    #[serde(flatten)]
    backends: Option<UpstreamStatus>,
}

pub fn render(admin: &Admin) -> String {
    let service = &admin.service;
    let snapshot = service.engine.snapshot();
    let gates = || snapshot.upstreams.iter();
    let sum = |figure: fn(&GateSnapshot) -> u64| gates().map(figure).sum();
    let backends = |name: &str| {
        service
            .upstreams
            .iter()
            .find(|upstream| upstream.name == name)
    };
    let status = Status {
        policy: admin.policy.get(),
        state: gates()
            .map(|gate| gate.state)
            .max_by_key(|state| state.severity())
            .unwrap_or_default(),
        brownout: gates().map(|gate| gate.brownout).max().unwrap_or(0),
        constrained: gates()
            .max_by_key(|gate| (gate.state.severity(), gate.brownout))
            .and_then(|gate| gate.constrained),
        failover: service.in_force().policy.is_failing_over(),
        limit: sum(|gate| gate.limit.into()),
        in_flight: sum(|gate| gate.in_flight.into()),
        queued: sum(|gate| gate.queued as u64),
        sessions: sum(|gate| gate.sessions.into()),
        connections: admin.clients.count(),
        stopping: service.is_stopping(),
        hints: service.hints.review(),
        upstreams: gates()
            .map(|gate| Upstream {
                gate,
                backends: backends(&gate.name).map(|found| found.status()),
            })
            .collect(),
        pools: &snapshot.pools,
        budgets: &snapshot.budgets,
        deferral: service.deferral.figures(),
    };
    // Nothing in it can fail to serialise.
    serde_json::to_string_pretty(&status).unwrap_or_default() + "\n"
}
