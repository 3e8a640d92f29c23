//! The credentials that a request carries, and what follows once they are verified.
//!
//! Classification reads only headers from trusted peers. The caller verifies the rest, which takes
//! keys and time, and tells the result with [`Classified::prove`].

use http::{HeaderMap, HeaderName};
use sha2::{Digest, Sha256};

use super::{Scope, ScopeKind, UNVERIFIED};
use crate::classify::{Classified, Facts};
use crate::document::{ApiKeySource, JwtSource, Policy};
use crate::refusal::{Code, Refusal, Resource};

/// A longer credential is not looked at.
const MAX_CREDENTIAL_BYTES: usize = 8 * 1024;

/// The kinds of scope that a request has shown, besides the one by which it shares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shown {
    kinds: u8,
    /// Those with a credential that could not be checked.
    undecided: u8,
    /// Some reading's route has `require_scope`.
    pub(crate) is_asked_for: bool,
}

impl Shown {
    pub(super) fn insert(&mut self, kind: ScopeKind) {
        self.kinds |= bit(kind);
    }
}

fn bit(kind: ScopeKind) -> u8 {
    1 << kind as u8
}

impl<'a> Classified<'a> {
    /// Whether a credential for `kind` could change anything.
    pub fn wants(&self, kind: ScopeKind) -> bool {
        kind < self.scope.kind() || self.shown.is_asked_for && self.shown.kinds & bit(kind) == 0
    }

    /// Takes a verified name. It becomes the scope, unless that has a kind which goes first.
    pub fn prove(&mut self, kind: ScopeKind, name: &'a [u8]) {
        self.shown.insert(kind);
        if kind < self.scope.kind() {
            self.scope = Scope::Named(kind, name);
        }
    }

    /// Takes a credential that only the backend can check. It meets a route's requirement, and
    /// earns no flow.
    pub fn presume(&mut self, kind: ScopeKind) {
        self.shown.insert(kind);
    }

    /// Notes a credential that could not be checked, so that its bearer is not told that it is bad.
    pub fn leave_undecided(&mut self, kind: ScopeKind) {
        self.shown.undecided |= bit(kind);
    }
}

impl Policy {
    /// Holds a request to the `require_scope` of every route that it may reach.
    pub fn check_scope(&self, request: &Classified<'_>) -> Result<(), Refusal> {
        if !request.shown.is_asked_for || request.health {
            return Ok(());
        }
        let Shown {
            kinds, undecided, ..
        } = request.shown;
        let required = request.routes.among(self);
        let required = required.filter_map(|route| route.require_scope.as_ref());
        let unmet = required
            .map(|any| any.iter().fold(0, |all, kind| all | bit(*kind)))
            .find(|any| any & kinds == 0);
        match unmet {
            None => Ok(()),
            Some(any) if any & undecided != 0 => Err(UNVERIFIED),
            Some(_) => Err(Refusal::new(Code::ScopeInvalid, Resource::Scope)),
        }
    }
}

impl JwtSource {
    /// The token as it was sent, unverified.
    pub fn token<'a>(&self, facts: &Facts<'a>) -> Option<&'a [u8]> {
        let in_cookie = || {
            let wanted = self.cookie.as_ref()?.as_str().as_bytes();
            let (_, token) = facts.cookies().find(|(name, _)| *name == wanted)?;
            Some(token).filter(|token| token.len() <= MAX_CREDENTIAL_BYTES)
        };
        credential(facts.headers, self.header()).or_else(in_cookie)
    }
}

impl ApiKeySource {
    /// The name of the request's key, by which a policy can list it.
    pub fn name(&self, headers: &HeaderMap) -> Option<String> {
        let key = credential(headers, &self.header.0)?;
        Some(format!("sha256:{}", hex::encode(Sha256::digest(key))))
    }

    /// Whether the backend's answer to this request says anything of its key.
    pub fn is_checked_by(&self, request: &Classified<'_>) -> bool {
        let named = |routes: &[crate::document::Name]| {
            routes
                .iter()
                .any(|name| name.as_str() == request.route.name)
        };
        !request.health && !request.is_ambiguous && self.checked_on.as_deref().is_none_or(named)
    }
}

/// One word, alone or after `Bearer`. Of two lines the backend might read either, so they are none.
fn credential<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let mut lines = headers.get_all(name).into_iter();
    let line = lines.next().filter(|_| lines.next().is_none())?;
    let line = line.as_bytes().trim_ascii();
    let word = match line.split_at_checked(b"bearer ".len()) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case(b"bearer ") => rest.trim_ascii(),
        _ => line,
    };
    let is_word = (1..=MAX_CREDENTIAL_BYTES).contains(&word.len()) && !word.contains(&b' ');
    is_word.then_some(word)
}
