use tidegate_sim::backend::{Backend, Reply};

use crate::{assert_near, ms, scenario};

fn backend(spec: &str) -> Backend {
    Backend::new(&scenario(spec, "{name: a, rate: 1/s}").backend)
}

/// Each reply, with its time to the nearest millisecond.
fn drain(backend: &mut Backend) -> Vec<(u64, Reply, u64)> {
    let mut replies = Vec::new();
    while let Some(now) = backend.next_due() {
        while let Some(event) = backend.pop(now) {
            replies.push((
                event.id,
                event.reply,
                (now.as_secs_f64() * 1e3).round() as u64,
            ));
        }
    }
    replies
}

/// When each of `count` requests of 100 ms, all sent at the start, is answered.
fn times(spec: &str, count: u64) -> Vec<u64> {
    let mut backend = backend(spec);
    (0..count).for_each(|id| backend.submit(ms(0), id, ms(100)));
    drain(&mut backend).into_iter().map(|(.., at)| at).collect()
}

#[test]
fn requests_beyond_the_workers_wait_in_order() {
    assert_eq!(times("workers: 2", 5), [100, 100, 200, 200, 300]);
}

#[test]
fn delay_holds_no_worker() {
    assert_eq!(times("workers: 1, delay: 30ms", 2), [130, 230]);
}

#[test]
fn new_workers_take_up_the_backlog() {
    assert_eq!(
        times("workers: 1, changes: [{at: 50ms, workers: 3}]", 3),
        [100, 150, 150]
    );
}

#[test]
fn a_slowdown_stretches_the_work_that_remains() {
    assert_eq!(
        times("workers: 1, changes: [{at: 50ms, slowdown: 3}]", 2),
        [200, 500]
    );
}

#[test]
fn a_hang_holds_everything_until_it_ends() {
    assert_eq!(
        times(
            "workers: 1, changes: [{at: 50ms, until: 1050ms, fault: hang}]",
            2
        ),
        [1100, 1200]
    );
}

#[test]
fn an_endless_hang_has_nothing_due() {
    assert!(times("workers: 1, changes: [{at: 0s, fault: hang}]", 2).is_empty());
}

#[test]
fn workers_share_the_cores() {
    assert_eq!(times("workers: 8, cores: 2", 4), [200; 4]);
}

#[test]
fn thrashing_and_batching_slow_every_request() {
    assert_eq!(
        times("workers: 8, thrash: {above: 2, loss: 50%}", 4),
        [400; 4]
    );
    assert_eq!(times("workers: 8, batch_slowdown: 10%", 3), [120; 3]);
}

#[test]
fn faults_and_a_full_backlog_answer_at_once() {
    let mut backend =
        backend("workers: 1, backlog: 0, changes: [{at: 0s, until: 1ms, fault: error}]");
    backend.submit(ms(0), 0, ms(100));
    backend.submit(ms(2), 1, ms(100));
    backend.submit(ms(2), 2, ms(100));
    assert_eq!(
        drain(&mut backend),
        [
            (0, Reply::Error, 0),
            (2, Reply::Busy, 2),
            (1, Reply::Done, 102)
        ]
    );
}

#[test]
fn a_cancelled_stream_frees_its_worker() {
    let mut backend = backend("workers: 1, stream_after: 10%");
    backend.submit(ms(0), 0, ms(100));
    backend.submit(ms(0), 1, ms(100));
    backend.cancel(ms(5), 0);
    assert_eq!(
        drain(&mut backend),
        [(1, Reply::FirstByte, 15), (1, Reply::Done, 105)]
    );
    assert_eq!(backend.peak(), 2);
}

#[test]
fn capacity_is_the_throughput_at_the_best_concurrency() {
    let capacity = |spec, at| scenario(spec, "{name: a, rate: 1/s}").capacity_at(ms(at));
    assert_near(capacity("workers: 16", 0), 16.0, 1e-9);
    assert_near(
        capacity("workers: 9999, cores: 16, thrash: {above: 50, loss: 1%}", 0),
        16.0,
        1e-9,
    );
    assert_near(capacity("workers: 11, batch_slowdown: 10%", 0), 5.5, 1e-9);
    assert_near(
        capacity(
            "workers: 16, changes: [{at: 1s, over: 2s, slowdown: 3}]",
            2000,
        ),
        8.0,
        1e-9,
    );
}
