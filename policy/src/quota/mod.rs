//! Token-bucket quotas, for each scope and class.

mod buckets;
mod table;

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use self::buckets::Buckets;
use crate::class::ClassSet;
use crate::classify::Classified;
use crate::document::{Policy, Quota};
use crate::refusal::{Code, Refusal, Resource};
use crate::scope::{Key, ScopeKind};
use crate::time::Moment;

/// What every scope has spent. It outlives any one policy.
pub struct Quotas {
    /// The pairs of scope and class that some quota counts. Other requests take no lock.
    counted: AtomicU64,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    quotas: Vec<Buckets>,
    /// The parent of the next new quota's key.
    key: Key,
}

impl Quota {
    /// Whether this quota counts the request. None counts a health check.
    pub fn counts(&self, request: &Classified) -> bool {
        self.pairs() & request.pairs() != 0
    }

    fn pairs(&self) -> u64 {
        pairs(
            self.scope,
            self.class
                .map_or(ClassSet::ALL, |class| ClassSet::from_iter([class])),
        )
    }
}

impl Classified<'_> {
    fn pairs(&self) -> u64 {
        if self.health {
            0
        } else {
            pairs(self.scope.kind(), self.classes)
        }
    }
}

/// One bit for each pair of a kind of scope and a class.
fn pairs(kind: ScopeKind, classes: ClassSet) -> u64 {
    u64::from(classes.bits()) << (u8::BITS * kind as u32)
}

impl Quotas {
    pub fn new(policy: &Policy, seed: &[u8; 32], now: Moment) -> Self {
        let ledger = Ledger {
            quotas: Vec::new(),
            key: Key::derive(seed, "quotas"),
        };
        let quotas = Self {
            counted: AtomicU64::new(0),
            ledger: Mutex::new(ledger),
        };
        quotas.reload(policy, now);
        quotas
    }

    /// Takes on a policy's quotas. One with the scope and class of an old one keeps what was spent.
    pub fn reload(&self, policy: &Policy, now: Moment) {
        let ledger = &mut *self.ledger.lock();
        let mut old = std::mem::take(&mut ledger.quotas);
        let mut unpaired = policy.quotas().to_vec();
        // A scope can have several quotas, say one a second and one a day: pair the likest first.
        let likenesses: [fn(&Quota, &Quota) -> bool; 3] = [
            |a, b| a == b,
            |a, b| a.rate.per() == b.rate.per(),
            |_, _| true,
        ];
        for alike in likenesses {
            unpaired.retain(|quota| {
                let heir =
                    |old: &Buckets| old.quota.pairs() == quota.pairs() && alike(&old.quota, quota);
                let Some(at) = old.iter().position(heir) else {
                    return true;
                };
                let mut buckets = old.remove(at);
                buckets.adopt(*quota, now);
                ledger.quotas.push(buckets);
                false
            });
        }
        for quota in unpaired {
            ledger
                .quotas
                .push(Buckets::new(quota, ledger.key.child("quota"), now));
            ledger.key = ledger.key.next();
        }
        let counted = policy
            .quotas()
            .iter()
            .fold(0, |all, quota| all | quota.pairs());
        self.counted.store(counted, Ordering::Relaxed);
    }

    /// Takes a token from every quota that counts the request, or from none.
    pub fn spend(&self, request: &Classified, now: Moment) -> Result<(), Refusal> {
        if self.counted.load(Ordering::Relaxed) & request.pairs() == 0 {
            return Ok(());
        }
        let mut ledger = self.ledger.lock();
        let counting = ledger
            .quotas
            .iter_mut()
            .filter(|buckets| buckets.quota.counts(request));
        let found: SmallVec<[_; 8]> = counting
            .map(|buckets| (buckets.find(&request.scope, now), buckets))
            .collect();
        let retry_after = found
            .iter()
            .map(|(bucket, _)| bucket.wait)
            .max()
            .unwrap_or_default();
        for (bucket, buckets) in found {
            // On a refusal only the empty buckets are touched, and those lose nothing.
            if retry_after.is_zero() || !bucket.wait.is_zero() {
                buckets.charge(bucket, now);
            }
        }
        if retry_after.is_zero() {
            return Ok(());
        }
        Err(Refusal {
            retry_after,
            ..Refusal::new(Code::QuotaExceeded, Resource::Quota)
        })
    }

    /// Forgets the keys and buckets whose time is up, also when no request comes.
    pub fn expire(&self, now: Moment) {
        if self.counted.load(Ordering::Relaxed) != 0 {
            self.ledger
                .lock()
                .quotas
                .iter_mut()
                .for_each(|buckets| buckets.rotate_if_due(now));
        }
    }
}
