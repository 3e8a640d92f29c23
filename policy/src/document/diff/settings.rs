//! Changes to everything but routes.

use std::collections::BTreeSet;

use super::{Changes, Topic, paired, scopes};
use crate::class::Class;
use crate::document::{Capacity, Concurrency, Mode, Policy, Queue, Thresholds};
use crate::quantity::Share;

const LOOSER: &str = "a bound is raised or removed";

pub(super) fn compare(old: &Policy, new: &Policy, changes: &mut Changes) {
    let both = [old, new];
    changes.note(
        Topic::Service,
        "service",
        both.map(|p| Some(p.service())),
        None,
    );
    let observes = (new.mode() == Mode::Observe).then_some("decisions are no longer enforced");
    changes.note(Topic::Mode, "mode", both.map(|p| Some(p.mode())), observes);

    let [before, after] = both.map(|p| p.health().collect::<BTreeSet<_>>());
    for target in before.symmetric_difference(&after) {
        let bypass = after
            .contains(target)
            .then_some("its requests skip the queue and every quota");
        changes.note(
            Topic::Health,
            "health",
            [&before, &after].map(|list| list.get(target)),
            bypass,
        );
    }

    scopes::sources(old, new, changes);
    shedding(both.map(Policy::shed_order), changes);
    upstreams(old, new, changes);
    for (name, pools) in paired(&old.document.pools, &new.document.pools) {
        let seats = pools.map(|pool| pool.map(|pool| pool.concurrency));
        changes.note(
            Topic::Pool,
            format_args!("pools.{name}.concurrency"),
            seats,
            looser(seats),
        );
        queue(
            &format!("pools.{name}"),
            pools.map(|pool| pool.map(|pool| pool.queue).unwrap_or_default()),
            changes,
        );
    }
    scopes::quotas(old, new, changes);
}

/// Judges an upper bound.
pub(super) fn looser<T: PartialOrd>(bounds: [Option<T>; 2]) -> Option<&'static str> {
    match bounds {
        [Some(before), after] => after.is_none_or(|after| after > before).then_some(LOOSER),
        [None, _] => None,
    }
}

fn shedding(orders: [Option<&[Class]>; 2], changes: &mut Changes) {
    let [before, after] = orders.map(|order| order.unwrap_or(&Class::SHED_ORDER));
    let spared = before.iter().any(|class| !after.contains(class));
    let shown = [before, after].map(|order| {
        Some(format!(
            "[{}]",
            order
                .iter()
                .map(|class| class.name())
                .collect::<Vec<_>>()
                .join(", ")
        ))
    });
    changes.note(
        Topic::Capacity,
        "shedding.order",
        shown,
        spared.then_some("a class can no longer be shed"),
    );
}

fn upstreams(old: &Policy, new: &Policy, changes: &mut Changes) {
    let shared = [old, new].map(|policy| &policy.document.capacity);
    capacity("capacity", shared, changes);
    for (name, entries) in paired(&old.document.upstreams, &new.document.upstreams) {
        let [before, after] = entries.map(|entry| entry.and_then(|entry| entry.capacity.as_ref()));
        if before.or(after).is_some() {
            capacity(
                &format!("upstreams.{name}.capacity"),
                [before.unwrap_or(shared[0]), after.unwrap_or(shared[1])],
                changes,
            );
        }
    }
}

fn capacity(at: &str, both @ [old, new]: [&Capacity; 2], changes: &mut Changes) {
    let least = |capacity: &Capacity| match capacity.concurrency {
        Concurrency::Auto { min, .. } => min,
        Concurrency::Fixed(seats) => Some(seats),
    };
    let forced =
        (least(new) > least(old)).then_some("the gate can no longer hold the backend below this");
    let weakens = looser(both.map(|c| c.concurrency.most())).or(forced);
    changes.note(
        Topic::Capacity,
        format_args!("{at}.concurrency"),
        both.map(|c| Some(c.concurrency)),
        weakens,
    );

    // Whether `share` can be fewer seats than `other`. Without a limit, units that differ can.
    let below = |share: &Share, other: &Share| {
        let limits = new
            .concurrency
            .most()
            .map_or([1.0, 1e12], |most| [f64::from(most); 2]);
        limits
            .into_iter()
            .any(|limit| share.of(limit) < other.of(limit))
    };
    let reserve = |shares: [Option<&Share>; 2]| match shares {
        [Some(before), after] => after
            .is_none_or(|after| below(after, before))
            .then_some("a reserve may shrink"),
        [None, after] => after
            .filter(|after| after.of(1.0) == 0.0)
            .map(|_| "the default reserve is given up"),
    };
    for (class, shares) in paired(&old.reserve, &new.reserve) {
        changes.note(
            Topic::Reserve,
            format_args!("{at}.reserve.{class}"),
            shares,
            reserve(shares),
        );
    }
    for (class, shares) in paired(&old.ceiling, &new.ceiling) {
        let weakens = match shares {
            [Some(before), after] if after.is_none_or(|after| below(before, after)) => Some(LOOSER),
            [_, Some(_)] if class.is_protected() => Some("a protected class may get fewer seats"),
            _ => None,
        };
        changes.note(
            Topic::Capacity,
            format_args!("{at}.ceiling.{class}"),
            shares,
            weakens,
        );
    }
    let shares = both.map(|c| c.sessions.emergency_reserve.as_ref());
    changes.note(
        Topic::Reserve,
        format_args!("{at}.sessions.emergency_reserve"),
        shares,
        reserve(shares),
    );
    let shares = both.map(|c| c.failover_reserve.as_ref());
    changes.note(
        Topic::Reserve,
        format_args!("{at}.failover_reserve"),
        shares,
        shares[0].and(reserve(shares)),
    );
    let sessions = both.map(|c| c.sessions.max);
    changes.note(
        Topic::Capacity,
        format_args!("{at}.sessions.max"),
        sessions,
        looser(sessions),
    );
    queue(at, both.map(|c| c.queue), changes);
    let [before, after] = both.map(|c| Thresholds::rising(c.thresholds));
    for ((name, before), (_, after)) in before.into_iter().zip(after) {
        let later = looser([before, after]).map(|_| "the gate may react later");
        changes.note(
            Topic::Capacity,
            format_args!("{at}.thresholds.{name}"),
            [before, after],
            later,
        );
    }
}

fn queue(at: &str, queues: [Queue; 2], changes: &mut Changes) {
    let (items, bytes, age) = (
        queues.map(|q| q.items),
        queues.map(|q| q.bytes),
        queues.map(|q| q.age),
    );
    changes.note(
        Topic::Capacity,
        format_args!("{at}.queue.items"),
        items,
        looser(items),
    );
    changes.note(
        Topic::Capacity,
        format_args!("{at}.queue.bytes"),
        bytes,
        looser(bytes),
    );
    changes.note(
        Topic::Capacity,
        format_args!("{at}.queue.age"),
        age,
        looser(age),
    );
}
