//! Asks gates for their `/status`, on the admin listener, which no flood reaches.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tidegate_policy::scaling::Reading;
use tidegate_policy::state::State;
use tokio::net::TcpStream;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
struct Status {
    demand: Demand,
    state: String,
    brownout: u8,
    deferral: Option<Deferral>,
}

#[derive(Deserialize)]
struct Demand {
    seats: f64,
    capacity: f64,
    measured: bool,
}

#[derive(Deserialize)]
struct Deferral {
    waiting: u64,
    delivering: u64,
}

/// The worst of one pod's gates, if all of them answer.
pub async fn of_all(gates: &[SocketAddr]) -> Option<Reading> {
    let readings = join_all(gates.iter().map(|gate| reading(*gate))).await;
    let readings: Vec<_> = readings.into_iter().collect::<Option<_>>()?;
    readings.into_iter().reduce(Reading::worst)
}

async fn reading(gate: SocketAddr) -> Option<Reading> {
    let status = timeout(PATIENCE, fetch(gate)).await.ok()?.ok()?;
    Some(Reading {
        seats: status.demand.seats,
        capacity: status.demand.capacity,
        measured: status.demand.measured,
        state: State::ALL
            .into_iter()
            .find(|it| it.name() == status.state)?,
        brownout: status.brownout,
        backlog: (status.deferral).is_some_and(|it| it.waiting > 0 || it.delivering > 0),
    })
}

async fn fetch(gate: SocketAddr) -> Result<Status, Box<dyn Error + Send + Sync>> {
    let stream = TokioIo::new(TcpStream::connect(gate).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let request = Request::get("/status").header("Host", gate.to_string());
    let request = request.body(Empty::<Bytes>::new())?;
    // Dropping the sender at its end is what ends the connection.
    let exchange = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err("it is not a success".into());
        }
        let body = Limited::new(response.into_body(), MAX_BYTES)
            .collect()
            .await?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    tokio::join!(exchange, connection).0
}
