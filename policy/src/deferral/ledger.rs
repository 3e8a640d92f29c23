//! The account of all deferred requests.
//!
//! Each scope has a line, of which only the first request is ever being delivered. Scopes take
//! turns. A request leaves the ledger only by delivery or by an operator's purge.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::pace::Pace;
use super::{Cause, Entry, Id, Item, Receipt, ScopeId, Verdict};
use crate::document::Deferral;
use crate::time::Moment;

/// How long a scope waits after it found no room.
const NO_ROOM_PAUSE: Duration = Duration::from_millis(250);
/// The backoff stops doubling here.
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// The longest `Retry-After` that is obeyed.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct Ledger {
    entries: BTreeMap<Id, Entry>,
    /// Both by place.
    waiting: BTreeMap<u64, Id>,
    dead: BTreeMap<u64, Id>,
    receipts: BTreeSet<(Moment, Id)>,
    scopes: HashMap<ScopeId, Account>,
    /// Every scope's line: the places of its waiting items.
    lines: BTreeSet<(ScopeId, u64)>,
    paces: BTreeMap<Arc<str>, Pace>,
    bytes: u64,
    next_place: u64,
    changed: BTreeSet<Id>,
}

/// What one scope holds, dead letters included.
#[derive(Debug, Default)]
struct Account {
    items: u64,
    bytes: u64,
    turn: Turn,
}

#[derive(Debug, Default, PartialEq)]
enum Turn {
    #[default]
    None,
    /// Listed in this route's pace.
    Due(Arc<str>, Moment),
    Delivering(Id),
}

/// The bound that a new request would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Items,
    Bytes,
    ScopeShare,
}

/// Why an operator's order was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unchanged {
    #[error("is not in the store")]
    Unknown,
    #[error("is not a dead letter")]
    Waiting,
    #[error("is being delivered")]
    Delivering,
    #[error("is damaged, and can only be purged")]
    Damaged,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub waiting: usize,
    pub dead: usize,
    pub bytes: u64,
    /// How long the first of the waiting requests has waited.
    pub oldest_seconds: u64,
}

impl Ledger {
    /// The ledger that these entries were saved from.
    pub fn restore(entries: impl IntoIterator<Item = (Id, Entry)>) -> Self {
        let mut ledger = Self::default();
        for (id, entry) in entries {
            ledger.insert(id, entry);
        }
        ledger.changed.clear();
        ledger
    }

    /// Puts a request at the end of its scope's line.
    pub fn accept(
        &mut self,
        now: Moment,
        limits: &Deferral,
        (id, scope): (Id, ScopeId),
        route: &str,
        bytes: u64,
    ) -> Result<(), Full> {
        let exceeds =
            |held: u64, most: u64| held as f64 > most as f64 * limits.scope_share.fraction();
        if self.waiting.len() + self.dead.len() >= limits.items as usize {
            return Err(Full::Items);
        } else if self.bytes + bytes > limits.bytes.0 {
            return Err(Full::Bytes);
        } else if let Some(account) = self.scopes.get(&scope)
            // However small the share, a scope's first request fits it.
            && (exceeds(account.items + 1, limits.items.into())
                || exceeds(account.bytes + bytes, limits.bytes.0))
        {
            return Err(Full::ScopeShare);
        }
        let known = self.paces.get_key_value(route);
        let item = Item {
            scope,
            route: known.map_or_else(|| route.into(), |(name, _)| Arc::clone(name)),
            bytes,
            place: self.next_place,
            since: now,
            due: now,
            attempts: 0,
            status: None,
            dead: None,
        };
        self.insert(id, Entry::Stored(item));
        Ok(())
    }

    pub fn get(&self, id: Id) -> Option<&Entry> {
        self.entries.get(&id)
    }

    /// Whether a request of this scope awaits delivery.
    pub fn has_waiting(&self, scope: ScopeId) -> bool {
        self.first_of(scope).is_some()
    }

    /// When [`Ledger::begin_delivery`] will next have a request, unless a delivery ends first.
    pub fn next_due(&self, limits: &Deferral) -> Option<Moment> {
        self.next_turn(limits).map(|(at, _)| at)
    }

    /// A request to deliver now. Its scope waits for [`Ledger::end_delivery`].
    pub fn begin_delivery(&mut self, now: Moment, limits: &Deferral) -> Option<(Id, Item)> {
        let (_, scope) = self.next_turn(limits).filter(|(at, _)| *at <= now)?;
        let (id, item) = self.first_of(scope).map(|(id, item)| (id, item.clone()))?;
        self.set_turn(scope, Turn::Delivering(id));
        self.paces.get_mut(&item.route)?.begin(now, limits);
        Some((id, item))
    }

    pub fn end_delivery(&mut self, now: Moment, limits: &Deferral, id: Id, verdict: Verdict) {
        let Some(mut item) = self.item(id).filter(|_| self.is_delivering(id)).cloned() else {
            return;
        };
        if let Some(pace) = self.paces.get_mut(&item.route) {
            pace.end(now, verdict, limits);
        }
        let (scope, mut next_at) = (item.scope, now);
        match verdict {
            Verdict::NoRoom => next_at = now + NO_ROOM_PAUSE,
            Verdict::Delivered(status) => {
                self.replace(id, Entry::Delivered(Receipt { at: now, status }));
            }
            Verdict::Dead(cause, status) => {
                (item.dead, item.status) = (Some(cause), status);
                item.attempts += u32::from(status.is_some());
                self.replace(id, Entry::Stored(item));
            }
            Verdict::Failed {
                status,
                retry_after,
            } => {
                (item.attempts, item.status) = (item.attempts + 1, status);
                if item.attempts >= limits.attempts {
                    item.dead = Some(Cause::AttemptsSpent);
                } else {
                    let pause = backoff(limits, id, item.attempts);
                    next_at = now + pause.max(retry_after.min(MAX_RETRY_AFTER));
                    item.due = next_at;
                }
                self.replace(id, Entry::Stored(item));
            }
        }
        self.give_turn(scope, next_at);
    }

    /// Makes dead letters of the requests that are too old, and returns how many. Receipts last as
    /// long as requests may, and are no more in number.
    pub fn expire(&mut self, now: Moment, limits: &Deferral) -> usize {
        let waiting = self.waiting().filter(|(id, _)| !self.is_delivering(*id));
        let expired: Vec<_> = waiting
            .take_while(|(_, item)| now - item.since >= limits.age.0)
            .map(|(id, item)| (id, item.clone()))
            .collect();
        let count = expired.len();
        for (id, item) in expired {
            let dead = Some(Cause::Expired);
            self.replace(id, Entry::Stored(Item { dead, ..item }));
        }
        while let Some(&(at, id)) = self.receipts.first()
            && (now - at >= limits.age.0 || self.receipts.len() > limits.items as usize)
        {
            self.remove(id);
        }
        self.paces.retain(|_, pace| !pace.is_over(now));
        count
    }

    /// Puts a dead letter at the end of its scope's line, as if it were new.
    pub fn retry(&mut self, now: Moment, id: Id) -> Result<(), Unchanged> {
        let item = self.item(id).ok_or(Unchanged::Unknown)?;
        if item.dead.ok_or(Unchanged::Waiting)? == Cause::Damaged {
            return Err(Unchanged::Damaged);
        }
        let item = Item {
            place: self.next_place,
            since: now,
            due: now,
            attempts: 0,
            dead: None,
            ..item.clone()
        };
        self.replace(id, Entry::Stored(item));
        Ok(())
    }

    /// Forgets a request that has not been delivered.
    pub fn purge(&mut self, id: Id) -> Result<(), Unchanged> {
        self.item(id).ok_or(Unchanged::Unknown)?;
        if self.is_delivering(id) {
            return Err(Unchanged::Delivering);
        }
        self.remove(id);
        Ok(())
    }

    /// In order of place.
    pub fn waiting(&self) -> impl Iterator<Item = (Id, &Item)> {
        (self.waiting.values()).filter_map(|&id| Some((id, self.item(id)?)))
    }

    /// In order of place.
    pub fn dead(&self) -> impl Iterator<Item = (Id, &Item)> {
        (self.dead.values()).filter_map(|&id| Some((id, self.item(id)?)))
    }

    pub fn figures(&self, now: Moment) -> Figures {
        let oldest = self.waiting().next();
        Figures {
            waiting: self.waiting.len(),
            dead: self.dead.len(),
            bytes: self.bytes,
            oldest_seconds: oldest.map_or(0, |(_, item)| (now - item.since).as_secs()),
        }
    }

    /// The entries that have come, changed or gone since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<Id> {
        std::mem::take(&mut self.changed)
    }

    fn item(&self, id: Id) -> Option<&Item> {
        match self.entries.get(&id)? {
            Entry::Stored(item) => Some(item),
            Entry::Delivered(_) => None,
        }
    }

    fn first_of(&self, scope: ScopeId) -> Option<(Id, &Item)> {
        let (_, place) = self.lines.range((scope, 0)..=(scope, u64::MAX)).next()?;
        let id = *self.waiting.get(place)?;
        Some((id, self.item(id)?))
    }

    fn is_delivering(&self, id: Id) -> bool {
        let account = self.item(id).and_then(|item| self.scopes.get(&item.scope));
        account.is_some_and(|account| account.turn == Turn::Delivering(id))
    }

    fn next_turn(&self, limits: &Deferral) -> Option<(Moment, ScopeId)> {
        self.paces
            .values()
            .filter_map(|pace| pace.next(limits))
            .min()
    }

    fn replace(&mut self, id: Id, entry: Entry) {
        self.remove(id);
        self.insert(id, entry);
    }

    fn insert(&mut self, id: Id, entry: Entry) {
        self.changed.insert(id);
        self.entries.insert(id, entry.clone());
        match entry {
            Entry::Delivered(receipt) => drop(self.receipts.insert((receipt.at, id))),
            Entry::Stored(item) => {
                let account = self.scopes.entry(item.scope).or_default();
                account.items += 1;
                account.bytes += item.bytes;
                self.bytes += item.bytes;
                self.next_place = self.next_place.max(item.place + 1);
                if item.dead.is_some() {
                    self.dead.insert(item.place, id);
                    return;
                }
                self.waiting.insert(item.place, id);
                self.lines.insert((item.scope, item.place));
                if self.is_first(id, item.scope) {
                    self.give_turn(item.scope, item.due);
                }
            }
        }
    }

    fn remove(&mut self, id: Id) {
        self.changed.insert(id);
        let was_first = (self.item(id)).is_some_and(|item| self.is_first(id, item.scope));
        match self.entries.remove(&id) {
            None => {}
            Some(Entry::Delivered(receipt)) => drop(self.receipts.remove(&(receipt.at, id))),
            Some(Entry::Stored(item)) => {
                self.waiting.remove(&item.place);
                self.dead.remove(&item.place);
                self.lines.remove(&(item.scope, item.place));
                self.bytes -= item.bytes;
                if was_first {
                    self.give_turn(item.scope, item.since);
                }
                if let Some(account) = self.scopes.get_mut(&item.scope) {
                    account.items -= 1;
                    account.bytes -= item.bytes;
                    if account.items == 0 {
                        self.scopes.remove(&item.scope);
                    }
                }
            }
        }
    }

    fn is_first(&self, id: Id, scope: ScopeId) -> bool {
        self.first_of(scope).is_some_and(|(first, _)| first == id)
    }

    /// Lets the scope's first request, if it has one, go at `at`.
    fn give_turn(&mut self, scope: ScopeId, at: Moment) {
        let route = self
            .first_of(scope)
            .map(|(_, item)| Arc::clone(&item.route));
        self.set_turn(
            scope,
            route.map_or(Turn::None, |route| Turn::Due(route, at)),
        );
    }

    fn set_turn(&mut self, scope: ScopeId, turn: Turn) {
        let Some(account) = self.scopes.get_mut(&scope) else {
            return;
        };
        if let Turn::Due(route, at) = &account.turn
            && let Some(pace) = self.paces.get_mut(route)
        {
            pace.turns.remove(&(*at, scope));
        }
        if let Turn::Due(route, at) = &turn {
            let pace = self.paces.entry(Arc::clone(route)).or_default();
            pace.turns.insert((*at, scope));
        }
        account.turn = turn;
    }
}

/// Up to a quarter longer, by the random id, so that requests that failed together part.
fn backoff(limits: &Deferral, id: Id, failures: u32) -> Duration {
    let first = limits.backoff.0;
    let doubled = first.saturating_mul(2u32.saturating_pow(failures - 1));
    let spread = 1.0 + f64::from(id.0[0]) / 1024.0;
    doubled.min(MAX_BACKOFF.max(first)).mul_f64(spread)
}
