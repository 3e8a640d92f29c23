//! Accepts connections, and hands each request on them to a [`Handler`].

mod http1;
mod http2;
mod listeners;
pub mod pod;
pub mod proxy_protocol;
mod server;
pub mod socket;
pub mod table;

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

pub use self::listeners::Listeners;
use self::pod::Pod;
use self::table::Registration;
use crate::client::Client;
use crate::memory::{Account, Shortage};
use crate::peer::{Peer, TrustedProxies};
use crate::request::{Request, RequestError};
use crate::timer::Alarm;

/// What the listeners need of the layer above them, which holds the policy.
pub trait Handler: Send + Sync + 'static {
    /// What it keeps for each connection, until that has served its last request.
    type State: Default + Send + Sync;

    /// Answers one request, and returns when it has sent the whole response or the client has left.
    /// The listener delivers what is still in the backlog. `account` pays for the request's bytes.
    fn serve(
        &self,
        connection: &Connection<Self::State>,
        account: &Account,
        client: &mut impl Client,
        request: &Request,
        alarm: &mut Alarm,
    ) -> impl Future<Output = ()> + Send;

    /// Sends the response for the `error` that is on record as `id`. The caller then flushes it.
    fn send_error(&self, client: &mut impl Client, error: RequestError, id: u64);

    /// The body of a 200 for the HTTP/1 request that begins with `start`, if it is one that is answered
    /// even on a connection that must be closed unread.
    fn unrefusable(&self, start: &[u8]) -> Option<Bytes>;

    /// Records a request that [`Handler::serve`] has not, and returns the record's id.
    fn record_error(&self, error: RequestError) -> u64;

    /// The peers whose PROXY headers count, and that are exempt from the bounds on one client.
    fn trusted_proxies(&self) -> &TrustedProxies;

    /// The pod whose ports the listeners stand for, if the gate is a sidecar.
    fn pod(&self) -> Option<&Pod>;

    /// The network that stands for `client` in the bounds on connections and memory.
    fn network(&self, client: IpAddr) -> IpAddr;

    /// How long a TLS handshake must wait before it begins. `None` refuses it.
    fn admit_handshake(&self) -> Option<Duration>;

    /// Frees a descriptor by closing an idle connection to a backend. False if there is none.
    fn close_idle_backend(&self) -> bool;

    /// Whether each HTTP/1 connection should end with its next response.
    fn is_stopping(&self) -> bool;
}

/// How every listener treats its connections.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Trusted proxies begin each connection with a PROXY header.
    pub proxy_protocol: bool,
    /// How long a head may take, from its first byte.
    pub head_timeout: Duration,
    /// How long a connection may have no request.
    pub idle_timeout: Duration,
}

/// An open connection from a client. `S` is its handler's [`Handler::State`].
pub struct Connection<S> {
    pub peer: Peer,
    pub registration: Registration,
    pub state: S,
}

/// Counts connections that were closed to keep within `limit`.
fn count_closed(limit: &'static str, count: usize) {
    metrics::counter!("tidegate_connections_closed_total", "limit" => limit)
        .increment(count as u64);
}

/// Records and answers a request that cannot be served.
pub fn reject(handler: &impl Handler, client: &mut impl Client, error: RequestError) {
    handler.send_error(client, error, handler.record_error(error));
}

/// Answers a request that gives way for want of `shortage`, and records it unless it has an `id`.
fn send_eviction(
    handler: &impl Handler,
    client: &mut impl Client,
    shortage: Shortage,
    id: Option<u64>,
) {
    let error = RequestError::ShortOf(shortage);
    let id = id.unwrap_or_else(|| handler.record_error(error));
    handler.send_error(client, error, id);
}
