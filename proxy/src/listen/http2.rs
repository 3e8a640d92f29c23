//! Serves an HTTP/2 connection, each stream in a task of its own.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use pingora_core::protocols::http::v2::server::{default_h2_options, handshake};
use tokio::time::Instant;

use super::{Connection, Door};
use crate::admin::meters;
use crate::client::http2::Http2Client;
use crate::client::{self, STALL_TIMEOUT};
use crate::clock::Alarm;
use crate::request;
use crate::transport::CHUNK_BYTES;
use crate::transport::http2::{CONNECTION_WINDOW_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES};
use crate::transport::wire::{MAX_HEAD_BYTES, Wire};

/// A client may cancel this many streams in a window, before they were answered. Leaving a page
/// cancels a few hundred.
const MAX_RESETS: u32 = 2 * MAX_STREAMS;
const RESET_WINDOW: Duration = Duration::from_secs(10);

/// How long a client that was sent GOAWAY gets to close.
const GOODBYE: Duration = Duration::from_secs(2);

/// How long the bytes that the kernel still holds may take to reach a slow client.
const LAST_BYTES: Duration = Duration::from_secs(10);

pub async fn serve(door: &Arc<Door>, connection: &Arc<Connection>, wire: Wire, mut alarm: Alarm) {
    let mut options = default_h2_options();
    options
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buffer_size(CHUNK_BYTES / 4);
    let greeted = alarm.within(door.head_timeout, handshake(wire.stream(), Some(options)));
    let Some(Ok(mut http2)) = greeted.await else {
        return;
    };

    connection.member.closes_itself();
    // Each stream's task holds a reference, so the references count the tasks.
    let resets = Arc::new(AtomicU32::new(0));
    let mut window_began = Instant::now();
    let mut closing = door.closing.clone();
    let mut closing = pin!(async { drop(closing.wait_for(|closing| *closing).await) });
    let mut said_goodbye = None;
    loop {
        let next = poll_fn(|cx| {
            let now = Instant::now();
            let idle_since = connection.member.idle_since().unwrap_or(now);
            let is_tired = now >= idle_since + door.idle_timeout;
            if said_goodbye.is_none() && (is_tired || closing.as_mut().poll(cx).is_ready()) {
                http2.graceful_shutdown();
                said_goodbye = Some(now);
            }
            if let Poll::Ready(accepted) = http2.poll_accept(cx) {
                return Poll::Ready(Some(accepted));
            }
            let give_up_at = match (wire.blocked_since(), said_goodbye) {
                (Some(since), _) => since + STALL_TIMEOUT,
                (None, Some(at)) => (at + GOODBYE).max(idle_since + LAST_BYTES),
                (None, None) => idle_since + door.idle_timeout + GOODBYE,
            };
            if now >= give_up_at {
                return Poll::Ready(None);
            }
            let look_at = match said_goodbye {
                None => give_up_at.min(idle_since + door.idle_timeout),
                Some(_) => give_up_at,
            };
            if alarm.poll_until(cx, look_at).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        });
        let (request, mut respond) = match next.await {
            Some(Some(Ok(stream))) => stream,
            Some(None) => break,
            Some(Some(Err(_))) | None => return,
        };

        if window_began.elapsed() >= RESET_WINDOW {
            window_began = Instant::now();
            resets.store(0, Ordering::Relaxed);
        }
        if resets.load(Ordering::Relaxed) > MAX_RESETS && !connection.origin.via_trusted_proxy {
            metrics::counter!("tidegate_connections_closed_total", "limit" => "resets")
                .increment(1);
            http2.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
            alarm
                .within(GOODBYE, poll_fn(|cx| http2.poll_closed(cx)))
                .await;
            return;
        }
        if respond
            .poll_reset(&mut Context::from_waker(Waker::noop()))
            .is_ready()
        {
            resets.fetch_add(1, Ordering::Relaxed);
        } else if Arc::strong_count(&resets) > 2 * MAX_STREAMS as usize {
            // Cancelled streams no longer count against the client, but their work may go on.
            respond.send_reset(Reason::REFUSED_STREAM);
        } else {
            // Boxed, or the runtime would copy its kilobytes from place to place.
            tokio::spawn(Box::pin(serve_one(
                Arc::clone(door),
                Arc::clone(connection),
                request,
                respond,
                wire.clone(),
                Arc::clone(&resets),
            )));
        }
    }
    drop(http2);
    alarm.within(LAST_BYTES, wire.linger()).await;
}

async fn serve_one(
    door: Arc<Door>,
    connection: Arc<Connection>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
    wire: Wire,
    resets: Arc<AtomicU32>,
) {
    let _open = connection.member.open_request();
    let mut alarm = Alarm::default();
    let (mut client, request) = Http2Client::accept(request, respond, wire);
    match request {
        Ok(request) => {
            request::serve(
                &door.service,
                &connection,
                &mut client,
                &request,
                &mut alarm,
            )
            .await
        }
        Err(problem) => {
            meters::unrouted(problem);
            problem.send(&mut client, None);
            client::deliver(&mut client, &mut alarm).await;
        }
    }
    if client.was_cancelled() {
        resets.fetch_add(1, Ordering::Relaxed);
    }
}
