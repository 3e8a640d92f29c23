use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use tidegate_plan::WEEK;
use tidegate_plan::forecast::{Accuracy, Forecast};
use tidegate_plan::history::Series;

use crate::daily;

/// Both seasons, and 2% more each week.
fn truth(hour: usize) -> f64 {
    let weekend = if hour % WEEK >= 120 { 0.6 } else { 1.0 };
    (10.0 + 0.2 * hour as f64 / WEEK as f64) * daily(hour) * weekend
}

fn noisy(weeks: usize, seed: u64) -> Vec<f64> {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let hours = 0..weeks * WEEK;
    hours
        .map(|hour| truth(hour) * random.random_range(0.8..1.2))
        .collect()
}

fn forecast(demand: Vec<f64>, weeks: usize) -> Forecast {
    let series = Series {
        name: "eu".into(),
        observed: vec![true; demand.len()],
        demand,
    };
    Forecast::new(&series, weeks * WEEK).unwrap()
}

fn accuracy(demand: Vec<f64>) -> Option<Accuracy> {
    forecast(demand, 1).accuracy
}

#[test]
fn on_held_out_weeks_it_beats_repeating_the_week_before() {
    for seed in 1..=3 {
        let found = accuracy(noisy(12, seed)).unwrap();
        println!("{found:?}");
        assert_eq!(found.weeks, 4);
        // The noise alone makes an error of 10%.
        assert!((0.095..0.9 * found.seasonal_naive_error).contains(&found.error));
        assert!(found.above_high < 0.05);
    }
}

#[test]
fn the_trend_is_carried_on_and_an_incident_is_not() {
    let mut demand = noisy(8, 1);
    demand[7 * WEEK + 30..][..6].fill(300.0);
    let forecast = forecast(demand, 12);
    let twelfth = 11 * WEEK..12 * WEEK;
    let expected: f64 = forecast.expected[twelfth.clone()].iter().sum();
    let actual: f64 = twelfth.map(|ahead| truth(8 * WEEK + ahead)).sum();
    assert!(
        (expected / actual - 1.0).abs() < 0.08,
        "{expected} for {actual}"
    );
    assert!(forecast.high.iter().all(|high| *high < 35.0));
}

#[test]
fn the_held_out_week_is_not_seen() {
    let mut demand = vec![1.0; 3 * WEEK];
    demand[2 * WEEK..].fill(4.0);
    let found = accuracy(demand).unwrap();
    assert!((found.error - 0.75).abs() < 1e-3, "{found:?}");
    assert_eq!((found.seasonal_naive_error, found.above_high), (0.75, 1.0));
    assert!(accuracy(vec![1.0; 3 * WEEK - 1]).is_none());
}

#[test]
fn idle_and_dwindling_regions_get_figures_that_make_sense() {
    let shapes: [fn(usize) -> f64; 4] = [
        |_| 0.0,
        |hour| f64::from(hour == 500),
        |hour| f64::from(hour % 24 == 9),
        |hour| 1.0 - (hour as f64 / 600.0).min(1.0),
    ];
    for shape in shapes {
        let demand: Vec<_> = (0..4 * WEEK).map(shape).collect();
        let forecast = forecast(demand, 52);
        for (expected, high) in forecast.expected.iter().zip(&forecast.high) {
            assert!(
                0.0 <= *expected && expected <= high && *high < 2.0,
                "{expected} {high}"
            );
        }
    }
}

#[test]
fn a_step_in_the_level_is_counted_once() {
    for days_ago in [2, 5, 7, 10, 14, 20] {
        let mut demand = noisy(8, 1);
        let stepped = &mut demand[8 * WEEK - days_ago * 24..];
        stepped.iter_mut().for_each(|hour| *hour *= 3.0);
        let high = forecast(demand, 1).high.into_iter().fold(0.0, f64::max);
        // Next Monday's noon, at the top of its noise.
        let times = high / (3.0 * 1.2 * truth(8 * WEEK + 12));
        println!("a step {days_ago} days ago: {times:.2} times the true peak");
        assert!((0.7..1.6).contains(&times), "{days_ago} days ago: {times}");
    }
}
