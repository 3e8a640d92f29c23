//! Changes to routes, and the requests that go elsewhere because of them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::{Changes, Topic, paired};
use crate::classify::Sample;
use crate::document::{DEFAULT, Policy, Route};
use crate::quantity::Span;

/// Bounds the search for overlaps between changed and protected routes.
const MAX_OVERLAPS: usize = 20_000;

const STORED: &str = "these requests may be stored on disk, with their credentials";

pub(super) fn compare(old: &Policy, new: &Policy, changes: &mut Changes) {
    let [before, after] = [old, new].map(|policy| -> BTreeMap<_, _> {
        policy
            .routes()
            .iter()
            .map(|route| (route.name.as_str(), route))
            .collect()
    });
    let mut changed = Vec::new();
    for (name, routes) in paired(&before, &after) {
        let routes = routes.map(Option::<&&Route>::copied);
        if let [Some(before), Some(after)] = routes {
            fields([(old, before), (new, after)], changes);
        } else {
            let shown = routes
                .map(|route| route.map(|route| format!("{}, for {}", route.class, route.matches)));
            let stores = routes[1].filter(|added| added.defer).and(Some(STORED));
            changes.note(Topic::Route, format_args!("routes.{name}"), shown, stores);
        }
        if routes[0].map(|route| &route.matches) != routes[1].map(|route| &route.matches) {
            changed.extend(routes.into_iter().flatten());
        }
    }
    let [first, second] = [(old, &after), (new, &before)].map(|(policy, other)| {
        policy
            .routes()
            .iter()
            .filter(|route| other.contains_key(route.name.as_str()))
    });
    let moved: Vec<_> = first
        .zip(second)
        .filter(|(a, b)| a.name != b.name)
        .collect();
    if let Some((a, b)) = moved.first() {
        let orders = [(a, b), (b, a)]
            .map(|(first, second)| Some(format!("{} before {}", first.name, second.name)));
        changes.note(Topic::Route, "order of routes", orders, None);
    }
    changed.extend(moved.iter().map(|(route, _)| route));
    rerouted(old, new, &changed, changes);
}

fn fields(both @ [(_, old), (_, new)]: [(&Policy, &Route); 2], changes: &mut Changes) {
    let mut note = |key: &str, value: &dyn Fn(&Policy, &Route) -> Option<String>, weakens| {
        let subject = if old.name == DEFAULT {
            format!("default_{key}")
        } else {
            format!("routes.{}.{key}", old.name)
        };
        changes.note(
            Topic::Route,
            subject,
            both.map(|(policy, route)| value(policy, route)),
            weakens,
        );
    };
    let span = |time: Option<Duration>| time.map(|time| Span(time).to_string());
    note("match", &|_, route| Some(route.matches.to_string()), None);
    note(
        "class",
        &|_, route| Some(route.class.to_string()),
        class_risk(old, new),
    );
    note(
        "pool",
        &|policy, route| policy.pool_of(route).map(|pool| pool.name.clone()),
        pool_risk(old, new),
    );
    note(
        "upstream",
        &|policy, route| Some(policy.upstreams()[route.upstream].clone()),
        None,
    );
    note(
        "tokens",
        &|_, route| route.token_terms(),
        super::tokens::route_risk(old, new),
    );
    note("cost", &|_, route| span(route.cost), None);
    let fewer = (new.units < old.units).then_some("these requests count for less in their quotas");
    note("units", &|_, route| Some(route.units.to_string()), fewer);
    note(
        "require_scope",
        &|_, route| route.require_scope.as_ref().map(ToString::to_string),
        (!super::scopes::covers(&old.require_scope, &new.require_scope))
            .then_some("more requests are let in"),
    );
    note("max_wait", &|_, route| span(route.max_wait), None);
    note("timeout", &|_, route| span(route.timeout), None);
    note("idle_timeout", &|_, route| span(route.idle_timeout), None);
    note(
        "on_client_abort",
        &|_, route| route.on_client_abort.map(|choice| choice.to_string()),
        None,
    );
    let degrade = |route: &Route| (!route.degrade.0.is_empty()).then(|| route.degrade.to_string());
    note("degrade", &|_, route| degrade(route), None);
    let lower = old.floor.is_some_and(|old| {
        new.floor
            .is_none_or(|new| new.min.interval() > old.min.interval())
    });
    note(
        "floor",
        &|_, route| route.floor.map(|floor| floor.to_string()),
        lower.then_some("a guaranteed rate is lowered or removed"),
    );
    let cheaper = |old, new| (new < old).then_some("these requests count for less in their budget");
    note(
        "memory",
        &|_, route| route.memory.map(|size| size.to_string()),
        cheaper(old.memory, new.memory),
    );
    note(
        "io",
        &|_, route| route.io.map(|size| size.to_string()),
        cheaper(old.io, new.io),
    );
    note(
        "storage",
        &|_, route| route.storage.map(|class| class.to_string()),
        None,
    );
    note(
        "defer",
        &|_, route| Some(route.defer.to_string()),
        defer_risk(old, new),
    );
    let seatless = (new.session == Some(true)).then_some("these requests no longer hold a seat");
    note(
        "session",
        &|_, route| route.session.map(|session| session.to_string()),
        seatless,
    );
}

fn class_risk(old: &Route, new: &Route) -> Option<&'static str> {
    if old.class.is_protected() && new.class > old.class {
        Some("protected requests get a lower class")
    } else {
        (new.class < old.class).then_some("these requests now go ahead of others")
    }
}

fn defer_risk(old: &Route, new: &Route) -> Option<&'static str> {
    (new.defer && !old.defer).then_some(STORED)
}

fn pool_risk(old: &Route, new: &Route) -> Option<&'static str> {
    (old.pool.is_some() && new.pool.is_none()).then_some("these requests leave their pool")
}

/// Reports requests that reach another route than before and are treated differently there.
fn rerouted(old: &Policy, new: &Policy, changed: &[&Route], changes: &mut Changes) {
    if changed.is_empty() {
        return;
    }
    let routes = || old.routes().iter().chain(new.routes());
    let own = routes().flat_map(|route| Sample::all(&route.matches));
    // A changed route can take part of a protected one without covering any of its samples.
    let protected = routes().filter(|route| route.class.is_protected());
    let overlaps = protected
        .flat_map(|route| Sample::all(&route.matches))
        .flat_map(|protected| {
            let samples = changed.iter().flat_map(|route| Sample::all(&route.matches));
            samples.flat_map(move |sample| [sample.joined(&protected), protected.joined(&sample)])
        });
    let mut reported = HashSet::new();
    for sample in own.chain(overlaps.take(MAX_OVERLAPS)) {
        let both @ [(_, from), (_, to)] =
            [old, new].map(|policy| (policy, sample.route_in(policy)));
        let [before, after] = both.map(|(policy, route)| {
            (
                route.class,
                policy.pool_of(route).map(|pool| &pool.name),
                &policy.upstreams()[route.upstream],
                route.defer,
                &route.tokens,
            )
        });
        if from.name != to.name && before != after && reported.insert((from.index, to.index)) {
            let shown = [from, to].map(|route| Some(format!("{} ({})", route.name, route.class)));
            changes.note(
                Topic::Route,
                format_args!("requests like {sample}"),
                shown,
                class_risk(from, to)
                    .or(pool_risk(from, to))
                    .or(defer_risk(from, to))
                    .or(super::tokens::route_risk(from, to)),
            );
        }
    }
}
