//! What has been spent of each token, for as long as the token is valid.
//!
//! The ledger never forgets a live token to make room, and never guesses. Where it cannot know
//! what was spent, the token earns nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Claim, LEEWAY_SECONDS, Rejection, Signer};
use crate::document::Tokens;
use crate::sync::Mutex;

/// Leaves room for the epochs of earlier policies, and of other replicas' later ones.
const MAX_BOOKS: usize = 4 * Tokens::MAX_EPOCHS;
/// An epoch's tokens all expire at once, and are forgotten a few at a time.
const FORGET_AT_ONCE: usize = 2048;

/// All that is kept of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Mark {
    /// [`Mark::SIGNED`], or a number for a blind token's key. Each book is bounded by itself.
    pub book: u64,
    pub expires: u64,
    pub id: [u8; 16],
}

impl Mark {
    pub const SIGNED: u64 = 0;
}

/// A ledger between two processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Saved {
    lost_at: Option<u64>,
    forgotten_until: u64,
    heard_until: [u64; 2],
    spent: Vec<(Mark, u32)>,
}

impl Saved {
    /// Stands for a ledger that existed until `now`, and cannot be had.
    pub fn lost(now: u64) -> Self {
        Self {
            lost_at: Some(now),
            ..Self::default()
        }
    }
}

/// Honours nothing until it is opened.
#[derive(Default)]
pub struct Ledger(Mutex<Option<Books>>);

#[derive(Default)]
struct Books {
    /// Each in order of expiry.
    books: BTreeMap<u64, BTreeMap<(u64, [u8; 16]), Entry>>,
    lost_at: Option<u64>,
    /// The latest expiry among the tokens forgotten. A clock that steps back revives none of them.
    forgotten_until: u64,
    /// How far the other replicas' news has been read, so that none is counted twice.
    heard_until: [u64; 2],
}

#[derive(Clone, Copy, Default)]
struct Entry {
    spent: u32,
    /// Known only for a token that this process has verified.
    signer: Option<Signer>,
}

impl Ledger {
    pub fn open(&self, saved: Saved) {
        let mut books = Books {
            lost_at: saved.lost_at,
            forgotten_until: saved.forgotten_until,
            heard_until: saved.heard_until,
            ..Books::default()
        };
        for (mark, spent) in saved.spent {
            books.entry(mark).spent = spent;
        }
        *self.0.lock() = Some(books);
    }

    /// Honours nothing from now on, so that the result stays true.
    pub fn close(&self) -> Option<Saved> {
        let books = self.0.lock().take()?;
        let spent = books.books.into_iter().flat_map(|(book, entries)| {
            let entries = entries.into_iter();
            entries.map(move |((expires, id), entry)| (Mark { book, expires, id }, entry.spent))
        });
        Some(Saved {
            lost_at: books.lost_at,
            forgotten_until: books.forgotten_until,
            heard_until: books.heard_until,
            spent: spent.collect(),
        })
    }

    /// Takes the cost. `verify` is [`Claim::signer`] within the crypto budget. It runs without the
    /// lock, and only for a token that would otherwise be honoured and has not passed before.
    pub fn spend(
        &self,
        claim: &Claim<'_>,
        room: u32,
        verify: impl FnOnce() -> Result<Signer, Rejection>,
    ) -> Result<(), Rejection> {
        let known = self.with(|books| books.check(claim, room))?.signer;
        let signer = (known.filter(|signer| claim.trusts(*signer))).map_or_else(verify, Ok)?;
        self.with(|books| {
            let spent = books.check(claim, room)?.spent + claim.cost;
            let signer = Some(signer);
            *books.entry(claim.mark) = Entry { spent, signer };
            Ok(())
        })
    }

    /// Adds what other replicas have spent, as far as there is room. `place` orders such news.
    pub fn learn(&self, place: [u64; 2], spends: &[(Mark, u32)], room: u32, now: u64) {
        let Some(books) = &mut *self.0.lock() else {
            return;
        };
        if place <= books.heard_until {
            return;
        }
        books.heard_until = place;
        for &(mark, units) in spends {
            if mark.expires > now && books.find(mark, room).is_some() {
                let entry = books.entry(mark);
                entry.spent = entry.spent.saturating_add(units);
            }
        }
    }

    /// `None` while the ledger is closed.
    pub fn heard_until(&self) -> Option<[u64; 2]> {
        Some(self.0.lock().as_ref()?.heard_until)
    }

    /// Forgets some of the tokens that have expired.
    pub fn expire(&self, now: u64) {
        let Some(books) = &mut *self.0.lock() else {
            return;
        };
        books.books.retain(|_, book| {
            for _ in 0..FORGET_AT_ONCE {
                let Some(oldest) = book.first_entry().filter(|it| it.key().0 <= now) else {
                    break;
                };
                books.forgotten_until = books.forgotten_until.max(oldest.remove_entry().0.0);
            }
            !book.is_empty()
        });
    }

    pub fn remembered(&self) -> usize {
        let count = |books: &mut Books| Ok(books.books.values().map(BTreeMap::len).sum());
        self.with(count).unwrap_or(0)
    }

    /// Tokens that could have been spent before this time are not honoured.
    pub fn lost_at(&self) -> Option<u64> {
        self.0.lock().as_ref()?.lost_at
    }

    fn with<T>(
        &self,
        step: impl FnOnce(&mut Books) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        step(self.0.lock().as_mut().ok_or(Rejection::Lost)?)
    }
}

impl Books {
    /// The entry of a token that can pay.
    fn check(&self, claim: &Claim<'_>, room: u32) -> Result<Entry, Rejection> {
        let usable_from = claim.issued.saturating_sub(LEEWAY_SECONDS);
        if self.lost_at.is_some_and(|lost_at| usable_from <= lost_at) {
            return Err(Rejection::Lost);
        } else if claim.mark.expires <= self.forgotten_until {
            return Err(Rejection::Expired);
        }
        let entry = self.find(claim.mark, room).ok_or(Rejection::Full)?;
        (claim.cost <= claim.units.saturating_sub(entry.spent))
            .then_some(entry)
            .ok_or(Rejection::Spent)
    }

    /// A token's entry, or a blank one if there is room for it.
    fn find(&self, mark: Mark, room: u32) -> Option<Entry> {
        let Some(book) = self.books.get(&mark.book) else {
            return (self.books.len() < MAX_BOOKS).then(Entry::default);
        };
        let known = book.get(&(mark.expires, mark.id)).copied();
        known.or_else(|| (book.len() < room as usize).then(Entry::default))
    }

    fn entry(&mut self, mark: Mark) -> &mut Entry {
        let book = self.books.entry(mark.book).or_default();
        book.entry((mark.expires, mark.id)).or_default()
    }
}
