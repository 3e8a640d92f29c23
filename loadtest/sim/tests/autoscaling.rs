//! The real scaling decision, fed by the real engine. `--nocapture` prints the manual's figures.

use std::ops::Range;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use tidegate_sim::built_in;
use tidegate_sim::scenario::{RateChange, Role, Scenario};
use tidegate_sim::score::{Measure, Report, Tally};
use tidegate_sim::simulator::{Run, simulate};

fn built_in(name: &str) -> Scenario {
    Scenario::parse(built_in::text(name).unwrap()).unwrap()
}

fn run(scenario: &Scenario, seed: u64) -> Run {
    let run = simulate(scenario, scenario.policy_text(), seed).unwrap();
    let steps = run.log.fleet.iter().map(ToString::to_string);
    println!(
        "{}: {}",
        scenario.name,
        steps.collect::<Vec<_>>().join("; ")
    );
    let shortfalls = Report::new(scenario, &run.log).shortfalls(scenario);
    assert!(shortfalls.is_empty(), "{shortfalls:?}");
    run
}

fn seconds(window: Range<u64>) -> Range<Duration> {
    Duration::from_secs(window.start)..Duration::from_secs(window.end)
}

/// For each ten seconds of the window.
fn slices(window: Range<u64>) -> impl Iterator<Item = Range<Duration>> {
    let starts = (window.start..=window.end - 10).step_by(10);
    starts.map(|start| seconds(start..start + 10))
}

fn refused(run: &Run, window: &Range<Duration>) -> f64 {
    Tally::new(&run.log, window, |_, _| true).refused_share()
}

fn sizes(run: &Run) -> Vec<usize> {
    let mut sizes: Vec<_> = run.log.fleet.iter().map(|it| it.desired).collect();
    sizes.dedup();
    sizes
}

/// The second from which more than `count` replicas serve.
fn relieved_at(run: &Run, count: usize) -> u64 {
    let records = run.log.fleet.iter().rev();
    let relieved = records.take_while(|record| record.ready > count).last();
    relieved.unwrap().at.as_secs()
}

#[test]
fn a_flash_crowd_is_shed_until_replicas_are_ready_and_there_is_no_overshoot() {
    let scenario = built_in("scale-out");
    for seed in 1..=3 {
        let run = run(&scenario, seed);
        // The demand is 8 replicas' worth: 10 carry it at 80%, 13 at the target, and 16 at 50%.
        let sizes = sizes(&run);
        assert!(sizes.is_sorted() && sizes.len() <= 3, "{sizes:?}");
        assert!((10..=14).contains(sizes.last().unwrap()), "{sizes:?}");
        let relieved = relieved_at(&run, 2);
        assert!(relieved >= 20 + 45);
        assert!(slices(25..relieved).all(|slice| refused(&run, &slice) > 0.7));
        let [before, after] =
            [25..relieved, relieved + 10..300].map(|it| refused(&run, &seconds(it)));
        println!("refused {before:.4} before and {after:.4} after");
        assert!(after < 0.01);
    }
}

/// A day and night between 2 and 8 replicas' worth, whose rate jumps by up to 15% every 8 minutes.
fn noisy_day(concurrency: &str, autoscaling: &str) -> Scenario {
    let mut scenario = Scenario::parse(&format!(
        "name: noisy-day
duration: 24h
policy: '{{service: shop, version: 1, capacity: {{concurrency: {concurrency}}}, autoscaling: {{{autoscaling}}}}}'
gates: {{count: 3, own_backend: true}}
autoscaler: {{}}
backend: {{workers: 16, service_time: 8s}}
traffic: [{{name: people, tenants: 100, rate: 4/s, timeout: 120s}}]"
    ))
    .unwrap();
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let change = |step: u32| {
        let daily = 10.0 - 6.0 * (f64::from(step) / 180.0 * std::f64::consts::TAU).cos();
        RateChange {
            at: Duration::from_secs(480) * step,
            over: Duration::ZERO,
            rate: daily * random.random_range(0.85..1.15),
        }
    };
    scenario.traffic[0].changes = (0..180).map(change).collect();
    scenario
}

/// The time between each change of size and a next one in the other direction.
fn reversals(run: &Run) -> Vec<Duration> {
    let steps = run.log.fleet.windows(2);
    let steps = steps.filter(|pair| pair[0].desired != pair[1].desired);
    let steps: Vec<_> = steps
        .map(|pair| (pair[1].at, pair[1].desired > pair[0].desired))
        .collect();
    let turns = steps.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    turns.map(|pair| pair[1].0 - pair[0].0).collect()
}

fn check_noisy_day(concurrency: &str) {
    let run = run(&noisy_day(concurrency, "max: 40"), 1);
    let (sizes, reversals) = (sizes(&run), reversals(&run));
    let refused = refused(&run, &seconds(0..86_400));
    println!("{concurrency}: sizes {sizes:?}, reversals after {reversals:?}, refused {refused:.5}");
    assert!(sizes.iter().max() >= Some(&10) && sizes.last() <= Some(&6));
    assert!(reversals.len() <= 3 && reversals.iter().all(|gap| gap.as_secs() > 1800));
    assert!(refused < 0.001);
}

#[test]
fn a_day_of_noisy_load_causes_no_flapping_under_a_declared_limit() {
    check_noisy_day("16");
}

#[test]
fn a_day_of_noisy_load_causes_no_flapping_under_a_learned_limit() {
    check_noisy_day("auto");
}

#[test]
fn the_same_load_flaps_without_hysteresis_and_cooldown() {
    let eager = "max: 40, scale_in_below: 60%, scale_out_above: 70%, sustain: 1s, cooldown: 1s";
    let mut scenario = noisy_day("16", eager);
    scenario.duration = Duration::from_secs(2 * 3600);
    let run = simulate(&scenario, scenario.policy_text(), 1).unwrap();
    println!("{} reversals in two hours", reversals(&run).len());
    assert!(reversals(&run).len() > 20);
}

#[test]
fn an_autoscaler_outage_leaves_the_floor_and_brownout() {
    let scenario = built_in("scaler-lost");
    let run = run(&scenario, 1);
    assert_eq!(sizes(&run)[..2], [6, 3]);
    for second in 170..360 {
        assert_eq!(run.log.ready_at(Duration::from_secs(second)), Some(3));
    }
    let mut flooded = run.timeline[190..360].iter();
    assert!(flooded.all(|snapshot| snapshot.upstreams[0].brownout > 0));
    let outage = Measure::new(&scenario, &run.log, &seconds(190..360));
    println!(
        "goodput {:.3}, small {:.4}",
        outage.goodput,
        outage.small.success()
    );
    assert!(outage.score > 0.9);
    assert!(refused(&run, &seconds(relieved_at(&run, 3) + 10..480)) < 0.01);
    assert_eq!(run.timeline[479].upstreams[0].brownout, 0);
}

#[test]
fn a_regional_loss_causes_no_second_collapse() {
    let scenario = built_in("region-lost");
    let lowest_goodput = |run: &Run| {
        let measures = slices(30..300).map(|slice| Measure::new(&scenario, &run.log, &slice));
        measures.map(|measure| measure.goodput).fold(1.0, f64::min)
    };
    let run = run(&scenario, 1);
    let local = Tally::of_role(&scenario, &run.log, &seconds(30..300), Role::Small);
    println!(
        "lowest goodput {:.3}, local {:.4}",
        lowest_goodput(&run),
        local.success()
    );
    assert!(lowest_goodput(&run) > 0.85);
    assert!(sizes(&run).is_sorted());
    assert!(refused(&run, &seconds(relieved_at(&run, 4) + 10..300)) < 0.01);

    let admit_all = format!("{}mode: observe\n", scenario.policy_text());
    let unguarded = simulate(&scenario, &admit_all, 1).unwrap();
    println!(
        "lowest goodput when all is admitted {:.3}",
        lowest_goodput(&unguarded)
    );
    assert!(lowest_goodput(&unguarded) < 0.1);
}

#[test]
fn an_autoscaler_needs_replicas_that_bring_their_own_backend() {
    let text = built_in::text("scale-out").unwrap();
    let error = Scenario::parse(&text.replace(", own_backend: true", "")).unwrap_err();
    assert!(error.to_string().contains("gates.own_backend"), "{error}");
}
