//! Large responses, which pass through the kernel's pipes.

use std::time::Duration;

use rustix::process::Signal;
use tidegate_tests::{Raw, soon, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::{GET, Played, gate_and_origin};

const LENGTH: usize = 3_000_001;
/// Of the body, what the backend sends before it pauses.
const START: usize = 200_000;

fn content() -> Vec<u8> {
    let mut content = vec![0; LENGTH];
    fastrand::Rng::with_seed(1).fill(&mut content);
    content
}

/// Sends `bytes` from one end, and checks that they reach the other.
async fn pass(backend: &mut Raw, client: &mut Raw, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    let both = async {
        tokio::try_join!(
            backend.0.write_all(bytes),
            client.0.read_exact(&mut received)
        )
    };
    soon("the body", both).await.unwrap();
    assert!(received == bytes, "the body has changed");
}

/// A download that has had its [`START`], and waits for the backend with a pipe open.
async fn under_way(policy: &str) -> (Played, Raw) {
    let mut played = Played::start(policy).await;
    let pipes = played.gate.pipe_ends();
    let (mut backend, _) = played.send(GET).await;
    let head = format!("HTTP/1.1 200 OK\nContent-Length: {LENGTH}\n\n");
    backend.send(&head).await;
    played.client.expect(200).await;
    pass(&mut backend, &mut played.client, &content()[..START]).await;
    until("a pipe", async || played.gate.pipe_ends() == pipes + 2).await;
    (played, backend)
}

#[tokio::test]
async fn a_large_body_arrives_whole_and_both_connections_serve_on() {
    let (mut played, mut backend) = under_way("").await;
    let pipes = played.gate.pipe_ends();
    pass(&mut backend, &mut played.client, &content()[START..]).await;
    played.client.send(GET).await;
    backend.head().await;
    played.finish(&mut backend).await;
    assert_eq!(played.gate.pipe_ends(), pipes - 2);
}

#[tokio::test]
async fn bytes_beyond_the_length_reach_no_client() {
    let (mut played, mut backend) = under_way("").await;
    let last = b"!HTTP/1.1 418 Extra\r\nContent-Length: 0\r\n\r\n";
    pass(&mut backend, &mut played.client, &content()[START + 1..]).await;
    backend.0.write_all(last).await.unwrap();
    played.client.read_to("!").await;
    // The backend is out of step, so its connection is not used again.
    let (mut other, _) = played.send(GET).await;
    played.finish(&mut other).await;
}

#[tokio::test]
async fn a_backend_that_breaks_off_ends_the_clients_connection() {
    let (mut played, mut backend) = under_way("").await;
    backend.send("last words").await;
    backend.0.shutdown().await.unwrap();
    assert_eq!(played.client.rest().await, "last words");
    let failed = ["code=\"upstream_failed\""];
    (played
        .gate
        .until_metric("tidegate_errors_total", &failed, 1.0))
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_frees_the_seat_and_the_pipe() {
    let (Played { gate, client, .. }, mut backend) = under_way("").await;
    let pipes = gate.pipe_ends();
    drop(client);
    // It fails if the gate closes first.
    let _ = soon("the rest", backend.0.write_all(&content()[START + 1..])).await;
    gate.until_status("/in_flight", 0).await;
    until("the pipe to close", async || gate.pipe_ends() == pipes - 2).await;
}

#[tokio::test]
async fn an_egress_budget_lets_one_chunk_through_at_once() {
    let mut played = Played::start("budgets: [{resource: network_egress, hard: 1KiB/s}]").await;
    let pipes = played.gate.pipe_ends();
    let (mut backend, _) = played.send(GET).await;
    let start = format!("HTTP/1.1 200 OK\nContent-Length: {LENGTH}\n\n!");
    backend.send(&start).await;
    played.client.read_to("!").await;
    until("a pipe", async || played.gate.pipe_ends() == pipes + 2).await;
    // A stopped gate finds all of it in its socket.
    played.gate.signal(Signal::STOP);
    backend.0.write_all(&content()[..100_000]).await.unwrap();
    played.gate.signal(Signal::CONT);
    let (client, mut buffer) = (&mut played.client.0, vec![0; LENGTH]);
    let mut received = soon("a piece", client.read(&mut buffer)).await.unwrap();
    // After a whole chunk, the next is due in a minute.
    while let Ok(more) = timeout(Duration::from_millis(200), client.read(&mut buffer)).await {
        received += more.unwrap();
    }
    assert!(received <= 65 * 1024, "{received}");
}

#[tokio::test]
async fn stalled_readers_hold_32_pipes_and_further_bodies_are_copied() {
    let (gate, _origin) = gate_and_origin("").await;
    let (pipes, mut readers) = (gate.pipe_ends(), Vec::new());
    let get = "GET /bytes?30000000 HTTP/1.1\nHost: a\nConnection: close\n\n";
    for _ in 0..34 {
        let mut reader = gate.open(get).await;
        reader.expect(200).await;
        reader.0.read_exact(&mut vec![0; START]).await.unwrap();
        readers.push(reader);
    }
    assert_eq!(gate.pipe_ends(), pipes + 64);
    assert_eq!(readers[33].rest().await.len(), 30_000_000 - START);
}
