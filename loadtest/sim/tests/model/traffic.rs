use std::collections::HashSet;

use tidegate_sim::scenario::Scenario;
use tidegate_sim::traffic::{Clients, Ending, Log, Request};

use crate::{assert_near, ms, scenario};

/// Ends every request 10 ms after it is sent.
pub fn run(
    scenario: &Scenario,
    seed: u64,
    mut answer: impl FnMut(&Request) -> Ending,
) -> (Vec<Request>, Log) {
    let mut clients = Clients::new(scenario, seed);
    let mut sent = Vec::new();
    while let Some(request) = clients.next_due().and_then(|now| clients.pop(now)) {
        clients.finish(&request, request.at + ms(10), answer(&request));
        sent.push(request);
    }
    assert_eq!(clients.unfinished(), 0);
    (sent, clients.into_log())
}

pub fn serve(request: &Request) -> Ending {
    Ending::Served {
        first_byte: request.at + ms(10),
    }
}

pub fn refuse(_: &Request) -> Ending {
    Ending::Refused {
        retry_after: Some(ms(3000)),
    }
}

#[test]
fn a_seed_fixes_the_arrivals_whatever_the_gate_does() {
    let scenario = scenario(
        "workers: 1",
        "{name: a, rate: 50/s, tenants: 5, retry: {attempts: 3}}",
    );
    let firsts = |seed, answer: fn(&Request) -> Ending| -> Vec<_> {
        let sent = run(&scenario, seed, answer).0.into_iter();
        sent.filter(|r| r.attempt == 1)
            .map(|r| (r.at, r.work, r.tenant))
            .collect()
    };
    assert_eq!(firsts(1, serve), firsts(1, refuse));
    assert_ne!(firsts(1, serve), firsts(2, serve));
}

#[test]
fn arrivals_follow_the_rate_as_it_changes() {
    let source =
        "{name: a, rate: 0/s, from: 1s, until: 12s, changes: [{at: 0s, over: 10s, rate: 1000/s}]}";
    let (sent, _) = run(&scenario("workers: 1", source), 1, serve);
    let between = |from, to| {
        sent.iter()
            .filter(|r| (ms(from)..ms(to)).contains(&r.at))
            .count() as f64
    };
    assert_eq!(between(0, 1000) + between(12_000, 20_000), 0.0);
    assert_near(between(4000, 6000), 1000.0, 100.0);
    assert_near(between(10_000, 12_000), 2000.0, 150.0);
}

#[test]
fn work_has_the_stated_mean() {
    for (extra, mean_ms) in [
        ("cost: 10", 400.0),
        ("paths: {count: 100, cost_ratio: 10}", 40.0),
        ("slow: {share: 10%, cost: 11}", 80.0),
    ] {
        let (sent, _) = run(
            &scenario("workers: 1", &format!("{{name: a, rate: 1000/s, {extra}}}")),
            1,
            serve,
        );
        let total: f64 = sent.iter().map(|r| r.work.as_secs_f64() * 1e3).sum();
        assert_near(total / sent.len() as f64, mean_ms, mean_ms * 0.04);
    }
}

#[test]
fn a_client_that_obeys_retry_after_waits_and_then_gives_up() {
    let source = "{name: a, rate: 5/s, retry: {attempts: 3, obey_retry_after: true}}";
    let (sent, log) = run(&scenario("workers: 1", source), 1, refuse);
    assert_eq!(sent.len(), 3 * log.visits.len());
    let second = sent.iter().find(|r| r.attempt == 2).unwrap();
    assert_eq!(second.at, sent[0].at + ms(3010));
    assert!(log.visits.iter().all(|visit| !visit.whole));
}

#[test]
fn a_page_is_whole_only_with_every_asset() {
    let scenario = scenario(
        "workers: 1",
        "{name: a, rate: 5/s, assets: {count: 9, path: '/{n}.js'}}",
    );
    let (sent, log) = run(&scenario, 1, serve);
    assert_eq!(sent.len(), 10 * log.visits.len());
    assert!(log.visits.iter().all(|visit| visit.whole));

    let (_, log) = run(&scenario, 1, |r| {
        if r.target(&scenario) == "/8.js" {
            refuse(r)
        } else {
            serve(r)
        }
    });
    assert!(log.visits.iter().all(|visit| !visit.whole));

    let (sent, log) = run(&scenario, 1, refuse);
    assert_eq!(sent.len(), log.visits.len());
}

#[test]
fn each_network_has_its_own_prefix() {
    let sources = "{name: a, rate: 50/s, networks: 300}, {name: b, rate: 5/s}";
    let (sent, _) = run(&scenario("workers: 1", sources), 1, serve);
    let prefixes: HashSet<_> = sent.iter().map(|r| r.client().to_bits() >> 88).collect();
    assert_eq!(prefixes.len(), 301);
}

#[test]
fn a_gate_gets_requests_once_it_has_joined() {
    let mut scenario = scenario("workers: 1", "{name: a, rate: 100/s}");
    scenario.gates.join.push(ms(10_000));
    let (sent, _) = run(&scenario, 1, serve);
    let first = sent.iter().find(|r| r.gate == 1).unwrap();
    assert!((ms(10_000)..ms(10_500)).contains(&first.at));
}
