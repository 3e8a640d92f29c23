use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidegate_policy::deferral::{Cause, Entry, Id, Ledger, ScopeId, Verdict};
use tidegate_policy::document::Deferral;
use tidegate_policy::time::Moment;

use crate::request::policy;

const DELIVERED: Verdict = Verdict::Delivered(200);

/// A ledger in virtual time.
struct Books {
    ledger: Ledger,
    limits: Deferral,
    now: Moment,
    count: u128,
}

impl Books {
    fn new(settings: &str) -> Self {
        Self {
            ledger: Ledger::default(),
            limits: *policy(&format!("deferral: {{{settings}}}")).deferral(),
            now: Moment::default(),
            count: 0,
        }
    }

    fn accept(&mut self, scope: u64, route: &str) -> Option<Id> {
        self.count += 1;
        let id = Id(self.count.to_be_bytes());
        let names = (id, ScopeId(scope));
        let accepted = self
            .ledger
            .accept(self.now, &self.limits, names, route, 512);
        accepted.ok().map(|()| id)
    }

    /// Waits for the next deliveries, and begins all of them.
    fn begin(&mut self) -> Vec<Id> {
        self.now = self
            .now
            .max(self.ledger.next_due(&self.limits).unwrap_or_default());
        let next = || Some(self.ledger.begin_delivery(self.now, &self.limits)?.0);
        std::iter::from_fn(next).collect()
    }

    fn end(&mut self, id: Id, verdict: Verdict) {
        self.ledger
            .end_delivery(self.now, &self.limits, id, verdict);
    }

    /// Returns how many went together.
    fn wave(&mut self, verdict: Verdict) -> usize {
        let wave = self.begin();
        wave.iter().for_each(|&id| self.end(id, verdict));
        wave.len()
    }

    fn seconds(&self) -> f64 {
        (self.now - Moment::default()).as_secs_f64()
    }
}

#[test]
fn a_backlog_speeds_up_while_it_succeeds_and_starts_over_after_setbacks() {
    let mut books = Books::new("");
    (0..100).for_each(|scope| _ = books.accept(scope, "a"));
    let waves = [DELIVERED; 5].map(|verdict| books.wave(verdict));
    assert_eq!(waves, [1, 2, 4, 8, 8]);
    let waves = [Verdict::NoRoom, Verdict::UNANSWERED, DELIVERED, DELIVERED];
    assert_eq!(waves.map(|verdict| books.wave(verdict)), [8, 1, 1, 2]);
}

#[test]
fn a_rate_is_kept_and_no_pause_saves_up_a_burst() {
    let mut books = Books::new("rate: 10/s");
    (0..100).for_each(|scope| _ = books.accept(scope, "a"));
    books.now = books.now + Duration::from_secs(60);
    assert!((0..100).all(|_| books.wave(DELIVERED) == 1));
    assert!(
        (books.seconds() - 69.9).abs() < 0.001,
        "{}",
        books.seconds()
    );
}

#[test]
fn scopes_take_turns_and_a_stuck_route_holds_up_no_other() {
    let mut books = Books::new("concurrency: 1");
    books.accept(9, "stuck");
    assert_eq!(books.begin().len(), 1);
    let [a1, a2, _, b1] = [1, 1, 1, 2].map(|scope| books.accept(scope, "a").unwrap());
    for expected in [a1, b1, a2] {
        assert_eq!(books.begin(), [expected]);
        books.now = books.now + Duration::from_millis(1);
        books.end(expected, DELIVERED);
    }
}

#[test]
fn by_default_failures_are_retried_for_half_an_hour_and_lack_of_room_is_none() {
    let mut books = Books::new("");
    books.accept(1, "a");
    assert!((0..100).all(|_| books.wave(Verdict::NoRoom) == 1));
    let began = books.seconds();
    let attempts = (0..)
        .take_while(|_| books.wave(Verdict::UNANSWERED) == 1)
        .count();
    assert_eq!(
        (attempts, (books.seconds() - began).floor()),
        (15, 511.0 + 5.0 * 300.0)
    );
    let (_, item) = books.ledger.dead().next().unwrap();
    assert_eq!(item.dead, Some(Cause::AttemptsSpent));
}

#[test]
fn a_restart_does_not_cut_a_backoff_short() {
    let mut books = Books::new("backoff: 1h");
    let id = books.accept(1, "a").unwrap();
    books.wave(Verdict::UNANSWERED);
    let restored = Ledger::restore([(id, books.ledger.get(id).unwrap().clone())]);
    assert!(restored.next_due(&books.limits) >= Some(books.now + Duration::from_secs(3600)));
}

#[test]
fn receipts_are_bounded_in_number_and_age() {
    let mut books = Books::new("items: 2, age: 1h");
    let ids = [(); 3].map(|()| {
        let id = books.accept(1, "a").unwrap();
        books.wave(DELIVERED);
        id
    });
    for (wait, known) in [(0, [false, true, true]), (3600, [false; 3])] {
        books
            .ledger
            .expire(books.now + Duration::from_secs(wait), &books.limits);
        assert_eq!(ids.map(|id| books.ledger.get(id).is_some()), known);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    /// `disk` is built from the reported changes alone, and a restart has nothing else.
    #[test]
    fn whatever_happens_each_scope_is_delivered_in_order_and_nothing_is_lost(
        steps in prop::collection::vec((0..12u8, 0..4u64), 0..200),
    ) {
        let mut books = Books::new("items: 12, scope_share: 50%, attempts: 2, age: 1min");
        let (mut disk, mut out) = (BTreeMap::new(), Vec::new());
        let mut lines: BTreeMap<ScopeId, Vec<Id>> = BTreeMap::new();
        let mut owed = BTreeSet::new();
        for (step, pick) in steps {
            let dead = books.ledger.dead().nth(pick as usize).map(|(id, item)| (id, item.scope));
            match step {
                0..=3 => if let Some(id) = books.accept(pick, ["a", "b"][usize::from(step % 2)]) {
                    lines.entry(ScopeId(pick)).or_default().push(id);
                    owed.insert(id);
                },
                4 | 5 => out.extend(books.begin()),
                6 | 7 => if let Some(id) = out.pop() {
                    let rejected = Verdict::Dead(Cause::Rejected, Some(400));
                    let verdict = [DELIVERED, Verdict::NoRoom, Verdict::UNANSWERED, rejected];
                    books.end(id, verdict[pick as usize]);
                    owed.retain(|&other| other != id || pick != 0);
                },
                8 => {
                    books.now = books.now + Duration::from_secs(10 * pick);
                    books.ledger.expire(books.now, &books.limits);
                }
                9 => if let Some((id, scope)) = dead {
                    books.ledger.retry(books.now, id).unwrap();
                    lines.entry(scope).or_default().push(id);
                },
                10 => if let Some(&id) = owed.iter().nth(pick as usize) {
                    prop_assert_eq!(books.ledger.purge(id).is_err(), out.contains(&id));
                    owed.retain(|&other| other != id || out.contains(&id));
                },
                _ => (books.ledger, out) = (Ledger::restore(disk.clone()), Vec::new()),
            }
            for id in books.ledger.take_changed() {
                disk.remove(&id);
                disk.extend(books.ledger.get(id).map(|entry| (id, entry.clone())));
            }
            let waits = |id: &Id| matches!(disk.get(id), Some(Entry::Stored(item)) if item.dead.is_none());
            lines.values_mut().for_each(|line| line.retain(waits));
            let firsts: Vec<_> = lines.values().filter_map(|line| line.first()).collect();
            prop_assert!(out.iter().all(|id| firsts.contains(&id)));
            prop_assert_eq!(out.iter().collect::<BTreeSet<_>>().len(), out.len());
            let stored = disk.iter().filter(|(_, entry)| matches!(entry, Entry::Stored(_)));
            prop_assert!(stored.map(|(id, _)| id).eq(&owed));
            prop_assert!(owed.len() <= 12 && lines.values().all(|line| line.len() <= 6));
            prop_assert_eq!(books.ledger.figures(books.now).bytes, 512 * owed.len() as u64);
        }
        out.into_iter().for_each(|id| books.end(id, DELIVERED));
        while books.wave(DELIVERED) > 0 {}
        prop_assert_eq!(books.ledger.figures(books.now).waiting, 0);
    }
}
