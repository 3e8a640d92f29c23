//! Changes to the `autoscaling` section. A key that is left out counts as its default.

use std::fmt::Display;

use super::{Changes, Topic};
use crate::document::{Autoscaling, Policy};

const SMALLER: &str = "the fleet may be smaller under load";

pub(super) fn compare(old: &Policy, new: &Policy, changes: &mut Changes) {
    let both = [old, new].map(Policy::autoscaling);
    let fewer = |before, after| (after < before).then_some(SMALLER);
    let [Some(old), Some(new)] = both else {
        let range = |it: &Autoscaling| format!("{} to {} replicas", it.min, it.max);
        let weakens = both[1].is_none().then_some("the fleet no longer grows");
        let ranges = both.map(|it| it.map(range));
        changes.note(Topic::Autoscaling, "autoscaling", ranges, weakens);
        return costs(both, None, changes);
    };
    macro_rules! keys {
        ($($key:ident: $weakens:tt),*) => {$(
            let weakens = (new.$key $weakens old.$key).then_some(SMALLER);
            note(changes, stringify!($key), [Some(old.$key), Some(new.$key)], weakens);
        )*};
    }
    keys!(min: <, max: <, scale_out_above: >, scale_in_below: >, sustain: >, cooldown: <, startup: >);
    let [before, after] = [old, new].map(|it| it.affordable().unwrap_or(u32::MAX));
    costs(both, fewer(before, after), changes);
}

fn costs(both: [Option<&Autoscaling>; 2], weakens: Option<&'static str>, changes: &mut Changes) {
    let costs = both.map(|it| it?.cost);
    let prices = costs.map(|cost| Some(cost?.replica_hourly));
    note(changes, "cost.replica_hourly", prices, weakens);
    let caps = costs.map(|cost| cost?.max_hourly);
    note(changes, "cost.max_hourly", caps, weakens);
    let overrides = both.map(|it| it.is_some_and(Autoscaling::may_override));
    let weakens = match overrides[1] {
        true => Some("the cost cap may be passed"),
        false => caps[1].and(Some(SMALLER)),
    };
    let key = "cost.emergency_override";
    note(changes, key, overrides.map(Some), weakens);
}

fn note(
    changes: &mut Changes,
    key: &str,
    values: [Option<impl Display>; 2],
    weakens: Option<&'static str>,
) {
    let subject = format_args!("autoscaling.{key}");
    changes.note(Topic::Autoscaling, subject, values, weakens);
}
