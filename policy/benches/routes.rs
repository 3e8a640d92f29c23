//! What a policy's size costs: to load it, and to classify a request by each kind of match.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use http::{HeaderMap, Method};
use tidegate_policy::classify::Facts;
use tidegate_policy::document::Policy;

/// Each `@` is the route's number.
const KINDS: [(&str, &str); 12] = [
    ("path", "path: /api/r@/items/7.x@"),
    ("prefix", "prefix: /api/r@"),
    ("suffix", "suffix: .x@"),
    ("pattern", "pattern: /*/r@/**/*.x@"),
    ("host", "host: www.h@.example"),
    ("wildcard host", "host: '*.h@.example'"),
    ("method and prefix", "prefix: /api/r@, methods: [GET, PUT]"),
    ("header", "header: {x-key: k@}"),
    ("part of a header", "header: {user-agent: '*bot@/*'}"),
    ("cookie", "cookie: c@"),
    ("query", "query: {id: q@}"),
    ("from", "from: 'fd00:@::/32'"),
];

fn text(kinds: &[(&str, &str)], routes: usize) -> String {
    let route = |number: usize| {
        let condition = kinds[number % kinds.len()]
            .1
            .replace('@', &number.to_string());
        format!("  - {{name: r{number}, match: {{{condition}}}, class: bulk}}\n")
    };
    format!(
        "service: shop\nversion: 1\nroutes:\n{}",
        (0..routes).map(route).collect::<String>()
    )
}

/// Meets every kind of condition of the route with its number.
struct Request {
    host: String,
    target: String,
    headers: HeaderMap,
    peer: std::net::IpAddr,
}

impl Request {
    fn new(number: usize) -> Self {
        let fill = |text: &str| text.replace('@', &number.to_string());
        let headers = [
            ("accept", "*/*"),
            ("x-key", "k@"),
            ("cookie", "a=1; c@=2"),
            ("user-agent", "Mozilla/5.0 (compatible; Bot@/2.1)"),
        ];
        Self {
            host: fill("www.h@.example"),
            target: fill("/api/r@/items/7.x@?page=2&id=q@"),
            headers: headers
                .map(|(name, value)| (name.parse().unwrap(), fill(value).parse().unwrap()))
                .into_iter()
                .collect(),
            peer: fill("fd00:@::1").parse().unwrap(),
        }
    }

    fn route(&self, policy: &Policy) -> usize {
        let facts = Facts {
            method: &Method::GET,
            host: &self.host,
            target: self.target.as_bytes(),
            headers: &self.headers,
            has_body: false,
            peer: self.peer,
            client: self.peer,
        };
        black_box(policy.classify(black_box(&facts))).route.index
    }
}

fn classify(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("classify");
    let each_kind = KINDS.chunks(1).map(|kind| (kind[0].0, kind));
    for (name, kinds) in each_kind.chain([("all kinds", &KINDS[..])]) {
        for routes in [kinds.len().max(5), 5000] {
            let policy = Policy::parse(&text(kinds, routes)).unwrap();
            // Spread over the routes, so that no one of them stays in the nearest cache.
            let numbers = (0..100).map(|n| n * 53 % routes);
            let requests: Vec<_> = numbers
                .map(|number| (number, Request::new(number)))
                .collect();
            assert!(
                requests
                    .iter()
                    .all(|(number, request)| request.route(&policy) == *number)
            );
            let mut requests = requests.iter().cycle();
            group.bench_function(BenchmarkId::new(name, routes), |bencher| {
                bencher.iter(|| requests.next().map(|(_, request)| request.route(&policy)));
            });
        }
    }
    let policy = Policy::parse(&text(&KINDS, 5000)).unwrap();
    for (name, target) in [
        ("capitals and an escape", "/api/r1/Caf%C3%A9".to_owned()),
        ("too many readings", "/A%2541;x\\%2f//.".repeat(480)),
    ] {
        let request = Request {
            target,
            ..Request::new(1)
        };
        group.bench_function(name, |bencher| bencher.iter(|| request.route(&policy)));
    }
}

fn load(criterion: &mut Criterion) {
    let text = text(&KINDS, 5000);
    criterion.bench_function("parse 5000 routes", |bencher| {
        bencher.iter(|| Policy::parse(&text).unwrap())
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = classify, load
}
criterion_main!(benches);
