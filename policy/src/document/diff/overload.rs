//! Changes to budgets, forced brownout and failover.

use std::collections::BTreeMap;

use super::{Changes, Topic, paired};
use crate::document::{Budget, Policy};

pub(super) fn compare(old: &Policy, new: &Policy, changes: &mut Changes) {
    let both = [old, new];
    changes.note(
        Topic::Mode,
        "brownout",
        both.map(|policy| Some(policy.forced_brownout())),
        None,
    );
    let opens = new
        .is_failing_over()
        .then_some("the failover reserve is open to all traffic");
    changes.note(
        Topic::Reserve,
        "failover",
        both.map(|policy| Some(policy.is_failing_over())),
        opens,
    );

    let [before, after] = both.map(|policy| -> BTreeMap<_, _> {
        policy
            .budgets()
            .iter()
            .map(|budget| (budget.name(), budget))
            .collect()
    });
    for (name, budgets) in paired(&before, &after) {
        let weakens = match budgets {
            [Some(before), after] if after.is_none_or(|after| !still_holds(before, after)) => {
                Some("a budget is raised, removed or measured differently")
            }
            _ => None,
        };
        changes.note(
            Topic::Capacity,
            format_args!("budgets.{name}"),
            budgets,
            weakens,
        );
    }
}

fn still_holds(before: &Budget, after: &Budget) -> bool {
    before.measures_the_same_as(after)
        && (after.upstream.is_none() || after.upstream == before.upstream)
        && after.soft() <= before.soft()
        && after.hard.value <= before.hard.value
}
