//! What is known of a request before admission, and how its parts are read.

use std::borrow::Cow;
use std::net::IpAddr;

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderName, Method};
use percent_encoding::percent_decode;

/// Headers by which frameworks let a request stand for another method.
static METHOD_OVERRIDES: [HeaderName; 3] = [
    HeaderName::from_static("x-http-method-override"),
    HeaderName::from_static("x-http-method"),
    HeaderName::from_static("x-method-override"),
];

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub method: &'a Method,
    /// May have a port.
    pub host: &'a str,
    /// The path and query, as they arrived.
    pub target: &'a [u8],
    pub headers: &'a HeaderMap,
    pub has_body: bool,
    /// The other end of the connection, which `from` is about.
    pub peer: IpAddr,
    /// The client behind trusted proxies, which gives an anonymous request its flow.
    pub client: IpAddr,
}

impl<'a> Facts<'a> {
    pub(super) fn path(&self) -> &'a [u8] {
        split(self.target, b'?').0
    }

    /// Without the port and the final dot.
    pub(super) fn host_name(&self) -> &'a [u8] {
        let name = match self.host.rsplit_once(':') {
            Some((name, port)) if !port.ends_with(']') => name,
            _ => self.host,
        };
        name.strip_suffix('.').unwrap_or(name).as_bytes()
    }

    pub(crate) fn cookies(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let lines = self.headers.get_all(COOKIE).into_iter();
        lines
            .flat_map(|line| line.as_bytes().split(|b| *b == b';'))
            .map(|cookie| {
                let (name, value) = split(cookie, b'=');
                let value = value.trim_ascii();
                let unquoted = value
                    .strip_prefix(b"\"")
                    .and_then(|rest| rest.strip_suffix(b"\""));
                (name.trim_ascii(), unquoted.unwrap_or(value))
            })
    }

    /// Names and values, still encoded.
    pub(super) fn parameters(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let query = split(split(self.target, b'?').1, b'#').0;
        query
            .split(|b| *b == b'&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| split(pair, b'='))
    }

    /// The methods that a backend might act on in place of the request's own.
    pub(super) fn method_overrides(&self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let headers = self.headers;
        let lines = METHOD_OVERRIDES
            .iter()
            .flat_map(move |name| headers.get_all(name));
        let in_headers = lines
            .flat_map(|line| line.as_bytes().split(|b| *b == b','))
            .map(|method| Cow::from(method.trim_ascii()));
        let in_query = self
            .parameters()
            .filter(|(name, _)| percent_decode(name).eq(*b"_method"));
        in_headers.chain(in_query.map(|(_, method)| percent_decode(method).into()))
    }

    /// A browser asks this before a cross-origin request, and never with credentials.
    pub(super) fn is_preflight(&self) -> bool {
        self.method == Method::OPTIONS
            && self.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            && !self.has_body
            && self.method_overrides().next().is_none()
    }

    pub(super) fn is_grpc(&self) -> bool {
        let content_type = self.headers.get(CONTENT_TYPE);
        self.method == Method::POST
            && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    }
}

/// Decodes a query parameter's name or value.
pub(super) fn decoded(text: &[u8]) -> super::Buffer {
    let mut out = super::Buffer::new();
    for word in text.split(|b| *b == b'+') {
        out.extend(percent_decode(word));
        out.push(b' ');
    }
    out.pop();
    out
}

fn split(text: &[u8], at: u8) -> (&[u8], &[u8]) {
    match text.iter().position(|b| *b == at) {
        Some(index) => (&text[..index], &text[index + 1..]),
        None => (text, &[]),
    }
}
