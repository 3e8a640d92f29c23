//! The `/metrics` page: what each series means, and the gauges, which are read when it is asked for.

use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use miette::{IntoDiagnostic, Result};
use tidegate_policy::engine::GateSnapshot;
use tidegate_policy::state::State;
use tidegate_policy::upstream::BreakerState;

use super::Admin;

const BUCKETS_SECONDS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0,
];

pub fn install_recorder() -> Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new()
        .set_buckets(&BUCKETS_SECONDS)
        .into_diagnostic()?;
    let handle = builder.install_recorder().into_diagnostic()?;
    describe();
    gauge!("tidegate_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(handle)
}

fn describe() {
    describe_counter!(
        "tidegate_degraded_total",
        "Requests that a route's `degrade` changed or answered."
    );
    describe_gauge!("tidegate_budget_used", "A budget's use, in its own unit.");
    describe_gauge!(
        "tidegate_budget_soft_limit",
        "Where a budget's pressure begins."
    );
    describe_gauge!("tidegate_budget_hard_limit", "What a budget may not pass.");
    describe_gauge!(
        "tidegate_budget_stale",
        "1 while a budget's sensor gives no reading."
    );
    describe_counter!(
        "tidegate_requests_total",
        "Requests, by what the gate decided."
    );
    describe_counter!(
        "tidegate_refusals_total",
        "Refusals, by code and by the resource that ran out."
    );
    describe_counter!(
        "tidegate_observed_refusals_total",
        "Requests that observe mode let in and enforcing would have refused."
    );
    describe_counter!(
        "tidegate_responses_total",
        "The backend's responses, by status."
    );
    describe_counter!(
        "tidegate_errors_total",
        "Requests that ended in the gate's own 4xx, 502 or 504, or were broken off."
    );
    describe_counter!(
        "tidegate_upstream_retries_total",
        "Attempts beyond the first that drew on the retry budget."
    );
    describe_counter!(
        "tidegate_connections_closed_total",
        "Connections closed to keep within a limit."
    );
    describe_counter!(
        "tidegate_handshake_failures_total",
        "Connections that failed their PROXY header or TLS handshake."
    );
    describe_counter!(
        "tidegate_tls_reloads_total",
        "Changes of certificate and key files."
    );
    describe_histogram!(
        "tidegate_request_duration_seconds",
        "From a request's head to the end of the backend's response."
    );
    describe_histogram!(
        "tidegate_queue_wait_seconds",
        "The wait of admitted requests that had to wait."
    );
    describe_gauge!(
        "tidegate_build_info",
        "Always 1, with the version as a label."
    );
    describe_gauge!("tidegate_limit", "Seats that the gate hands out.");
    describe_gauge!("tidegate_in_flight", "Seats in use.");
    describe_gauge!("tidegate_queued", "Requests that wait for a seat.");
    describe_gauge!(
        "tidegate_queued_bytes",
        "The memory of requests that wait for a seat."
    );
    describe_gauge!("tidegate_sessions", "Session slots in use.");
    describe_gauge!(
        "tidegate_state",
        "1 for the present capacity state, 0 for the others."
    );
    describe_gauge!("tidegate_brownout_level", "From 0, none, to 3.");
    describe_gauge!("tidegate_pool_limit", "A pool's seats.");
    describe_gauge!("tidegate_pool_in_flight", "A pool's seats in use.");
    describe_gauge!("tidegate_pool_queued", "Requests that wait for a pool.");
    describe_gauge!(
        "tidegate_breaker_open",
        "1 while the upstream's breaker is open or half open."
    );
    describe_gauge!(
        "tidegate_upstream_addresses",
        "An upstream's addresses, by health."
    );
    describe_gauge!("tidegate_connections", "Open connections from clients.");
    describe_gauge!(
        "tidegate_buffered_bytes",
        "Shared memory that bodies of slow clients hold."
    );
}

pub fn render(admin: &Admin) -> String {
    let snapshot = admin.service.engine.snapshot();
    snapshot.upstreams.iter().for_each(read_gate);
    for pool in &snapshot.pools {
        let labels = [("pool", pool.name.clone())];
        gauge!("tidegate_pool_limit", &labels).set(pool.limit);
        gauge!("tidegate_pool_in_flight", &labels).set(pool.in_flight);
        gauge!("tidegate_pool_queued", &labels).set(pool.queued as f64);
    }
    for budget in &snapshot.budgets {
        let labels = [
            ("budget", budget.name.clone()),
            ("resource", budget.resource.to_string()),
        ];
        gauge!("tidegate_budget_used", &labels).set(budget.used);
        gauge!("tidegate_budget_soft_limit", &labels).set(budget.soft);
        gauge!("tidegate_budget_hard_limit", &labels).set(budget.hard);
        gauge!("tidegate_budget_stale", &labels).set(u8::from(budget.stale));
    }
    for upstream in &admin.service.upstreams {
        let (status, name) = (upstream.status(), || upstream.name.clone());
        gauge!("tidegate_breaker_open", "upstream" => name())
            .set(u8::from(status.breaker != BreakerState::Closed));
        for (health, up) in [("up", true), ("down", false)] {
            let count = status
                .addresses
                .iter()
                .filter(|address| address.up == up)
                .count();
            gauge!("tidegate_upstream_addresses", "upstream" => name(), "health" => health)
                .set(count as f64);
        }
    }
    gauge!("tidegate_connections").set(admin.clients.count() as f64);
    gauge!("tidegate_buffered_bytes").set(admin.service.buffers.used() as f64);
    if let Some(figures) = admin.service.deferral.figures() {
        crate::deferral::meters::read(&figures);
    }
    admin.metrics.render()
}

fn read_gate(gate: &GateSnapshot) {
    let name = || gate.name.clone();
    gauge!("tidegate_limit", "upstream" => name()).set(gate.limit);
    gauge!("tidegate_queued_bytes", "upstream" => name()).set(gate.queued_bytes as f64);
    gauge!("tidegate_sessions", "upstream" => name()).set(gate.sessions);
    gauge!("tidegate_brownout_level", "upstream" => name()).set(gate.brownout);
    for state in State::ALL {
        gauge!("tidegate_state", "upstream" => name(), "state" => state.name())
            .set(u8::from(state == gate.state));
    }
    for class in &gate.classes {
        let labels = [("upstream", name()), ("class", class.class.name().into())];
        gauge!("tidegate_in_flight", &labels).set(class.in_flight);
        gauge!("tidegate_queued", &labels).set(class.queued as f64);
    }
}
