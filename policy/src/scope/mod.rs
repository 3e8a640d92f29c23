//! Who shares fairly with whom.

mod flows;
mod key;

use std::net::{IpAddr, Ipv6Addr};

pub use self::flows::{FlowId, Flows, ROTATION};
pub(crate) use self::key::Key;

use crate::classify::Facts;
use crate::document::Policy;
use crate::scalar::keywords;

keywords!(
    /// In order of precedence: a request has the first scope that it names.
    ScopeKind, "scope", {
        Tenant = "tenant",
        Service = "service",
        FederationPeer = "federation_peer",
        Relationship = "relationship",
        Anonymous = "anonymous",
    }
);

/// A request's scope. It borrows from the request, and only its keyed hash is ever kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    Named(ScopeKind, &'a [u8]),
    /// The client's [`network`].
    Anonymous(IpAddr),
}

impl Scope<'_> {
    pub const fn kind(&self) -> ScopeKind {
        match self {
            Self::Named(kind, _) => *kind,
            Self::Anonymous(_) => ScopeKind::Anonymous,
        }
    }
}

/// What one subscriber controls: an IPv4 address, or an IPv6 /56.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & !(u128::MAX >> 56)).into(),
        v4 => v4,
    }
}

/// The request's scope, and whether a scope's header was ignored because of who sent it.
pub(crate) fn read<'a>(policy: &Policy, facts: &Facts<'a>) -> (Scope<'a>, bool) {
    let peer = facts.peer.to_canonical();
    let mut ignored = false;
    for (kind, source) in policy.scopes() {
        // The last line is the nearest hop's, should it append where it ought to overwrite.
        let line = facts
            .headers
            .get_all(&source.header.0)
            .into_iter()
            .next_back();
        let Some(name) = line
            .map(|line| line.as_bytes().trim_ascii())
            .filter(|name| !name.is_empty())
        else {
            continue;
        };
        if source.from.iter().any(|network| network.0.contains(&peer)) {
            return (Scope::Named(kind, name), ignored);
        }
        ignored = true;
    }
    (Scope::Anonymous(network(facts.client)), ignored)
}
