//! One request's way through the engine: admitted, answered and released.

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use http::{HeaderMap, Method};
use tidegate_policy::classify::Facts;
use tidegate_policy::document::{Mode, Policy};
use tidegate_policy::engine::{Admission, Demand, Engine, Outcome};
use tidegate_policy::time::{Clock, Moment};

/// Ten microseconds pass at each reading.
#[derive(Default)]
struct Steps(AtomicU64);

impl Clock for Steps {
    fn now(&self) -> Moment {
        Moment::from_nanos(self.0.fetch_add(10_000, Ordering::Relaxed))
    }
}

fn decide(criterion: &mut Criterion) {
    let engine = Engine::new(
        Policy::built_in(Mode::Enforce),
        Arc::new(Steps::default()),
        [1; 32],
    );
    let (policy, headers) = (engine.policy(), HeaderMap::new());
    let mut flows = (0..100_000_u32)
        .cycle()
        .map(|n| IpAddr::V4(Ipv4Addr::from_bits(0x0b00_0001 + (n << 8))));
    let mut admit = || {
        let client = flows.next().unwrap();
        let facts = Facts {
            method: &Method::GET,
            host: "shop",
            target: b"/",
            headers: &headers,
            has_body: false,
            peer: client,
            client,
        };
        match engine.admit(
            &policy,
            &policy.classify(black_box(&facts)),
            Demand::default(),
        ) {
            Admission::Admitted(permit) => permit,
            other => panic!("{other:?}"),
        }
    };
    criterion.bench_function("100,000 flows: classify, admit, release", |bencher| {
        bencher.iter(|| drop(admit()))
    });
    criterion.bench_function("100,000 flows: and learn from the answer", |bencher| {
        bencher.iter(|| admit().record(Outcome::Success))
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = decide
}
criterion_main!(benches);
