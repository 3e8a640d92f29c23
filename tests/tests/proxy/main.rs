//! The running proxy, seen from outside.

mod addresses;
mod admin;
mod admission;
mod backends;
mod brownout;
mod budgets;
mod carrying;
mod chains;
mod crawlers;
mod denial;
mod downloads;
mod forwarding;
mod handover;
mod headers;
mod hostile;
mod incidents;
mod leases;
mod listeners;
mod logins;
mod logs;
mod memory;
mod observed;
mod overflow;
mod pages;
mod passes;
mod refusal_ids;
mod replicas;
mod reported;
mod resends;
mod sessions;
mod shapes;
mod shutdown;
mod sidecar;
mod slow_clients;
mod spans;
mod starting;
mod status;
mod tls;
mod upgrade;

use tidegate_tests::{Gate, Origin, Raw, RawServer, gate_with};

/// A gate on the built-in policy.
async fn gate_and_origin(flags: &str) -> (Gate, Origin) {
    let origin = Origin::start().await;
    (Gate::start(&origin.address, flags).await, origin)
}

async fn gate_with_policy(policy: &str) -> (Gate, Origin) {
    gate_with(policy, "").await
}

/// A gate with a bare socket on either side.
struct Played {
    gate: Gate,
    server: RawServer,
    client: Raw,
}

impl Played {
    async fn start(policy: &str) -> Self {
        let server = RawServer::start().await;
        let gate = Gate::with_policy(&server.address, policy, "").await;
        Self {
            client: gate.raw().await,
            gate,
            server,
        }
    }

    /// Sends a request, and returns the new connection that it arrives on, and its head.
    async fn send(&mut self, request: &str) -> (Raw, String) {
        self.client.send(request).await;
        self.server.request().await
    }

    /// Reads the next request, on a new connection, and answers it with `response`.
    async fn answer(&self, response: &str) {
        self.server.request().await.0.send(response).await;
    }

    /// Answers on a connection to the backend, and checks that the client gets that response.
    async fn finish(&mut self, backend: &mut Raw) {
        backend.send(OK).await;
        assert_eq!(self.client.read_to("\nok").await, OK);
    }
}

const TENANTS: &str = "scopes: {tenant: {header: X-Tenant, from: [127.0.0.0/8]}}";
const BREAKER: &str = "/upstreams/0/breaker";
const GET: &str = "GET / HTTP/1.1\nHost: a\n\n";
const OK: &str = "HTTP/1.1 200 OK\nContent-Length: 2\n\nok";

/// Every pair of client and backend protocols: the gate, and whether its client speaks HTTP/2.
async fn each_protocol_pair(test: impl AsyncFn(&Gate, &Origin, bool)) {
    for scheme in ["http", "h2c"] {
        let origin = Origin::start().await;
        let gate = Gate::start(&format!("{scheme}://{}", origin.address), "").await;
        for is_http2 in [false, true] {
            eprintln!("backend {scheme}, client on HTTP/2: {is_http2}");
            test(&gate, &origin, is_http2).await;
            gate.until_status("/in_flight", 0).await;
        }
    }
}
