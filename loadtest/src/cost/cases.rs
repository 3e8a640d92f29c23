//! The ways through a proxy that are measured.

use std::path::Path;

use anyhow::Result;
use tidegate_sim::scenario::DEFAULT_POLICY;

use super::credentials::{Credential, TOKEN_ROUTE, policy_for_tokens};
use super::load::Load;
use crate::launch::Proxy::{self, Envoy, Haproxy, Nginx};
use crate::launch::Shape;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub shape: Shape,
    /// Those that have the feature, in a form that is a fair match.
    pub peers: &'static [Proxy],
    pub(super) path: &'static str,
    pub(super) load: Load,
}

pub(super) const WAITING_PAGE: &str = "waiting-page";

const PLAIN: Shape = Shape::PLAIN;

pub(super) const HTTP1: Case = Case {
    name: "http1",
    shape: PLAIN,
    peers: &[Nginx, Haproxy, Envoy],
    path: "/items/7",
    load: Load::Wrk("-c 32 -H X-Tenant:\tacme"),
};

const NEW_CONNECTIONS: Load = Load::Wrk("-c 32 -H X-Tenant:\tacme -H Connection:\tclose");

const CALLS: Load =
    Load::H2load("-c 4 -m 8 -n 10000 -d call -H content-type:application/grpc -H te:trailers");

const fn case(name: &'static str, shape: Shape, load: Load) -> Case {
    Case {
        name,
        shape,
        load,
        ..HTTP1
    }
}

const fn body(name: &'static str, path: &'static str, flags: &'static str) -> Case {
    case(name, LARGE, Load::H2load(flags)).at(path)
}

const fn jwt(name: &'static str, load: Load) -> Case {
    case(name, Shape { jwt: true, ..PLAIN }, load).against(&[Haproxy, Envoy])
}

const fn token(name: &'static str, load: Load) -> Case {
    case(name, TOKEN, load).against(&[])
}

const TLS: Shape = Shape { tls: true, ..PLAIN };
const HTTP2: Shape = Shape {
    http2: true,
    ..PLAIN
};
const FULL: Shape = Shape {
    full: true,
    ..PLAIN
};
const GRPC: Shape = Shape {
    grpc: true,
    ..HTTP2
};
const TUNNEL: Shape = Shape {
    tunnel: true,
    ..PLAIN
};
const LARGE: Shape = Shape {
    large: true,
    ..PLAIN
};
const TOKEN: Shape = Shape {
    token: true,
    ..PLAIN
};
const DEFER: Shape = Shape {
    defer: true,
    ..PLAIN
};
const OBSERVE: Shape = Shape {
    observe: true,
    ..PLAIN
};
const TWO_THREADS: Shape = Shape {
    threads: 2,
    ..PLAIN
};

pub const CASES: &[Case] = &[
    HTTP1,
    case("browser", PLAIN, Load::Wrk("-c 32 -s browser.lua"))
        .at("/shop/Caf%C3%A9/items/7?page=2&sort=price"),
    case("browser-with-pass", PLAIN, Load::Wrk("-c 32 -s pass.lua")),
    case("observe", OBSERVE, HTTP1.load),
    case("access-log", Shape { log: true, ..PLAIN }, HTTP1.load).against(&[Nginx]),
    case("http2", HTTP2, Load::H2load("-c 4 -m 8 -n 30000")),
    case("tls", TLS, HTTP1.load),
    case("tls-handshakes", TLS, Load::Handshakes),
    case("new-connections", PLAIN, NEW_CONNECTIONS),
    case("grpc", GRPC, CALLS).at("/upload"),
    case("websocket", TUNNEL, Load::Messages),
    case("get-1KiB", PLAIN, HTTP1.load).at("/bytes/1KiB"),
    body("get-64KiB", "/bytes/64KiB", "--h1 -c 8 -n 10000"),
    body("get-1MiB", "/bytes/1MiB", "--h1 -c 8 -n 1000"),
    body("get-100MiB", "/bytes/100MiB", "--h1 -c 2 -n 10"),
    case(
        "post-1KiB",
        PLAIN,
        Load::H2load("--h1 -c 32 -n 20000 -d 1KiB"),
    )
    .at("/upload"),
    body("post-1MiB", "/upload", "--h1 -c 8 -n 600 -d 1MiB"),
    body("post-100MiB", "/upload", "--h1 -c 2 -n 6 -d 100MiB"),
    case("refusals", FULL, HTTP1.load).against(&[Nginx]),
    case("flood", FULL, Load::Wrk("-c 1000 -s tenants.lua")).against(&[Nginx]),
    case(WAITING_PAGE, FULL, Load::Wrk("-c 32 -s visitor.lua")).against(&[Nginx]),
    jwt("jwt", Load::Wrk("-c 32 -s jwt.lua")),
    jwt("new-jwts", Load::Fresh(Credential::Jwt)),
    token("token", Load::Wrk("-c 32 -s token.lua")),
    token("new-tokens", Load::Fresh(Credential::Token)),
    token("blind-tokens", Load::Fresh(Credential::Blind)),
    case(
        "deferral",
        DEFER,
        Load::H2load("--h1 -c 32 -n 3000 -d 1KiB"),
    )
    .against(&[]),
    case("100000-tenants", PLAIN, Load::Wrk("-c 32 -s tenants.lua")),
    Case {
        name: "5000-routes",
        path: "/area-4999/items/7",
        peers: &[Nginx],
        ..Case::with_routes(5000)
    },
    case("two-threads", TWO_THREADS, HTTP1.load).against(&[Haproxy, Envoy]),
];

impl Case {
    const fn at(self, path: &'static str) -> Self {
        Self { path, ..self }
    }

    const fn against(self, peers: &'static [Proxy]) -> Self {
        Self { peers, ..self }
    }

    /// The plainest case, with this many more routes.
    pub(super) const fn with_routes(routes: u32) -> Self {
        case("routes", Shape { routes, ..PLAIN }, HTTP1.load)
    }

    /// Classes, tenants and a quota that is never spent.
    pub(super) fn policy(&self, files: &Path) -> Result<String> {
        let mut routes = String::from("routes:\n");
        for n in 0..self.shape.routes {
            routes += &format!("  - {{name: area-{n}, match: {{prefix: /area-{n}}}}}\n");
        }
        if self.shape.token {
            routes.push_str(TOKEN_ROUTE);
        }
        if self.shape.defer {
            routes.push_str("  - {name: items, match: {prefix: /items}, defer: true}\n");
        }
        if self.shape.closed == Some(true) {
            routes
                .push_str("  - {name: closed, match: {prefix: /closed}, require_scope: tenant}\n");
        }
        let mut policy = DEFAULT_POLICY.replace("routes:\n", &routes);
        policy.push_str("quotas: [{scope: tenant, rate: 1000000/s}]\n");
        if self.shape.observe {
            policy.push_str("mode: observe\n");
        }
        if self.shape.full {
            policy.push_str("capacity: {concurrency: 1, queue: {items: 1}}\n");
        }
        if self.shape.defer {
            policy.push_str("deferral: {items: 1000000, bytes: 4GiB, scope_share: 100%}\n");
        }
        if self.shape.jwt {
            policy = policy.replace(
                "{header: X-Tenant, from: [127.0.0.0/8]}",
                "{jwt: {claim: org, issuer: bench}}",
            );
            // A token that was not verified must not pass for one that was.
            policy = policy.replace(
                "routes:\n",
                "routes:\n  - {name: items, match: {prefix: /items}, require_scope: tenant}\n",
            );
        }
        if self.shape.token {
            policy.push_str(&policy_for_tokens(files)?);
        }
        Ok(policy)
    }
}
