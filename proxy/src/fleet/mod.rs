//! Carries the engine's reports on fleet quotas to the store, and its leases back.
//!
//! It runs beside the requests, and none waits for it. [`tidegate_policy::quota`] decides what is
//! reported, and `settle.lua` is the store's side.

mod store;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Script};
use tidegate_policy::engine::Engine;
use tidegate_policy::quota::{DEMAND_FADES, LEASE_LASTS, Lease, Report, SHARE_HOLDS};
use tokio::time::{Instant, sleep};

pub use self::store::{Options, Status, Store};
use crate::service::Service;

/// With the batch's size, this bounds the load that one replica puts on the store.
const PAUSE: Duration = Duration::from_millis(20);
const MAX_BATCH: usize = 256;
/// A replica with nothing to report says this often that it is there.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(500);

/// Does nothing without a store. To be called before the first request.
pub fn start(service: &Arc<Service>) {
    let Some(store) = service.fleet.clone() else {
        return warn_if_missing(service);
    };
    describe_gauge!(
        "tidegate_fleet_connected",
        "1 while the fleet's store answers."
    );
    describe_gauge!(
        "tidegate_fleet_replicas",
        "Replicas, as the store last counted them."
    );
    describe_counter!(
        "tidegate_fleet_failures_total",
        "Failed attempts to reach the fleet's store."
    );
    tokio::spawn(crate::tokens::keep_sharing(
        Arc::clone(service),
        Arc::clone(&store),
    ));
    let quotas = service.engine.quotas();
    quotas.join_fleet(&store.secret, store.status().replicas);
    let service = Arc::clone(service);
    tokio::spawn(async move {
        let courier = Courier {
            engine: &service.engine,
            store: &store,
            script: Script::new(include_str!("settle.lua")),
            replica: format!("{:016x}", fastrand::u64(..)),
        };
        courier.keep_going().await;
    });
}

pub fn warn_if_missing(service: &Service) {
    let policy = service.engine.policy();
    if service.fleet.is_none() && policy.quotas().iter().any(|quota| quota.fleet) {
        tracing::warn!("there is no --fleet-store, so each replica allows a whole fleet quota");
    }
}

struct Courier<'a> {
    engine: &'a Engine,
    store: &'a Store,
    script: Script,
    /// Made up for this process.
    replica: String,
}

impl Courier<'_> {
    async fn keep_going(&self) {
        let mut last_cause = String::new();
        self.show(None);
        loop {
            let Err(cause) = self.converse().await;
            if self.store.status().connected || cause != last_cause {
                tracing::warn!(
                    "the fleet's store is away, so this replica keeps to its last share: {cause}"
                );
            }
            last_cause = cause;
            self.show(None);
            counter!("tidegate_fleet_failures_total").increment(1);
            sleep(RECONNECT_AFTER.mul_f64(1.0 + fastrand::f64())).await;
        }
    }

    /// Lasts as long as one connection does.
    async fn converse(&self) -> Result<Infallible, String> {
        let mut connection = self.store.connect().await?;
        let (quotas, mut heartbeat_due) = (self.engine.quotas(), Instant::now());
        loop {
            let reports = quotas.reports(MAX_BATCH, self.engine.now());
            if !reports.is_empty() || Instant::now() >= heartbeat_due {
                let answer = self.exchange(&mut connection, &reports).await;
                let leases = answer.as_ref().map_or(&[][..], |(_, leases)| leases);
                quotas.settle(&reports, leases, self.engine.now());
                let (replicas, _) = answer.map_err(|error| error.to_string())?;
                if !self.store.status().connected {
                    tracing::info!("connected to the fleet's store");
                }
                quotas.count_replicas(replicas);
                self.show(Some(replicas));
                heartbeat_due = Instant::now() + HEARTBEAT;
            }
            sleep(PAUSE).await;
        }
    }

    /// Returns the number of replicas, and a lease for each report.
    async fn exchange(
        &self,
        connection: &mut MultiplexedConnection,
        reports: &[Report],
    ) -> RedisResult<(u32, Vec<Lease>)> {
        let mut call = self.script.key(self.store.key("replicas"));
        call.arg(&self.replica)
            .arg(LEASE_LASTS.as_secs_f64())
            .arg(DEMAND_FADES.as_secs_f64())
            .arg(SHARE_HOLDS.as_secs_f64());
        for report in reports {
            for key in [report.key, report.earlier_key] {
                call.key(self.store.key(&format!("{key:016x}")));
            }
            call.arg((report.per_second, report.used, report.owed))
                .arg((report.demand, report.held));
        }
        let numbers: Vec<f64> = call.invoke_async(connection).await?;
        let (replicas, rest) = numbers.split_first().unwrap_or((&1.0, &[]));
        let leases = rest.as_chunks().0.iter();
        let leases = leases.map(|&[owed, share, held_elsewhere]| Lease {
            owed,
            share,
            held_elsewhere: held_elsewhere as u32,
        });
        Ok((*replicas as u32, leases.collect()))
    }

    /// `replicas` is what the store has just said, if it is there.
    fn show(&self, replicas: Option<u32>) {
        let status = Status {
            connected: replicas.is_some(),
            replicas: replicas.unwrap_or(self.store.status().replicas),
            subjects: self.engine.quotas().fleet_subjects(),
        };
        *self.store.status.lock() = status;
        gauge!("tidegate_fleet_connected").set(u8::from(status.connected));
        gauge!("tidegate_fleet_replicas").set(status.replicas);
    }
}
