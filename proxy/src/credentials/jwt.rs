//! Reads a scope's name from a JSON Web Token, and remembers the tokens that it has verified.

use std::net::IpAddr;
use std::sync::Arc;

use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{
    Algorithm, DecodingKey, Validation, decode, decode_header, get_current_timestamp,
};
use serde::Deserialize;
use serde_json::Value;
use tidegate_policy::document::JwtSource;
use tidegate_policy::engine::Engine;
use tidegate_policy::scope::{Recent, ScopeKind};
use tidegate_policy::time::Moment;

use super::key_set::KeySet;
use super::{Failure, ScopeName};

const MAX_REMEMBERED: usize = 32_768;
const MAX_NAME_BYTES: usize = 256;
/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 60;

/// By a keyed hash of the token and the kind of scope that it was read for.
pub struct Tokens(Recent<Verified>);

/// A token whose signature is good. It may still be of no use.
#[derive(Clone)]
struct Verified {
    name: Result<ScopeName, Failure>,
    expires: u64,
    /// The version of the policy and the digest of the keys, by which it was judged.
    basis: (u64, [u8; 32]),
}

pub struct Presented<'a> {
    pub token: &'a [u8],
    pub kind: ScopeKind,
    pub source: &'a JwtSource,
    pub policy_version: u64,
    pub client: IpAddr,
}

impl Tokens {
    pub fn new(seed: &[u8; 32]) -> Self {
        super::signature::install();
        Self(Recent::new(MAX_REMEMBERED, seed, "verified tokens"))
    }

    pub fn expire(&self, now: Moment) {
        self.0.expire(now);
    }

    pub fn name(
        &self,
        presented: &Presented<'_>,
        set: &KeySet,
        engine: &Engine,
    ) -> Result<ScopeName, Failure> {
        let keys = set.keys().ok_or(Failure::NoKeys)?;
        let (token, now) = (presented.token, get_current_timestamp());
        let basis = (presented.policy_version, keys.digest);
        let entry = [&[presented.kind as u8], token].concat();
        if let Some(known) = self.0.get(&entry).filter(|known| known.basis == basis) {
            return if now > known.expires {
                Err(Failure::Expired)
            } else {
                known.name
            };
        }

        // Whatever can be refused without a signature check draws on no budget.
        let header = decode_header(token).map_err(|_| Failure::Malformed)?;
        if header.crit.is_some() {
            return Err(Failure::Malformed);
        }
        let expires = valid_until(token, now)?;
        let suiting = keys.suiting(&header);
        if suiting.is_empty() {
            set.note_miss();
            return Err(Failure::UnknownKey);
        }
        let mut signed = None;
        let check = || {
            let mut keys = suiting.iter();
            signed = keys.find_map(|key| verify(token, key, header.alg, presented.source));
            // A public provider signs any number of tokens for others, so they count as forged.
            let is_ours = |name: &&Result<_, _>| **name != Err(Failure::ForAnother);
            signed.as_ref().filter(is_ours).map(|_| ())
        };
        let checked = engine.verify(presented.client, check);
        checked.map_err(|_| Failure::OverBudget)?;
        let Some(name) = signed else {
            // Where keys have no ids, this is how a new one shows.
            set.note_miss();
            return Err(Failure::BadSignature);
        };
        let verified = Verified {
            name: name.clone(),
            expires,
            basis,
        };
        self.0.insert(&entry, verified);
        name
    }
}

/// The last second in which a token is valid, if it is valid `now`. It must have an end.
fn valid_until(token: &[u8], now: u64) -> Result<u64, Failure> {
    #[derive(Deserialize)]
    struct Times {
        exp: f64,
        nbf: Option<f64>,
    }
    let Times { exp, nbf } = insecure_decode_claims(token).map_err(|_| Failure::Malformed)?;
    let (begins, ends) = (
        nbf.unwrap_or(0.0) as u64,
        (exp as u64).saturating_add(LEEWAY_SECONDS),
    );
    let is_valid = (begins.saturating_sub(LEEWAY_SECONDS)..=ends).contains(&now);
    is_valid.then_some(ends).ok_or(Failure::Expired)
}

/// `None` unless `key` has signed the token.
fn verify(
    token: &[u8],
    key: &DecodingKey,
    algorithm: Algorithm,
    source: &JwtSource,
) -> Option<Result<ScopeName, Failure>> {
    let mut rules = Validation::new(algorithm);
    (rules.validate_exp, rules.validate_aud) = (false, source.audience.is_some());
    rules.set_issuer(&[&source.issuer]);
    rules.set_required_spec_claims(&["iss"]);
    if let Some(audience) = &source.audience {
        rules.set_audience(audience);
        rules.set_required_spec_claims(&["iss", "aud"]);
    }
    match decode::<Value>(token, key, &rules) {
        Ok(data) => Some(name_in(&data.claims, source.claim.as_str()).ok_or(Failure::NoName)),
        Err(error) => matches!(
            error.kind(),
            ErrorKind::InvalidIssuer
                | ErrorKind::InvalidAudience
                | ErrorKind::MissingRequiredClaim(_)
                | ErrorKind::InvalidClaimFormat(_)
        )
        .then_some(Err(Failure::ForAnother)),
    }
}

fn name_in(claims: &Value, claim: &str) -> Option<ScopeName> {
    let name = match find(claims, claim)? {
        Value::Array(list) if list.len() == 1 => list.first()?,
        other => other,
    };
    let name = match name {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    let fits = (1..=MAX_NAME_BYTES).contains(&name.len());
    fits.then(|| Arc::from(name.as_bytes()))
}

/// A dot may be part of a key, as in `https://example.com/org`, or lead into an object.
fn find<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    let inside = |(dot, _)| find(object.get(&path[..dot])?, &path[dot + 1..]);
    let nested = || path.match_indices('.').find_map(inside);
    object.get(path).or_else(nested)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_one_name_wherever_its_dots_lead() {
        let claims = serde_json::json!({
            "https://example.com/org": {"id": 7}, "a.b": "flat", "a": {"c": ["only"]},
            "groups": ["x", "y"], "empty": "", "long": "x".repeat(257),
        });
        for (claim, name) in [
            ("https://example.com/org.id", Some("7")),
            ("a.b", Some("flat")),
            ("a.c", Some("only")),
            ("a", None),
            ("groups", None),
            ("empty", None),
            ("long", None),
        ] {
            assert_eq!(
                name_in(&claims, claim).as_deref(),
                name.map(str::as_bytes),
                "{claim}"
            );
        }
    }
}
