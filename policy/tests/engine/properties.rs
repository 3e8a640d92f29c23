//! Any sequence of arrivals, answers, aborts, reloads and pauses keeps the bounds and the books.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidegate_policy::engine::{Admission, Demand, Outcome, Permit, Waiter};

use crate::rig::{Rig, policy, verdict};

const WHO: [&str; 4] = ["a", "b", "11.0.0.1", "12.0.0.1"];
const PATHS: [&str; 10] = [
    "/",
    "/",
    "/revoke",
    "/export",
    "/prefetch",
    "/report",
    "/poll",
    "/brief",
    "/dear",
    "/healthz",
];
const OUTCOMES: [Outcome; 4] = [
    Outcome::Success,
    Outcome::Failure,
    Outcome::Busy,
    Outcome::Timeout,
];

/// None allows more than six seats.
const CONCURRENCY: [&str; 4] = [
    "concurrency: 6",
    "concurrency: 1",
    "concurrency: {min: 2, max: 6}",
    "concurrency: 5, reserve: {critical_security: 40%}, ceiling: {bulk: 1}",
];

fn settings(index: usize) -> String {
    format!(
        "capacity: {{{}, queue: {{items: 8, bytes: 1KiB}}, sessions: {{max: 3}}}}",
        CONCURRENCY[index]
    )
}

#[derive(Clone, Debug)]
enum Step {
    Ask(usize, usize, usize),
    Record(usize, usize),
    Leave(usize),
    Upgrade(usize),
    Release(usize),
    Withdraw(usize),
    Collect,
    Pass(u64),
    Reload(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let any = || 0..64_usize;
    prop_oneof![
        12 => (0..WHO.len(), 0..PATHS.len(), 0..400_usize).prop_map(|(who, path, bytes)| Step::Ask(who, path, bytes)),
        4 => (any(), 0..OUTCOMES.len()).prop_map(|(index, outcome)| Step::Record(index, outcome)),
        1 => any().prop_map(Step::Leave),
        1 => any().prop_map(Step::Upgrade),
        6 => any().prop_map(Step::Release),
        2 => any().prop_map(Step::Withdraw),
        4 => Just(Step::Collect),
        2 => (0..700_u64).prop_map(Step::Pass),
        1 => (0..CONCURRENCY.len()).prop_map(Step::Reload),
    ]
}

fn apply(rig: &Rig, step: Step, permits: &mut Vec<Permit>, waiters: &mut Vec<Waiter>) {
    let held = permits.len();
    match step {
        Step::Ask(who, path, bytes) => match rig.ask_for(
            WHO[who],
            PATHS[path],
            Demand {
                bytes,
                ..Demand::default()
            },
        ) {
            Admission::Admitted(permit) => permits.push(permit),
            Admission::Waiting(waiter) => waiters.push(waiter),
            Admission::Refused(_) => {}
        },
        Step::Record(index, outcome) if held > 0 => permits[index % held].record(OUTCOMES[outcome]),
        Step::Leave(index) if held > 0 => permits[index % held].client_left(),
        Step::Upgrade(index) if held > 0 => drop(permits[index % held].become_session()),
        Step::Release(index) if held > 0 => drop(permits.swap_remove(index % held)),
        Step::Withdraw(index) if !waiters.is_empty() => {
            drop(waiters.swap_remove(index % waiters.len()))
        }
        Step::Collect => waiters.retain_mut(|waiter| {
            verdict(waiter)
                .map(|verdict| permits.extend(verdict))
                .is_none()
        }),
        Step::Pass(millis) => rig.pass(millis),
        Step::Reload(index) => rig.engine.reload(policy(&settings(index))),
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn bounds_hold_and_every_seat_comes_back(first in 0..CONCURRENCY.len(), steps in prop::collection::vec(step(), 0..400)) {
        let rig = Rig::new(&settings(first));
        let (mut permits, mut waiters) = (Vec::new(), Vec::new());
        for step in steps {
            apply(&rig, step, &mut permits, &mut waiters);
            let snapshot = rig.engine.snapshot();
            let gate = &snapshot.upstreams[0];
            prop_assert!(gate.in_flight <= 6 && gate.sessions <= 3 && snapshot.pools[0].in_flight <= 2);
            prop_assert!(gate.queued <= 8 && gate.queued_bytes <= 1024);
            prop_assert_eq!(gate.in_flight, gate.classes.iter().map(|class| class.in_flight).sum::<u32>());
            prop_assert!(gate.queued == 0 || gate.in_flight > 0, "someone waits at an idle gate");
        }
        drop((permits, waiters));
        let snapshot = rig.engine.snapshot();
        for gate in snapshot.upstreams.iter().chain(&snapshot.pools) {
            prop_assert_eq!((gate.in_flight, gate.sessions, gate.queued, gate.queued_bytes, gate.flows), (0, 0, 0, 0, 0));
        }
    }
}
