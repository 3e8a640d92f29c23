//! Notices settings that the traffic shows to be missing, and says what to set.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderName;
use parking_lot::Mutex;
use tidegate_policy::classify::Facts;
use tidegate_transport::{Peer, fields, parse_hop};

/// One forged header should not raise a hint.
const MIN_REQUESTS: u64 = 10;

/// A share is known well enough after so many requests, and one in [`ONE_IN`] is looked at from then on.
const ALL_UP_TO: u64 = 1000;
const ONE_IN: u8 = 16;

/// Where nginx, Cloudflare, Akamai, Fastly and Fly.io name the client.
static CLIENT_HEADERS: [HeaderName; 5] = [
    HeaderName::from_static("x-real-ip"),
    HeaderName::from_static("cf-connecting-ip"),
    HeaderName::from_static("true-client-ip"),
    HeaderName::from_static("fastly-client-ip"),
    HeaderName::from_static("fly-client-ip"),
];

const UNTRUSTED_PROXY: &str = "most requests carry X-Forwarded-For from a peer that is not trusted, \
    so their clients share one flow: if a proxy stands in front, set --trusted-proxies to its \
    network, or to private";
const ONE_CLIENT: &str = "nearly all clients look like one, so they share one flow and its quotas: \
    if the proxy in front names the client in a header such as CF-Connecting-IP or X-Real-IP, set \
    --client-ip-header to it, and name every proxy in --trusted-proxies";
const IGNORED_SCOPE: &str = "a scope header is being ignored, because its sender is not in that \
    scope's `from`: if the sender overwrites the header, add its network to `from` in the policy";

/// Counts of what the traffic has shown since the start.
#[derive(Debug, Default)]
pub struct Hints {
    /// Those that were looked at.
    requests: AtomicU64,
    forwarded_by_untrusted: AtomicU64,
    /// Requests with one of the [`CLIENT_HEADERS`] that names someone other than their client.
    named_otherwise: AtomicU64,
    /// Among the requests from trusted proxies.
    commonest_client: Majority,
    ignored_scope: AtomicU64,
    /// So that each is logged once.
    logged: Mutex<Vec<&'static str>>,
}

impl Hints {
    /// Counts one request. `ignored_scope` says that its scope header came from a peer that may not set
    /// it.
    pub fn observe(&self, peer: &Peer, facts: &Facts<'_>, ignored_scope: bool) {
        let count_if = |count: &AtomicU64, holds: bool| holds.then(|| count.fetch_add(1, Relaxed));
        count_if(&self.ignored_scope, ignored_scope);
        if self.requests.load(Relaxed) >= ALL_UP_TO && fastrand::u8(..ONE_IN) != 0 {
            return;
        }
        self.requests.fetch_add(1, Relaxed);
        if peer.via_trusted_proxy {
            self.commonest_client.vote(facts.client);
        } else {
            let is_forwarded = facts.headers.contains_key(&fields::X_FORWARDED_FOR);
            count_if(&self.forwarded_by_untrusted, is_forwarded);
        }
        let values = CLIENT_HEADERS.iter().filter_map(|it| facts.headers.get(it));
        let mut named = values.filter_map(|it| parse_hop(it.as_bytes())).peekable();
        let is_another = named.peek().is_some() && named.all(|it| it != facts.client);
        count_if(&self.named_otherwise, is_another);
    }

    /// Forgets what was seen of scope headers, since the new policy may believe other peers.
    pub fn policy_changed(&self) {
        self.ignored_scope.store(0, Relaxed);
        self.logged.lock().retain(|hint| *hint != IGNORED_SCOPE);
    }

    /// The hints that hold now. A new one is also logged.
    pub fn review(&self) -> Vec<&'static str> {
        let requests = self.requests.load(Relaxed);
        let exceeds = |count, percent| count >= MIN_REQUESTS && 100 * count > percent * requests;
        let is_untrusted = exceeds(self.forwarded_by_untrusted.load(Relaxed), 50);
        // Nine in ten lead the rest by eight.
        let look_alike = exceeds(self.commonest_client.lead(), 80)
            || exceeds(self.named_otherwise.load(Relaxed), 90);
        let hints = [
            is_untrusted.then_some(UNTRUSTED_PROXY),
            look_alike.then_some(ONE_CLIENT),
            exceeds(self.ignored_scope.load(Relaxed), 0).then_some(IGNORED_SCOPE),
        ];
        let hints: Vec<_> = hints.into_iter().flatten().collect();
        let mut logged = self.logged.lock();
        for hint in &hints {
            if !logged.contains(hint) {
                tracing::warn!("{hint}");
                logged.push(hint);
            }
        }
        hints
    }
}

/// Boyer and Moore's majority vote. It keeps one byte of a keyed hash, which names nobody.
#[derive(Debug, Default)]
struct Majority {
    key: RandomState,
    /// The leader's byte, and above it by how many votes it leads all others together.
    state: AtomicU64,
}

impl Majority {
    /// One vote in `state`, above the leader's byte.
    const VOTE: u64 = 1 << u8::BITS;

    fn vote(&self, client: IpAddr) {
        let byte = self.key.hash_one(client) % Self::VOTE;
        let _ = self.state.fetch_update(Relaxed, Relaxed, |state| {
            Some(match state {
                ..Self::VOTE => Self::VOTE + byte,
                _ if state % Self::VOTE == byte => state + Self::VOTE,
                _ => state - Self::VOTE,
            })
        });
    }

    fn lead(&self) -> u64 {
        self.state.load(Relaxed) / Self::VOTE
    }
}
