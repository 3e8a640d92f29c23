//! Budgets: soft and hard limits on resources other than seats.
//!
//! What the gate *counts* it can enforce exactly: past the soft limit the classes in the shed order
//! get no more of it, and nobody passes the hard limit. What a *sensor* reads can only be relieved
//! by sending less, so from soft to hard the brownout level rises, and at the hard limit only
//! protected work and guaranteed rates go in.

mod meter;
mod pressure;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_policy::class::Class;
use tidegate_policy::document::{Dimension, Mode, Policy, StorageClass, Terms, Unit};
use tidegate_policy::refusal::{Code, Refusal, Resource};

use self::meter::Usage;
pub use self::meter::{BudgetSnapshot, Meter};
use crate::state::State;
use crate::time::{Clock, Moment};

/// Each class may run this much further ahead of a bandwidth limit than the one below it, and so
/// goes first. All eight steps come to a burst of a fifth of a second.
const BANDWIDTH_STEP: Duration = Duration::from_millis(25);
/// The step between classes for declared I/O, which is refused and not slowed, and so needs room
/// for a longer burst: a second for the highest class.
const IO_STEP: Duration = Duration::from_millis(125);
/// How far handshakes may run ahead of their rate, since a browser opens several at once.
const HANDSHAKE_BURST: Duration = Duration::from_millis(250);
/// How much longer a handshake may then wait for its turn. Clients allow several seconds for one.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(1);

/// The budgets of one policy, and the brownout that they call for.
pub struct Budgets {
    meters: Vec<Meter>,
    forced_brownout: u8,
    shed_order: Vec<Class>,
    /// Some protected route declares memory.
    keeps_memory_reserve: bool,
    observe: bool,
    clock: Arc<dyn Clock>,
}

/// A request, as budgets see it.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub terms: &'a Terms,
    pub upstream: &'a str,
    pub class: Class,
    /// It is within its route's guaranteed rate.
    pub is_guaranteed: bool,
    pub writes: bool,
}

impl Budgets {
    /// Keeps what `earlier` has measured, where a budget still measures the same.
    pub(crate) fn new(policy: &Policy, earlier: Option<&Self>, clock: &Arc<dyn Clock>) -> Self {
        let meters = policy.budgets().iter().map(|budget| {
            let mut earlier = earlier.iter().flat_map(|earlier| &earlier.meters);
            let same = |meter: &&Meter| {
                meter.budget.name() == budget.name() && meter.budget.measures_the_same_as(budget)
            };
            Meter::new(budget, earlier.find(same), clock.now())
        });
        Self {
            meters: meters.collect(),
            forced_brownout: policy.forced_brownout(),
            shed_order: policy.shed_order().to_vec(),
            keeps_memory_reserve: policy
                .enforced_routes()
                .any(|route| route.terms.class.is_protected() && route.terms.memory.is_some()),
            observe: policy.mode() == Mode::Observe,
            clock: Arc::clone(clock),
        }
    }

    /// The meter of each budget, in the policy's order.
    pub fn meters(&self) -> &[Meter] {
        &self.meters
    }

    /// The budget of a resource that the gate counts itself.
    pub fn counted(&self, resource: Dimension) -> Option<&Meter> {
        self.meters
            .iter()
            .find(|meter| meter.budget.resource == resource && !meter.is_sensed())
    }

    /// The budget of a resource that the gate counts itself, unless the policy only observes.
    pub fn enforced(&self, resource: Dimension) -> Option<&Meter> {
        self.counted(resource).filter(|_| !self.observe)
    }

    /// Takes a sensor's reading, or a count of connections, descriptors or waiters.
    pub fn report(&self, meter: &Meter, used: f64) {
        meter.report(self.clock.now(), used);
    }

    pub(crate) fn tick(&self, now: Moment) {
        self.meters.iter().for_each(|meter| meter.tick(now));
    }

    pub(crate) fn snapshot(&self) -> Vec<BudgetSnapshot> {
        self.meters.iter().map(Meter::snapshot).collect()
    }

    fn of(&self, upstream: &str) -> impl Iterator<Item = &Meter> {
        let applies = move |meter: &&Meter| {
            meter
                .budget
                .upstream
                .as_ref()
                .is_none_or(|name| name.as_str() == upstream)
        };
        self.meters.iter().filter(applies)
    }

    /// The worst state among an upstream's budgets, and whose it is.
    pub(crate) fn state(&self, upstream: &str) -> Option<(State, Resource)> {
        let states = self.of(upstream).map(|meter| {
            (
                meter.reading().pressure.state(),
                meter.budget.resource.into(),
            )
        });
        states.max_by_key(|(state, _)| state.severity())
    }

    /// The brownout level that the policy forces or a sensor calls for, and which of them does.
    /// A full disk is not relieved by cheaper reads, so it calls for none.
    pub(crate) fn brownout(&self, upstream: &str) -> (u8, Resource) {
        let sensed = self
            .of(upstream)
            .filter(|meter| meter.is_sensed() && meter.budget.resource != Dimension::Storage);
        let levels = sensed.map(|meter| {
            (
                meter.reading().pressure.brownout(),
                meter.budget.resource.into(),
            )
        });
        levels.fold((self.forced_brownout, Resource::Policy), |most, level| {
            if level.0 > most.0 { level } else { most }
        })
    }

    /// Level 1 sheds the first class in the order, level 2 the first two, and level 3 all.
    fn is_shed(&self, class: Class, level: u8) -> bool {
        let shed = if level >= 3 { usize::MAX } else { level.into() };
        self.shed_order
            .iter()
            .take(shed)
            .any(|other| *other == class)
    }

    fn is_sheddable(&self, class: Class) -> bool {
        self.shed_order.contains(&class)
    }

    /// Whether transfers of this class that are under way are to be slowed to a trickle.
    pub fn pauses(&self, upstream: &str, class: Class) -> bool {
        !self.observe && self.is_sheddable(class) && self.is_shed(class, self.brownout(upstream).0)
    }

    /// Decides before the request waits for a seat. Returns the brownout level that applies.
    pub(crate) fn check(&self, work: Work<'_>) -> Result<u8, Refusal> {
        let is_exempt = work.is_guaranteed || work.class.is_protected();
        for meter in self.of(work.upstream) {
            let (reading, resource) = (meter.reading(), meter.budget.resource);
            let is_refused = match (meter.is_sensed(), resource) {
                (true, Dimension::Storage) => {
                    work.writes && reading.pressure.step > storage_class(work) as u8
                }
                _ if is_exempt => false,
                (true, _) => reading.used >= meter.budget.hard.value,
                // These are held to their soft limit where they are charged.
                (false, _)
                    if matches!(meter.budget.hard.unit, Unit::Bytes | Unit::BytesPerSecond) =>
                {
                    false
                }
                (false, _) => reading.pressure.step > 0 && self.is_sheddable(work.class),
            };
            if is_refused {
                return Err(Refusal::new(Code::CapacityUnavailable, resource.into()));
            }
        }
        let (level, cause) = self.brownout(work.upstream);
        if !is_exempt && self.is_shed(work.class, level) {
            return Err(Refusal::new(Code::BrownoutActive, cause));
        }
        Ok(level)
    }

    /// Charges a request that has its seat for the memory and I/O that its route declares.
    pub(crate) fn charge(
        &self,
        costs: DeclaredCosts,
        class: Class,
    ) -> Result<Option<Held>, Refusal> {
        let spent = |resource| Refusal::new(Code::CapacityUnavailable, resource);
        let mut held = None;
        if let Some((meter, bytes)) = self.counted(Dimension::Memory).zip(costs.memory) {
            let (soft, hard) = (meter.budget.soft(), meter.budget.hard.value);
            // Half of the way from soft to hard is kept for protected classes.
            let most = match class {
                _ if class.is_protected() => hard,
                _ if self.is_sheddable(class) => soft,
                _ if self.keeps_memory_reserve => soft.midpoint(hard),
                _ => hard,
            };
            let add = |total: u64| {
                total
                    .checked_add(bytes)
                    .filter(|total| *total as f64 <= most)
            };
            meter
                .usage
                .count
                .fetch_update(Relaxed, Relaxed, add)
                .map_err(|_| spent(Resource::Memory))?;
            held = Some(Held {
                usage: Arc::clone(&meter.usage),
                bytes,
            });
        }
        if let Some((meter, bytes)) = self.counted(Dimension::DiskIo).zip(costs.io) {
            // One large request runs up a long debt, which must not lock protected work out.
            // What that takes meanwhile is repaid by the other classes.
            let has_room = if class.is_protected() {
                let pace = &meter.usage.protected_pace;
                pace.take(
                    self.clock.now(),
                    meter.hard_cost(bytes),
                    tolerance(class, IO_STEP),
                )
                .is_ok()
            } else {
                self.wait(meter, class, IO_STEP).is_zero()
            };
            if !has_room {
                return Err(spent(Resource::DiskIo));
            }
            self.flow(meter, bytes, IO_STEP);
        }
        Ok(held)
    }

    /// How long a transfer of `class` must wait before it moves more in this direction.
    pub fn bandwidth_wait(&self, direction: Dimension, class: Class) -> Duration {
        self.enforced(direction).map_or(Duration::ZERO, |meter| {
            self.wait(meter, class, BANDWIDTH_STEP)
        })
    }

    /// Whether transfers in this direction are held to a rate.
    pub fn limits_bandwidth(&self, direction: Dimension) -> bool {
        self.enforced(direction).is_some()
    }

    /// Counts bytes against the bandwidth budget for their direction, if there is one.
    pub fn moved(&self, direction: Dimension, bytes: usize) {
        if let Some(meter) = self.counted(direction) {
            self.flow(meter, bytes as u64, BANDWIDTH_STEP);
        }
    }

    /// How long a TLS handshake must wait, or `None` if that is too long.
    pub fn handshake(&self) -> Option<Duration> {
        let Some(meter) = self.counted(Dimension::CryptoOperations) else {
            return Some(Duration::ZERO);
        };
        let mut debt = Duration::ZERO;
        if !self.observe {
            let pace = &meter.usage.hard_pace;
            debt = pace
                .take(
                    self.clock.now(),
                    meter.hard_cost(1),
                    HANDSHAKE_BURST + HANDSHAKE_WAIT,
                )
                .ok()?;
        }
        meter.usage.count.fetch_add(1, Relaxed);
        Some(debt.saturating_sub(HANDSHAKE_BURST))
    }

    /// Whether a credential's signature may be verified now. A handshake waits for its turn and
    /// this does not, so handshakes go first. Networks that have sent forgeries go last.
    pub(crate) fn verification(&self, is_suspect: bool) -> bool {
        let Some(meter) = self.counted(Dimension::CryptoOperations) else {
            return true;
        };
        let burst = HANDSHAKE_BURST / if is_suspect { 2 } else { 1 };
        let pace = &meter.usage.hard_pace;
        let has_room = self.observe
            || pace
                .take(self.clock.now(), meter.hard_cost(1), burst)
                .is_ok();
        meter.usage.count.fetch_add(has_room.into(), Relaxed);
        has_room
    }

    fn wait(&self, meter: &Meter, class: Class, step: Duration) -> Duration {
        let (now, tolerance) = (self.clock.now(), tolerance(class, step));
        let soft = self
            .is_sheddable(class)
            .then(|| meter.usage.soft_pace.wait(now, tolerance));
        meter
            .usage
            .hard_pace
            .wait(now, tolerance)
            .max(soft.unwrap_or_default())
    }

    fn flow(&self, meter: &Meter, amount: u64, step: Duration) {
        let now = self.clock.now();
        meter.flowed(now, amount, tolerance(Class::CriticalSecurity, step));
        if !self.observe {
            meter.usage.hard_pace.charge(now, meter.hard_cost(amount));
        }
    }
}

fn tolerance(class: Class, step: Duration) -> Duration {
    step * (Class::ALL.len() - class.index()) as u32
}

fn storage_class(work: Work<'_>) -> StorageClass {
    work.terms.storage.bound(StorageClass::of(work.class))
}

/// What a route declares that one request takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeclaredCosts {
    memory: Option<u64>,
    io: Option<u64>,
}

impl DeclaredCosts {
    pub fn of(terms: &Terms) -> Option<Self> {
        terms.memory.or(terms.io).map(|_| Self {
            memory: terms.memory.map(|size| size.0),
            io: terms.io.map(|size| size.0),
        })
    }
}

/// Declared memory, given back on drop.
#[derive(Debug)]
pub(crate) struct Held {
    usage: Arc<Usage>,
    bytes: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.usage.count.fetch_sub(self.bytes, Relaxed);
    }
}
