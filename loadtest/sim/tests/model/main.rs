//! The scenario format, the clients, the backend and the score, with no gate between them.

mod backend;
mod format;
mod score;
mod traffic;

use std::time::Duration;

use tidegate_sim::scenario::Scenario;

fn scenario(backend: &str, traffic: &str) -> Scenario {
    Scenario::parse(&text(backend, traffic)).unwrap()
}

fn text(backend: &str, traffic: &str) -> String {
    format!(
        "name: test\nduration: 20s\nbackend: {{service_time: 40ms, {backend}}}\ntraffic: [{traffic}]\n"
    )
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found - expected).abs() <= tolerance,
        "expected about {expected}, found {found}"
    );
}
