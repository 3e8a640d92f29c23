//! Notices two settings that the traffic shows to be missing, and says what to set.

use std::sync::atomic::{AtomicU64, Ordering};

use http::HeaderMap;
use parking_lot::Mutex;

use crate::request::Origin;
use crate::transport::fields;

/// One forged header should not raise a hint.
const MIN_REQUESTS: u64 = 10;

const UNTRUSTED_PROXY: &str = "most requests carry X-Forwarded-For from a peer that is not trusted, \
    so their clients share one flow: if a proxy stands in front, set --trusted-proxies to its \
    network, or to private";
const IGNORED_SCOPE: &str = "a scope header is being ignored, because its sender is not in that \
    scope's `from`: if the sender overwrites the header, add its network to `from` in the policy";

#[derive(Debug, Default)]
pub struct Hints {
    requests: AtomicU64,
    forwarded_by_untrusted: AtomicU64,
    ignored_scope: AtomicU64,
    /// Once raised, a hint stays until the process ends or, for the scope, the policy changes.
    raised: Mutex<Vec<&'static str>>,
}

impl Hints {
    pub fn observe(&self, origin: &Origin, headers: &HeaderMap, ignored_scope: bool) {
        self.requests.fetch_add(1, Ordering::Relaxed);
        if !origin.via_trusted_proxy && headers.contains_key(&fields::X_FORWARDED_FOR) {
            self.forwarded_by_untrusted.fetch_add(1, Ordering::Relaxed);
        }
        if ignored_scope {
            self.ignored_scope.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn policy_changed(&self) {
        self.ignored_scope.store(0, Ordering::Relaxed);
        self.raised.lock().retain(|hint| *hint != IGNORED_SCOPE);
    }

    /// The hints that hold now. A new one is also logged.
    pub fn review(&self) -> Vec<&'static str> {
        let [requests, forwarded, ignored] = [
            &self.requests,
            &self.forwarded_by_untrusted,
            &self.ignored_scope,
        ]
        .map(|count| count.load(Ordering::Relaxed));
        let mut raised = self.raised.lock();
        for (hint, holds) in [
            (
                UNTRUSTED_PROXY,
                forwarded >= MIN_REQUESTS && 2 * forwarded > requests,
            ),
            (IGNORED_SCOPE, ignored >= MIN_REQUESTS),
        ] {
            if holds && !raised.contains(&hint) {
                tracing::warn!("{hint}");
                raised.push(hint);
            }
        }
        raised.clone()
    }
}
