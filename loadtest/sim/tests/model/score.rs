use tidegate_policy::class::Class;
use tidegate_sim::score::{Report, rows, table};
use tidegate_sim::traffic::Ending;

use crate::traffic::{refuse, run, serve};
use crate::{assert_near, ms, scenario};

const FLOOD: &str =
    "{name: small, role: small, tenants: 2, rate: 100/s}, {name: big, rate: 2000/s}";

#[test]
fn with_room_goodput_is_the_share_of_the_demand_served() {
    let scenario = scenario("workers: 1000, spread: 0", FLOOD);
    assert_eq!(
        Report::new(&scenario, &run(&scenario, 1, serve).1).score,
        1.0
    );
    let (_, log) = run(&scenario, 1, |r| {
        if r.id % 2 == 0 { serve(r) } else { refuse(r) }
    });
    let report = Report::new(&scenario, &log);
    assert_near(report.settled.goodput, 0.5, 0.01);
    assert_near(report.settled.score, 0.25, 0.02);
}

#[test]
fn in_overload_goodput_is_the_share_of_the_capacity_used() {
    let scenario = scenario("workers: 16", FLOOD);
    let (_, log) = run(&scenario, 1, |r| {
        if r.source == 0 { serve(r) } else { refuse(r) }
    });
    assert_near(
        Report::new(&scenario, &log).settled.score,
        100.0 / 400.0,
        0.02,
    );
}

#[test]
fn a_late_reply_is_worth_nothing() {
    let mut scenario = scenario("workers: 1000", FLOOD);
    scenario.expect.score = Some(0.9);
    let (_, log) = run(&scenario, 1, |r| Ending::Served {
        first_byte: r.at + ms(1001),
    });
    let report = Report::new(&scenario, &log);
    assert_eq!((report.settled.goodput, report.all.served), (0.0, 0));
    assert_eq!(
        report.shortfalls(&scenario),
        ["the score is 0.0000, below 0.9"]
    );
}

#[test]
fn the_score_is_that_of_the_worst_window() {
    let scenario = scenario("workers: 1000", FLOOD);
    let (_, log) = run(&scenario, 1, |r| {
        if r.at < ms(11_000) {
            serve(r)
        } else {
            refuse(r)
        }
    });
    let report = Report::new(&scenario, &log);
    assert_eq!((report.early.score, report.score), (1.0, 0.0));
}

#[test]
fn the_table_lists_tenants_under_the_highest_class_first() {
    let scenario = scenario("workers: 16", FLOOD);
    let (_, log) = run(&scenario, 1, |r| {
        if r.source == 0 { serve(r) } else { refuse(r) }
    });
    let rows = rows(
        &scenario,
        &log,
        &(ms(0)..ms(20_000)),
        &[Class::Bulk, Class::Interactive],
    );
    let text = table(&rows);
    let cells = |line: usize| {
        text.lines()
            .nth(line)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(cells(1)[..3], ["interactive", "big", "(anonymous)"]);
    assert_eq!(cells(3)[..2], ["bulk", "small-2"]);
    assert_eq!(cells(3)[3..], ["100.0%", "0", "0", "0", "10", "10"]);
}
