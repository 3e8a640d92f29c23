//! HTTP on Pingora: listeners, HTTP/1 and HTTP/2 in both directions, TLS and connection pools.
//!
//! This crate moves requests and bounds what they hold. It knows no policy: what is done with a
//! request is up to a [`listen::Handler`].
//!
//! | Module | Job |
//! |---|---|
//! | [`listen`] | Accepts connections, and hands each request to the handler. |
//! | [`client`] | Reads a request from a client and writes its response, in either protocol. |
//! | [`backend`] | Connects to a backend, sends it a request and pools the connection. |
//! | `request`, [`fields`], `body` | A message, the same in every version of HTTP. |
//! | `wire`, `link`, `splice`, [`tls`] | The bytes underneath. |
//! | [`memory`], [`descriptors`] | What all connections hold together. |

mod address;
pub mod backend;
pub mod batch;
mod body;
pub mod client;
pub mod descriptors;
mod fetch;
pub mod fields;
mod http1;
pub mod http2;
mod link;
pub mod listen;
pub mod memory;
mod peer;
mod request;
mod splice;
mod timer;
pub mod tls;
mod wire;

pub use self::address::{Host, Scheme, SocketAddress, Target};
pub use self::body::{BROKEN, Body, Broken, CHUNK_BYTES, Frame, Side, backlog_limit};
pub use self::fetch::Fetcher;
pub use self::link::Link;
pub use self::peer::{AltName, Certificate, Destination, Peer, TrustedProxies, parse_hop};
pub use self::request::{Request, RequestError};
pub use self::splice::{Lost, Splice};
pub use self::timer::Alarm;
pub use self::wire::Wire;
