//! Policies and requests in one line each.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, Method};
use tidegate_policy::classify::Facts;
use tidegate_policy::document::Policy;

/// `body` starts on line 3.
pub fn text(body: &str) -> String {
    format!("service: shop\nversion: 1\n{body}")
}

pub fn policy(body: &str) -> Policy {
    Policy::parse(&text(body)).unwrap_or_else(|faults| panic!("{faults}"))
}

pub struct Request {
    method: Method,
    target: String,
    host: String,
    headers: HeaderMap,
    peer: IpAddr,
}

pub fn get(target: &str) -> Request {
    request("GET", target)
}

pub fn request(method: &str, target: &str) -> Request {
    Request {
        method: method.parse().unwrap(),
        target: target.into(),
        host: "shop.example".into(),
        headers: HeaderMap::new(),
        peer: [127, 0, 0, 1].into(),
    }
}

impl Request {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers
            .append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn host(self, host: &str) -> Self {
        Self {
            host: host.into(),
            ..self
        }
    }

    pub fn from(self, peer: &str) -> Self {
        Self {
            peer: peer.parse().unwrap(),
            ..self
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            method: &self.method,
            host: &self.host,
            target: self.target.as_bytes(),
            headers: &self.headers,
            has_body: self.headers.contains_key("content-length"),
            peer: self.peer,
            client: self.peer,
        }
    }

    pub fn route(&self, policy: &Policy) -> String {
        policy.classify(&self.facts()).route.name.clone()
    }

    pub fn class(&self, policy: &Policy) -> &'static str {
        policy.classify(&self.facts()).class.name()
    }
}
