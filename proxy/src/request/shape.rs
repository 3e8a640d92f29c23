//! Tells the table of shapes how a request has ended.

use std::time::Duration;

use http::HeaderValue;
use http::header::USER_AGENT;
use tidegate_engine::shapes::Seen;
use tidegate_policy::scope::ScopeKind;
use tidegate_transport::client::Client;
use tokio::time::Instant;

use super::Exchange;

/// `backend_time` is absent if the gate has refused it.
pub fn record(exchange: &Exchange<'_, impl Client>, backend_time: Option<Duration>, now: Instant) {
    let (shapes, classified) = (&exchange.service.shapes, exchange.classified);
    if !shapes.has_readers(exchange.policy) || classified.health || exchange.is_replay() {
        return;
    }
    let (is_refused, backend_time) = (backend_time.is_none(), backend_time.unwrap_or_default());
    if classified.scope.kind() != ScopeKind::Anonymous {
        return shapes.record_scoped(now, backend_time);
    }
    let head = &exchange.request.head;
    let seen = Seen {
        method: head.method.as_str(),
        target: exchange.request.path_and_query(),
        user_agent: (head.headers.get(USER_AGENT)).map_or(&[][..], HeaderValue::as_bytes),
        client: exchange.client_address,
        backend_time,
        is_refused,
        routed: Some((&classified.route.name, classified.class)),
    };
    shapes.record(now, &seen);
}
