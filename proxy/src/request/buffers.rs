//! The memory that bodies may take while they wait for a slow client, shared by all requests.

use std::sync::atomic::{AtomicUsize, Ordering};

const SHARED_BYTES: usize = 16 * 1024 * 1024;

/// Every request may hold this much, so that slow clients cannot make small requests wait.
const FREE_BYTES: usize = 8 * 1024;

#[derive(Debug, Default)]
pub struct Buffers {
    used: AtomicUsize,
}

impl Buffers {
    pub fn lease(&self) -> Lease<'_> {
        Lease {
            buffers: self,
            bytes: 0,
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

/// One body's part of the shared memory, given back on drop.
#[derive(Debug)]
pub struct Lease<'a> {
    buffers: &'a Buffers,
    bytes: usize,
}

impl Lease<'_> {
    /// Grows to cover `bytes`, if there is room.
    pub fn cover(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(FREE_BYTES + self.bytes);
        let grow = |used: usize| Some(used + more).filter(|total| *total <= SHARED_BYTES);
        let fits = more == 0
            || self
                .buffers
                .used
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow)
                .is_ok();
        if fits {
            self.bytes += more;
        }
        fits
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.buffers.used.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_budget_still_covers_small_bodies_and_comes_back() {
        let buffers = Buffers::default();
        let mut hog = buffers.lease();
        assert!(hog.cover(SHARED_BYTES + FREE_BYTES));
        assert!(buffers.lease().cover(FREE_BYTES));
        assert!(!buffers.lease().cover(FREE_BYTES + 1));
        drop(hog);
        assert_eq!(buffers.used(), 0);
    }
}
