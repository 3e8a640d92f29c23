//! The public keys of one JSON Web Key Set.

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use sha2::{Digest, Sha256};

const MAX_KEYS: usize = 256;
/// A token that does not name its key is tried with this many.
const MAX_TRIED: usize = 3;

pub struct Keys {
    /// Of the text that they were read from.
    pub digest: [u8; 32],
    keys: Vec<Key>,
}

struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

impl Keys {
    /// Skips keys that cannot verify a token here, as RFC 7517 asks. An empty set is valid.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        // Serde's own message could quote a secret from a file that was named by mistake.
        let Set { keys: listed } = serde_json::from_slice(text)
            .map_err(|_| r#"it is not a JSON Web Key Set, which begins {"keys": ["#)?;
        if listed.len() > MAX_KEYS {
            return Err(format!("it has more than {MAX_KEYS} keys"));
        }
        let usable = listed
            .iter()
            .filter_map(|key| Key::new(&Jwk::deserialize(key).ok()?));
        let keys: Vec<_> = usable.collect();
        if keys.is_empty() && !listed.is_empty() {
            return Err(
                "none of its keys is an RSA, P-256, P-384 or Ed25519 key for signatures".into(),
            );
        }
        let digest = Sha256::digest(text).into();
        Ok(Self { digest, keys })
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// The keys that may have signed a token. Only the set decides what algorithm a key is for.
    pub fn suiting(&self, header: &Header) -> Vec<&DecodingKey> {
        let suits = |key: &&Key| {
            let ids = key.id.as_ref().zip(header.kid.as_ref());
            key.algorithms.contains(&header.alg) && ids.is_none_or(|(ours, theirs)| ours == theirs)
        };
        let suiting = self.keys.iter().filter(suits).take(MAX_TRIED);
        suiting.map(|key| &key.key).collect()
    }
}

impl Key {
    fn new(jwk: &Jwk) -> Option<Self> {
        let possible = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms(),
            AlgorithmParameters::EllipticCurve(key) => match key.curve {
                EllipticCurve::P256 => &[Algorithm::ES256],
                EllipticCurve::P384 => &[Algorithm::ES384],
                _ => return None,
            },
            AlgorithmParameters::OctetKeyPair(_) => &[Algorithm::EdDSA],
            // With a shared secret, the gate could make the tokens that the backend believes.
            _ => return None,
        };
        let common = &jwk.common;
        let is_meant = |algorithm: &Algorithm| {
            let meant = common.key_algorithm.as_ref();
            meant.is_none_or(|meant| *meant == (*algorithm).into())
        };
        let algorithms: Vec<_> = possible.iter().copied().filter(is_meant).collect();
        let (purpose, operations) = (&common.public_key_use, &common.key_operations);
        let verifies = matches!(purpose, None | Some(PublicKeyUse::Signature))
            && operations
                .as_ref()
                .is_none_or(|it| it.contains(&KeyOperations::Verify));
        (verifies && !algorithms.is_empty()).then_some(Self {
            id: common.key_id.clone(),
            algorithms,
            key: DecodingKey::from_jwk(jwk).ok()?,
        })
    }
}
