//! Serves one stream.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Waker};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;

use super::Shared;
use crate::body::Side;
use crate::client::http2::Http2Client;
use crate::client::{self, Client};
use crate::fields;
use crate::listen::{self, Handler};
use crate::memory::{Account, Shortage};
use crate::request::{Request, RequestError};
use crate::timer::Alarm;

/// A stream's task, with its request's state.
const STREAM_BYTES: usize = 8 * 1024;

/// Charges the stream at once, and serves it in a task of its own.
pub fn spawn(
    shared: Arc<Shared<impl Handler>>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) {
    let account = Account::open();
    account.belongs_to(
        shared
            .server
            .handler
            .network(shared.connection.peer.address),
        false,
    );
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |it| it.as_str().len());
    let charge = account.charge(STREAM_BYTES + target + fields::held(request.headers()));
    // Boxed, or the runtime would copy its kilobytes from place to place.
    tokio::spawn(Box::pin(async move {
        let _open = shared.connection.registration.open_request();
        let (mut client, request) = Http2Client::accept(request, respond, &shared.output, &account);
        let served = {
            let work = pin!(serve(&shared, &account, &mut client, request));
            account.unless_evicted(work).await
        };
        if client.was_cancelled() {
            shared.resets.fetch_add(1, Ordering::Relaxed);
        }
        drop(charge);
        if let Err(shortage) = served {
            evict(
                &*shared.server.handler,
                &mut client,
                shortage,
                account.eviction_id(),
            );
        }
    }));
}

async fn serve(
    shared: &Shared<impl Handler>,
    account: &Account,
    client: &mut Http2Client<'_>,
    request: Result<Request, RequestError>,
) {
    let (body, mut alarm) = (client.body(), Alarm::default());
    let mut answer = pin!(async {
        let (handler, connection) = (&*shared.server.handler, &shared.connection);
        match &request {
            Ok(request) => {
                handler
                    .serve(connection, account, client, request, &mut alarm)
                    .await
            }
            Err(error) => listen::reject(handler, client, *error),
        }
        client::deliver(client, &mut alarm).await;
    });
    poll_fn(|cx| {
        let answered = answer.as_mut().poll(cx);
        if let Some(body) = body.as_ref().filter(|_| answered.is_pending()) {
            body.lock().read_ahead(cx);
        }
        answered
    })
    .await;
}

/// Ends an evicted stream without waiting, so that its memory is free at once.
fn evict(
    handler: &impl Handler,
    client: &mut Http2Client<'_>,
    shortage: Shortage,
    id: Option<u64>,
) {
    if client.is_unanswered() {
        listen::send_eviction(handler, client, shortage, id);
        if client
            .poll_flush(&mut Context::from_waker(Waker::noop()))
            .is_ready()
        {
            return;
        }
    }
    client.abort();
}
