//! When one source's clients arrive, and what they ask for.

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64Mcg;

use crate::scenario::{BackendSpec, Scenario, Source};

/// A Poisson process. It has its own generator, so that what a gate does cannot change who arrives.
pub struct Arrivals {
    random: Pcg64Mcg,
    last: Duration,
    count: u32,
    path_costs: Vec<f64>,
}

pub struct Arrival {
    pub at: Duration,
    pub tenant: u32,
    pub network: u32,
    pub path: u32,
    pub cost: f64,
    /// For all that follows from this arrival.
    pub random: Pcg64Mcg,
}

impl Arrivals {
    pub fn new(source: &Source, seeds: &mut Pcg64Mcg) -> Self {
        let (count, ratio) = source
            .paths
            .map_or((1, 1.0), |paths| (paths.count, paths.cost_ratio));
        let relative = (0..count).map(|n| ratio.powf(f64::from(n) / f64::from(count.max(2) - 1)));
        let mean = relative.clone().sum::<f64>() / f64::from(count);
        Self {
            random: Pcg64Mcg::from_rng(seeds),
            last: source.from,
            count: 0,
            path_costs: relative.map(|cost| cost / mean).collect(),
        }
    }

    pub fn next(&mut self, scenario: &Scenario, source: &Source) -> Option<Arrival> {
        let at = self.next_time(source, source.end(scenario.duration))?;
        let path = self.random.random_range(0..self.path_costs.len() as u32);
        let slow = source
            .slow
            .filter(|slow| self.random.random_bool(slow.share));
        self.count += 1;
        Some(Arrival {
            at,
            tenant: self.random.random_range(0..source.tenants.max(1)),
            network: self.count % source.networks,
            path,
            cost: self.path_costs[path as usize] * slow.map_or(source.cost, |slow| slow.cost),
            random: Pcg64Mcg::from_rng(&mut self.random),
        })
    }

    /// Draws at the peak rate and thins to the current one, which is exact for any shape of rate.
    fn next_time(&mut self, source: &Source, end: Duration) -> Option<Duration> {
        let peak = source.peak_rate();
        loop {
            let gap =
                Duration::try_from_secs_f64(self.random.sample::<f64, _>(Exp1) / peak).ok()?;
            self.last = self.last.checked_add(gap).filter(|at| *at < end)?;
            if self.random.random::<f64>() * peak < source.rate_at(self.last) {
                return Some(self.last);
            }
        }
    }
}

/// Log-normal, with a mean of `cost` service times.
pub fn draw_work(backend: &BackendSpec, cost: f64, random: &mut Pcg64Mcg) -> Duration {
    let (spread, normal) = (backend.spread, random.sample::<f64, _>(StandardNormal));
    let factor = (spread * normal - spread * spread / 2.0).exp();
    backend.service_time.mul_f64(cost * factor)
}
