//! Every quota's book, and the look-up of those that count a request.

use std::collections::HashMap;
use std::time::Duration;

use smallvec::SmallVec;

use super::book::{Book, Position, Usage};
use super::fleet::Fleet;
use super::{Allowance, counting};
use crate::classify::Classified;
use crate::document::{Measure, Policy, Quota};
use crate::scope::{Key, Scope, ScopeBytes};
use crate::time::Moment;

/// A book's number is never used again, so one that a reload has dropped is simply not found.
pub(super) type Books = foldhash::HashMap<u64, Book>;

pub(super) struct Ledger {
    pub books: Books,
    general: Vec<u64>,
    /// By their owner's [`Scope::to_bytes`].
    own: foldhash::HashMap<ScopeBytes, Vec<u64>>,
    pub fleet: Option<Fleet>,
    /// The parent of the next new quota's key.
    key: Key,
    opened: u64,
}

/// One subject in one book.
pub(super) struct Claim {
    pub book: u64,
    pub measure: Measure,
    subject: ScopeBytes,
}

pub(super) type Claims = SmallVec<[Claim; 4]>;

impl Ledger {
    pub fn new(key: Key) -> Self {
        Self {
            books: Books::default(),
            general: Vec::new(),
            own: Default::default(),
            fleet: None,
            key,
            opened: 0,
        }
    }

    /// A quota that counts the same as an old one keeps what was spent.
    pub fn reload(&mut self, policy: &Policy, now: Moment) {
        let mut old = HashMap::<_, Vec<_>>::new();
        for (number, book) in std::mem::take(&mut self.books) {
            let alike = old.entry(book.quota.subject()).or_default();
            alike.push((number, book));
            alike.sort_by_key(|(number, _)| *number);
        }
        let mut heirs: Vec<_> = (policy.quotas().iter())
            .map(|quota| (quota, quota.subject(), None))
            .collect();
        // A scope can have several quotas, say one a second and one a day: pair the likest first.
        let likenesses: [fn(&Quota, &Quota) -> bool; 3] = [
            |a, b| a.limit() == b.limit(),
            |a, b| a.limit().per == b.limit().per,
            |_, _| true,
        ];
        for alike in likenesses {
            for (quota, subject, heritage) in heirs.iter_mut().filter(|heir| heir.2.is_none()) {
                if let Some(books) = old.get_mut(subject) {
                    let at = books.iter().position(|(_, old)| alike(&old.quota, quota));
                    *heritage = at.map(|at| books.remove(at));
                }
            }
        }

        (self.general, self.own) = Default::default();
        let mut namesakes = HashMap::<_, u32>::new();
        for (quota, subject, heritage) in heirs {
            let (number, mut book) = heritage.unwrap_or_else(|| self.open(quota, now));
            book.adopt(quota, now);
            let identity = format!("{} {subject} {:?}", policy.service(), book.limit.per);
            let ordinal = namesakes.entry(identity.clone()).or_default();
            book.identity = format!("{identity} {ordinal}");
            *ordinal += u32::from(quota.fleet);
            book.is_personal =
                quota.segment.is_some() || quota.scope.is_none_or(|kind| policy.is_personal(kind));
            match quota.scope.zip(quota.owner.as_ref()) {
                Some((kind, name)) => {
                    let owner = Scope::Named(kind, name.as_str().as_bytes());
                    self.own.entry(owner.to_bytes()).or_default().push(number);
                }
                None => self.general.push(number),
            }
            self.books.insert(number, book);
        }
    }

    fn open(&mut self, quota: &Quota, now: Moment) -> (u64, Book) {
        (self.opened, self.key) = (self.opened + 1, self.key.next());
        (self.opened, Book::new(quota, self.key.child("quota"), now))
    }

    /// Fills `claims` in place: they are too large to move cheaply.
    pub fn find_claims(&self, request: &Classified, claims: &mut Claims) {
        self.claim(request, |_| true, claims);
        if let Some(presumed) = request.as_presumed() {
            // A quota without a scope has counted the request already.
            self.claim(&presumed, |quota| quota.scope.is_some(), claims);
        }
    }

    fn claim(&self, request: &Classified, takes: impl Fn(&Quota) -> bool, claims: &mut Claims) {
        let own = match self.own.is_empty() {
            true => None,
            false => self.own.get(&request.scope.to_bytes()),
        };
        let [general, own] = [&self.general[..], own.map_or(&[], Vec::as_slice)].map(|numbers| {
            let numbers = numbers.iter();
            numbers.filter_map(|number| Some((*number, self.books.get(number)?)))
        });
        let books = counting(general, own, request, |(_, book)| &book.quota);
        for (number, book) in books.filter(|(_, book)| takes(&book.quota)) {
            book.subjects(request, |subject| {
                claims.push(Claim {
                    book: number,
                    measure: book.limit.measure,
                    subject,
                });
            });
        }
    }

    /// Charges every claim, or else none, and then says how long to wait.
    pub fn spend(
        &mut self,
        claims: &[Claim],
        request: &Classified,
        now: Moment,
    ) -> Result<(), Duration> {
        let mut found = SmallVec::<[_; 4]>::new();
        for claim in claims {
            let Some(book) = self.books.get_mut(&claim.book) else {
                continue;
            };
            let (position, price) = (book.find(&claim.subject, now), book.price(request));
            let most_held = match (position, sharing(&mut self.fleet, book)) {
                (Position::Held { .. }, Some(fleet)) => fleet.most_held(book, &claim.subject, now),
                _ => book.limit.burst,
            };
            found.push((
                claim,
                position,
                price,
                book.wait(position, price, most_held),
            ));
        }
        let longest = found.iter().filter_map(|(.., wait)| *wait).max();
        for (claim, position, price, wait) in found {
            // On a refusal only the empty buckets are touched, and those lose nothing.
            if longest.is_none() || wait.is_some() {
                self.charge(claim, position, longest.is_none().then_some(price), now);
            }
        }
        longest.map_or(Ok(()), Err)
    }

    /// Charges what has been used already.
    pub fn add(&mut self, claim: &Claim, amount: u64, now: Moment) {
        if let Some(book) = self.books.get_mut(&claim.book) {
            let position = book.find(&claim.subject, now);
            self.charge(claim, position, Some(amount), now);
        }
    }

    /// No `amount` is a refusal.
    fn charge(&mut self, claim: &Claim, position: Position, amount: Option<u64>, now: Moment) {
        if let Some(book) = self.books.get_mut(&claim.book) {
            let share = sharing(&mut self.fleet, book).map_or(1.0, |fleet| {
                fleet.note((claim.book, book), &claim.subject, position, amount, now)
            });
            book.charge(position, amount, share, now);
        }
    }

    pub fn release(&mut self, claim: &Claim) {
        if let Some(book) = self.books.get_mut(&claim.book)
            && let Position::Held { tag, .. } = book.find(&claim.subject, Moment::default())
        {
            book.release(tag);
            if let Some(fleet) = sharing(&mut self.fleet, book) {
                fleet.released(book, &claim.subject);
            }
        }
    }

    /// `None` for a quota that others spend too: its figures would tell of their activity.
    pub fn allowance(&mut self, claim: &Claim, now: Moment) -> Option<Allowance> {
        let book = self.books.get_mut(&claim.book)?;
        book.quota.scope?;
        let (position, limit) = (book.find(&claim.subject, now), book.limit);
        let fleet = sharing(&mut self.fleet, book);
        let position = fleet.map_or(position, |it| it.overall(book, &claim.subject, position));
        let (used, debt) = match position {
            // Rounding has left each charge a little short, never long.
            Position::Bucket(bucket) => (limit.amount_in(bucket.debt), bucket.debt),
            Position::Held { count, .. } => (count.into(), 0),
        };
        let remaining = limit.burst.saturating_sub(used);
        let until_next = book.wait(position, 1, u64::MAX).filter(|_| remaining == 0);
        Some(Allowance {
            limit,
            remaining,
            reset: until_next.unwrap_or(Duration::from_nanos(debt)),
        })
    }

    pub fn expire(&mut self, now: Moment) {
        for book in self.books.values_mut() {
            if let Usage::Buckets(buckets) = &mut book.usage {
                buckets.rotate_if_due(now);
            }
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.expire(now);
        }
    }
}

/// The fleet, if there is one and `book` is held across it.
fn sharing<'a>(fleet: &'a mut Option<Fleet>, book: &Book) -> Option<&'a mut Fleet> {
    fleet.as_mut().filter(|_| book.quota.fleet)
}
