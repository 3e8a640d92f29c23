//! A route, with its defaults filled in and its names resolved.

use std::time::Duration;

use super::model::RouteEntry;
use super::{
    AnyOf, DEFAULT, Degrades, Floor, Match, OnClientAbort, Pool, RouteTokens, StorageClass,
};
use crate::class::Class;
use crate::quantity::Size;
use crate::scope::ScopeKind;

/// What a policy says about the requests that one route matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The position in `Policy::routes`.
    pub index: usize,
    pub name: String,
    pub matches: Match,
    pub class: Class,
    /// A position in `Policy::upstreams`.
    pub upstream: usize,
    /// A position in `Policy::pools`.
    pub pool: Option<usize>,
    pub cost: Option<Duration>,
    pub units: u32,
    pub require_scope: Option<AnyOf<ScopeKind>>,
    pub max_wait: Option<Duration>,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub on_client_abort: Option<OnClientAbort>,
    pub session: Option<bool>,
    pub degrade: Degrades,
    pub floor: Option<Floor>,
    pub tokens: Option<RouteTokens>,
    pub memory: Option<Size>,
    pub io: Option<Size>,
    pub storage: Option<StorageClass>,
    pub defer: bool,
}

impl Route {
    /// `upstreams`, after its first, and `pools` are sorted by name.
    pub(super) fn new(
        index: usize,
        entry: RouteEntry,
        default_class: Class,
        upstreams: &[String],
        pools: &[Pool],
    ) -> Self {
        Self {
            index,
            name: entry.name.to_string(),
            matches: entry.matches,
            class: entry.class.unwrap_or(default_class),
            upstream: entry
                .upstream
                .and_then(|name| upstreams[1..].binary_search(&name.to_string()).ok())
                .map_or(0, |at| at + 1),
            pool: entry.pool.and_then(|name| {
                pools
                    .binary_search_by(|pool| pool.name.as_str().cmp(name.as_str()))
                    .ok()
            }),
            cost: entry.cost.map(|span| span.0),
            units: entry.units.unwrap_or(1),
            require_scope: entry.require_scope,
            max_wait: entry.max_wait.map(|span| span.0),
            timeout: entry.timeout.map(|span| span.0),
            idle_timeout: entry.idle_timeout.map(|span| span.0),
            on_client_abort: entry.on_client_abort,
            session: entry.session,
            degrade: entry.degrade,
            floor: entry.floor,
            tokens: entry.tokens,
            memory: entry.memory,
            io: entry.io,
            storage: entry.storage,
            defer: entry.defer,
        }
    }

    /// Takes what no other route does.
    pub(super) fn fallback(index: usize, class: Class) -> Self {
        Self {
            index,
            name: DEFAULT.to_owned(),
            matches: Match::default(),
            class,
            upstream: 0,
            pool: None,
            cost: None,
            units: 1,
            require_scope: None,
            max_wait: None,
            timeout: None,
            idle_timeout: None,
            on_client_abort: None,
            session: None,
            degrade: Degrades::default(),
            floor: None,
            tokens: None,
            memory: None,
            io: None,
            storage: None,
            defer: false,
        }
    }

    /// Whether it holds its requests to anything that another route might not.
    pub(crate) fn is_restricted(&self) -> bool {
        self.memory.or(self.io).is_some()
            || self
                .storage
                .is_some_and(|class| class < StorageClass::Messages)
            || self
                .floor
                .is_some_and(|floor| floor.target.or(floor.max).is_some())
            || !self.degrade.0.is_empty()
    }
}
