//! One quota's buckets, across key rotations and changes of its numbers.
//!
//! Buckets are written under the current key and also looked for under the one before. A key is
//! current for at least as long as an empty bucket takes to fill, so by the time that it is
//! forgotten, every bucket written under it is full: forgetting refunds nothing.

use std::time::Duration;

use super::table::{Address, Table};
use crate::document::Quota;
use crate::scope::{Key, ROTATION, Scope};
use crate::time::Moment;

pub(super) struct Buckets {
    pub quota: Quota,
    /// Nanoseconds that earn one request.
    interval: u64,
    current: Table,
    previous: Option<Table>,
    rotates: Moment,
}

/// One scope's bucket, as it was found.
#[derive(Clone, Copy)]
pub(super) struct Bucket {
    address: Address,
    full_at: u64,
    /// Until it holds a token. Zero if it does.
    pub wait: Duration,
}

impl Buckets {
    pub fn new(quota: Quota, key: Key, now: Moment) -> Self {
        Self {
            quota,
            interval: interval(&quota),
            current: Table::new(key),
            previous: None,
            rotates: now + period(&quota),
        }
    }

    pub fn rotate_if_due(&mut self, now: Moment) {
        if now >= self.rotates {
            let next = self.current.successor();
            self.previous = Some(std::mem::replace(&mut self.current, next));
            self.rotates = now + period(&self.quota);
        }
    }

    pub fn find(&mut self, scope: &Scope, now: Moment) -> Bucket {
        self.rotate_if_due(now);
        let address = self.current.address(scope);
        let before = || {
            self.previous
                .as_ref()
                .and_then(|table| table.full_at(table.address(scope)))
        };
        let full_at = self
            .current
            .full_at(address)
            .or_else(before)
            .unwrap_or(0)
            .max(now.as_nanos());
        let slack = self.interval * u64::from(self.quota.burst() - 1);
        let wait = Duration::from_nanos((full_at - now.as_nanos()).saturating_sub(slack));
        Bucket {
            address,
            full_at,
            wait,
        }
    }

    /// Takes a token from a bucket that has one, and marks one that has none.
    pub fn charge(&mut self, bucket: Bucket, now: Moment) {
        let (interval, refused) = (self.interval, !bucket.wait.is_zero());
        let full_at = bucket
            .full_at
            .saturating_add(if refused { 0 } else { interval });
        let owed = |full_at: u64| full_at.saturating_sub(now.as_nanos()).div_ceil(interval);
        self.current.store(bucket.address, full_at, refused, owed);
    }

    /// Takes on new numbers. Each scope owes as many requests as before, up to the new burst.
    pub fn adopt(&mut self, quota: Quota, now: Moment) {
        if (quota.rate, quota.burst()) == (self.quota.rate, self.quota.burst()) {
            return;
        }
        let (old, new, nanos) = (
            u128::from(self.interval),
            u128::from(interval(&quota)),
            now.as_nanos(),
        );
        let most = quota.refill_time().as_nanos();
        for table in self.previous.iter_mut().chain([&mut self.current]) {
            table.retime(nanos, |full_at| {
                nanos.saturating_add((u128::from(full_at - nanos) * new / old).min(most) as u64)
            });
        }
        self.rotates = now + period(&quota);
        self.interval = interval(&quota);
        self.quota = quota;
    }
}

fn interval(quota: &Quota) -> u64 {
    quota.rate.interval().as_nanos() as u64
}

fn period(quota: &Quota) -> Duration {
    quota.refill_time().max(ROTATION)
}
