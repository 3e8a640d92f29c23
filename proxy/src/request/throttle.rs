//! Holds one request's transfers to the policy's bandwidth budgets, and pauses them in a brownout.

use std::time::Duration;

use tidegate_engine::Engine;
use tidegate_policy::class::Class;
use tidegate_policy::document::Dimension;
use tidegate_transport::CHUNK_BYTES;
use tokio::time::Instant;

/// A paused transfer still moves a chunk this often, so that neither end gives it up.
const TRICKLE_EVERY: Duration = Duration::from_secs(1);

/// Transfers of one class come due together. This keeps the same one from always being first.
const JITTER: Duration = Duration::from_millis(4);

/// A random addition to a wait for bandwidth.
pub fn jitter() -> Duration {
    JITTER.mul_f64(fastrand::f64())
}

/// What holds one request's transfers back, and for how long it has.
pub struct Throttle<'a> {
    engine: &'a Engine,
    upstream: &'a str,
    class: Class,
    /// It is within its route's guaranteed rate.
    pub is_guaranteed: bool,
    /// Others wait for its seat, which a pause would only keep from them.
    pub is_wanted: bool,
    since_pause: usize,
    paused_until: Option<Instant>,
    /// While it holds a transfer back: since when, and until when.
    holding: Option<(Instant, Instant)>,
    held: Duration,
}

impl<'a> Throttle<'a> {
    /// For a request of `class` to the upstream of this name.
    pub fn new(engine: &'a Engine, upstream: &'a str, class: Class) -> Self {
        Self {
            engine,
            upstream,
            class,
            is_guaranteed: false,
            is_wanted: false,
            since_pause: 0,
            paused_until: None,
            holding: None,
            held: Duration::ZERO,
        }
    }

    /// Ends the hold, if there was one.
    pub fn wake(&mut self, now: Instant) {
        if let Some((since, _)) = self.holding.take() {
            self.held += now - since;
        }
    }

    /// Whether more may move now. If not, [`Throttle::holds_until`] says when to ask again.
    pub fn allows(&mut self, direction: Dimension, now: Instant) -> bool {
        let wait = self
            .engine
            .with_budgets(|budgets| budgets.bandwidth_wait(direction, self.class));
        let until = (now + wait).max(self.paused_until.unwrap_or(now));
        if until > now {
            let until = until + jitter();
            self.holding = Some((
                now,
                self.holds_until().map_or(until, |other| other.min(until)),
            ));
        }
        until <= now
    }

    /// The most that may move at once. A budget's burst and a brownout's trickle are both one chunk.
    pub fn largest_piece(&self, direction: Dimension) -> usize {
        let has_budget = (self.engine).with_budgets(|it| it.limits_bandwidth(direction));
        match has_budget || self.paused_until.is_some() {
            true => CHUNK_BYTES,
            false => usize::MAX,
        }
    }

    /// Takes note of the start of the body, which admission has counted against the budget.
    pub fn begin(&mut self, bytes: usize) {
        self.count(bytes, Instant::now);
    }

    /// Counts bytes against the budget for their direction.
    pub fn moved(&mut self, direction: Dimension, bytes: usize, now: Instant) {
        (self.engine).with_budgets(|budgets| budgets.moved(direction, bytes));
        self.count(bytes, || now);
    }

    /// After each chunk, pauses the transfer if a brownout sheds its class.
    fn count(&mut self, bytes: usize, now: impl FnOnce() -> Instant) {
        self.since_pause += bytes;
        if self.since_pause >= CHUNK_BYTES {
            self.since_pause = 0;
            let pauses = !self.is_guaranteed
                && !self.is_wanted
                && (self.engine).with_budgets(|it| it.pauses(self.upstream, self.class));
            self.paused_until = pauses.then(|| now() + TRICKLE_EVERY);
        }
    }

    /// When to ask again, if a transfer is being held back.
    pub fn holds_until(&self) -> Option<Instant> {
        self.holding.map(|(_, until)| until)
    }

    /// Time that was neither the backend's nor the client's.
    pub fn held(&self) -> Duration {
        self.held
    }
}
