//! Durable deferral: which stored request goes next, and what becomes of it.
//!
//! The [`Ledger`] knows of each request only its size, its route and an opaque number for its
//! scope. The proxy keeps the requests themselves, and writes the ledger's changes to disk.

mod item;
mod ledger;
mod pace;
mod verdict;

pub use self::item::{Cause, Entry, Id, Item, Receipt, ScopeId};
pub use self::ledger::{Figures, Full, Ledger, Unchanged};
pub use self::verdict::Verdict;
