use tidegate_plan::plan::{Plan, Settings};
use tidegate_plan::regions::Regions;
use tidegate_plan::{Result, chart};
use tidegate_policy::document::Policy;

use crate::{daily, read, table, time};

/// Aims at a load of 50%.
const POLICY: &str = "service: shop
version: 1
autoscaling: {min: 3, max: 30, scale_in_below: 30%, scale_out_above: 70%, cost: {replica_hourly: 0.1}}";

const EUROPE: &str = "residency: [{name: gdpr, from: [de, fr]}]";

fn plan_of(history: &str, regions: &str, growth: f64) -> Result<Plan> {
    let policy = Policy::parse(POLICY).unwrap();
    let settings = Settings {
        autoscaling: policy.autoscaling(),
        regions: &Regions::parse(regions)?,
        replica_capacity: 100.0,
        replica_hourly: None,
        horizon_weeks: 4,
        growth,
    };
    Plan::new(&read(history)?, &settings)
}

/// 7.8, 1.8 and 19.8 replicas at the target load.
fn flat() -> String {
    table("time,de,fr,us", 2, |hour| {
        format!("{},390,90,990", time(hour))
    })
}

fn sizes(plan: &Plan) -> Vec<[u32; 5]> {
    let cases = plan.regions.iter().map(|region| region.replicas.all());
    cases
        .map(|all| all.map(Option::unwrap_or_default))
        .collect()
}

#[test]
fn survivors_share_a_lost_regions_load() {
    let plan = plan_of(&flat(), "replica_hourly: {us: 0.2}", 0.0).unwrap();
    assert_eq!(
        sizes(&plan),
        [[8, 8, 8, 18, 30], [3, 3, 3, 12, 30], [20, 20, 20, 24, 30]]
    );
    assert_eq!(plan.hourly_cost.all(), [5.1, 5.1, 5.1, 7.8, 12.0].map(Some));
    assert_eq!(plan.blocked, []);
}

#[test]
fn load_moves_only_where_residency_allows_and_the_rule_is_named_when_it_cannot() {
    let plan = plan_of(&flat(), EUROPE, 0.0).unwrap();
    assert_eq!(
        sizes(&plan),
        [[8, 8, 8, 18, 0], [3, 3, 3, 12, 0], [20, 20, 20, 20, 0]]
    );
    assert_eq!(plan.hourly_cost.two_lost, None);
    let blocked: Vec<_> = plan.blocked.iter().map(ToString::to_string).collect();
    assert_eq!(
        blocked,
        [
            "No plan survives the loss of de and fr: the residency rule `gdpr` keeps the load of de out of every region that is left."
        ]
    );
}

#[test]
fn every_rule_of_a_region_holds() {
    let rules = "residency: [{name: gdpr, from: [de, fr]}, {name: bank, from: [de], to: [us]}]";
    let plan = plan_of(&flat(), rules, 0.0).unwrap();
    assert_eq!(plan.blocked[0].lost, ["de"]);
    assert!(plan.blocked[0].rules.iter().eq(["bank", "gdpr"]));
    assert_eq!(plan.regions[2].replicas.one_lost, None);
}

#[test]
fn a_misspelt_region_or_key_is_an_error() {
    for (regions, cause) in [
        ("residency: [{name: gdpr, from: [DE]}]", "only de, fr, us"),
        ("replica_hourly: {uk: 1}", "\"uk\""),
        ("residence: []", "did you mean `residency`"),
    ] {
        let error = plan_of(&flat(), regions, 0.0).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn peaks_at_different_hours_are_not_added_up() {
    let history = table("time,east,west", 3, |hour| {
        format!(
            "{},{},{}",
            time(hour),
            470.0 * daily(hour),
            470.0 * daily(hour + 12)
        )
    });
    assert_eq!(
        sizes(&plan_of(&history, "{}", 0.0).unwrap()),
        [[10, 15, 15, 19, 0]; 2]
    );
}

#[test]
fn growth_is_added_to_the_horizon_and_the_policys_bound_is_pointed_out() {
    let plan = plan_of(&flat(), EUROPE, 1.0).unwrap();
    assert_eq!(sizes(&plan)[2], [20, 20, 40, 40, 0]);
    let note = "us: the policy's `autoscaling.max` allows 30 replicas, too few from \"growth\" on";
    assert!(plan.notes.iter().any(|it| it == note), "{:?}", plan.notes);
}

#[test]
fn a_regions_name_stays_text_in_the_chart() {
    let history = flat().replace(",us", ",<script>&");
    let svg = chart::svg(
        &read(&history).unwrap(),
        &plan_of(&history, "{}", 0.0).unwrap(),
    )
    .unwrap();
    assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script"));
    let lines = svg.lines().filter(|line| line.starts_with("<polyline"));
    assert_eq!(
        lines.filter(|line| line.matches(',').count() > 300).count(),
        9
    );
}

#[test]
fn the_time_before_a_launch_is_left_out() {
    let history = table("time,eu", 4, |hour| {
        let demand = if hour < 300 { 0.0 } else { 470.0 * daily(hour) };
        format!("{},{demand}", time(hour))
    });
    let plan = plan_of(&history, "{}", 0.0).unwrap();
    assert_eq!(sizes(&plan), [[10, 15, 15, 0, 0]]);
    let note = "eu: the first 300 hours had no demand, and were left out";
    assert_eq!(plan.notes, [note]);
}

#[test]
fn a_forecast_far_above_the_history_is_pointed_out() {
    let doubts = |demand: fn(usize) -> f64| {
        let history = table("time,eu", 2, |hour| {
            format!("{},{}", time(hour), demand(hour))
        });
        let notes = plan_of(&history, "{}", 0.0).unwrap().notes;
        notes.iter().any(|it| it.contains("times the highest hour"))
    };
    assert!(doubts(|hour| 1.0 + hour as f64));
    assert!(!doubts(|hour| 1000.0 + hour as f64));
    assert!(!doubts(|_| 0.0));
}
