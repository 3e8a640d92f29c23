//! Serves an HTTP/1 connection's requests in turn.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::server::Server;
use super::{Connection, Handler};
use crate::batch;
use crate::client::http1::Http1Client;
use crate::client::{self, Client};
use crate::memory::{Account, Shortage};
use crate::timer::Alarm;
use crate::wire::Wire;

/// How long a connection that must give up its descriptor gets to take a 503.
pub(super) const REFUSAL_TIMEOUT: Duration = Duration::from_millis(50);

/// A head of this size is part of a connection's fixed cost, since it has only one at a time. Ten
/// thousand WebSockets would otherwise fill half of the budget.
const USUAL_HEAD_BYTES: usize = 4096;

/// Serves until the connection ends or `account` is evicted.
pub async fn serve<H: Handler>(
    server: &Server<H>,
    connection: Connection<H::State>,
    account: &Account,
    wire: Wire,
    mut alarm: Alarm,
) {
    let mut client = Http1Client::new(wire, account);
    let served = {
        let requests = pin!(serve_all(
            server,
            &connection,
            account,
            &mut client,
            &mut alarm
        ));
        account.unless_evicted(requests).await
    };
    match served {
        Ok(()) => {
            drop(connection.state);
            connection.registration.sever_on_dismissal();
            client.close(&mut alarm).await;
        }
        Err(shortage) => {
            let id = account.eviction_id();
            Box::pin(evict(&*server.handler, client, shortage, id)).await;
        }
    }
}

/// Closes a connection for want of `shortage`, with a 503 if it waits for a response. `id` is
/// given if that is on record already.
pub async fn evict(
    handler: &impl Handler,
    mut client: Http1Client,
    shortage: Shortage,
    id: Option<u64>,
) {
    if shortage == Shortage::Memory {
        super::count_closed("memory", 1);
    }
    let answer = client
        .wire()
        .with_unread(|start| handler.unrefusable(start));
    client.forget_request();
    if !client.is_unanswered() {
        return client.abort();
    }
    match answer {
        Some(body) => client::respond(&mut client, StatusCode::OK, "text/plain", body, |_| {}),
        None => super::send_eviction(handler, &mut client, shortage, id),
    }
    let mut alarm = Alarm::default();
    let _ = tokio::time::timeout(REFUSAL_TIMEOUT, client::deliver(&mut client, &mut alarm)).await;
    match shortage {
        // Its memory is free now, and an upload may go on for a while before it reads.
        Shortage::Memory => client.close(&mut alarm).await,
        _ => drop(tokio::time::timeout(REFUSAL_TIMEOUT, client.close(&mut alarm)).await),
    }
}

async fn serve_all<H: Handler>(
    server: &Server<H>,
    connection: &Connection<H::State>,
    account: &Account,
    client: &mut Http1Client,
    alarm: &mut Alarm,
) {
    loop {
        let idle_until = connection
            .registration
            .idle_since()
            .unwrap_or_else(Instant::now)
            + server.settings.idle_timeout;
        if alarm
            .before(idle_until, poll_fn(|cx| client.poll_next(cx)))
            .await
            != Some(true)
        {
            break;
        }
        batch::others_first().await;
        let _open = connection.registration.open_request();
        // Boxed, so that an idle connection does not carry a request's state.
        Box::pin(serve_one(server, connection, account, client, alarm)).await;
        client::deliver(client, alarm).await;
        // The next head is nobody's protected work yet.
        account.unprotect();
    }
}

async fn serve_one<H: Handler>(
    server: &Server<H>,
    connection: &Connection<H::State>,
    account: &Account,
    client: &mut Http1Client,
    alarm: &mut Alarm,
) {
    let request = match client
        .next_request(alarm, server.settings.head_timeout)
        .await
    {
        Ok(request) => request,
        Err(error) => return super::reject(&*server.handler, client, error),
    };
    if server.handler.is_stopping() {
        client.close_after_response();
    }
    let _head = account.charge(request.held().saturating_sub(USUAL_HEAD_BYTES));
    server
        .handler
        .serve(connection, account, client, &request, alarm)
        .await;
}
