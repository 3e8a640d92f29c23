//! Serves an HTTP/1 connection's requests in turn.

use std::future::poll_fn;

use tokio::time::Instant;

use super::{Connection, Door};
use crate::client::http1::Http1Client;
use crate::clock::Alarm;
use crate::request;
use crate::transport::batch;
use crate::transport::wire::Wire;

pub async fn serve(door: &Door, connection: &Connection, wire: Wire, mut alarm: Alarm) {
    let mut client = Http1Client::new(wire);
    loop {
        let idle_until =
            connection.member.idle_since().unwrap_or_else(Instant::now) + door.idle_timeout;
        if alarm
            .before(idle_until, poll_fn(|cx| client.poll_next(cx)))
            .await
            != Some(true)
        {
            break;
        }
        batch::others_first().await;
        // Boxed, so that an idle connection does not carry a request's state.
        Box::pin(serve_one(door, connection, &mut client, &mut alarm)).await;
    }
    client.close(&mut alarm).await;
}

async fn serve_one(
    door: &Door,
    connection: &Connection,
    client: &mut Http1Client,
    alarm: &mut Alarm,
) {
    let _open = connection.member.open_request();
    let Some(request) = client.next_request(alarm, door.head_timeout).await else {
        return;
    };
    if door.service.is_stopping() {
        client.close_after_response();
    }
    request::serve(&door.service, connection, client, &request, alarm).await;
}
