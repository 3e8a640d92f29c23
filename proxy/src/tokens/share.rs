//! Tells other replicas what was spent here, and hears what was spent there.
//!
//! All write to one stream in the fleet's store, and all read it. No request waits for either, so
//! a token can be overspent within the time that this takes, and while the store is away.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};
use serde::{Deserialize, Serialize};
use tidegate_policy::document::Tokens;
use tidegate_policy::token::Mark;
use tokio::time::sleep;

use super::unix_time;
use crate::fleet::Store;
use crate::service::Service;

const EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The most tokens that wait to be told. Others are never told.
const MAX_UNTOLD: usize = 20_000;
const TOKENS_PER_MESSAGE: usize = 256;
const READ_AT_ONCE: usize = 64;
/// What a new replica can catch up on.
const MESSAGES_KEPT: usize = 20_000;
/// The store dates a report by its own clock.
const CLOCKS_APART_SECONDS: u64 = 60;

/// The units spent here that the store has not taken yet.
#[derive(Default)]
pub struct Untold(Mutex<BTreeMap<Mark, u32>>);

impl Untold {
    pub fn add(&self, mark: Mark, units: u32) {
        let mut untold = self.0.lock();
        if untold.len() < MAX_UNTOLD || untold.contains_key(&mark) {
            let spent = untold.entry(mark).or_default();
            *spent = spent.saturating_add(units);
        } else {
            metrics::counter!("tidegate_tokens_unshared_total").increment(1);
        }
    }
}

#[derive(Deserialize, Serialize)]
struct Message {
    sender: u64,
    spends: Spends,
}

type Spends = Vec<(Mark, u32)>;

struct Sharer<'a> {
    service: &'a Service,
    untold: &'a Untold,
    stream: String,
    /// Random for each process.
    name: u64,
}

pub async fn keep_sharing(service: Arc<Service>, store: Arc<Store>) {
    let sharer = Sharer {
        service: &service,
        untold: service.tokens.untold.get_or_init(Untold::default),
        stream: store.key("tokens"),
        name: fastrand::u64(..),
    };
    let (mut connection, mut is_failing) = (None, false);
    loop {
        sleep(if is_failing { RETRY_AFTER } else { EVERY }).await;
        if service.tokens.ledger.heard_until().is_none() {
            continue;
        }
        let exchange = async {
            let mut open = match connection.take() {
                Some(open) => open,
                None => store.connect().await?,
            };
            let told = sharer.tell(&mut open).await;
            let heard = sharer.hear(&mut open).await;
            told.and(heard).map_err(|error| error.to_string())?;
            Ok::<_, String>(open)
        };
        match (exchange.await, is_failing) {
            (Ok(open), _) => connection = Some(open),
            (Err(cause), false) => {
                tracing::warn!("spent tokens are not shared with other replicas for now: {cause}");
            }
            (Err(_), true) => {}
        }
        is_failing = connection.is_none();
    }
}

impl Sharer<'_> {
    /// What may not have arrived is told again: counting a unit twice is the safer mistake.
    async fn tell(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let untold = Vec::from_iter(std::mem::take(&mut *self.untold.0.lock()));
        if untold.is_empty() {
            return Ok(());
        }
        let mut commands = redis::pipe();
        for spends in untold.chunks(TOKENS_PER_MESSAGE) {
            let (sender, spends) = (self.name, spends.to_vec());
            let message = postcard::to_allocvec(&Message { sender, spends }).unwrap_or_default();
            let add = commands.cmd("XADD").arg(&self.stream);
            add.arg(("MAXLEN", "~", MESSAGES_KEPT, "*", "v1"))
                .arg(message);
        }
        let kept = self.kept_seconds();
        let oldest_millis = unix_time().saturating_sub(kept) * 1000;
        commands
            .cmd("XTRIM")
            .arg((&self.stream, "MINID", oldest_millis));
        commands.cmd("EXPIRE").arg(&self.stream).arg(kept);
        let told = commands.atomic().exec_async(connection).await;
        told.inspect_err(|_| {
            let now = unix_time();
            let live = untold.into_iter().filter(|(mark, _)| mark.expires > now);
            live.for_each(|(mark, units)| self.untold.add(mark, units));
        })
    }

    /// A report says when a token was used, so it is kept only while that token could still be.
    fn kept_seconds(&self) -> u64 {
        let policy = self.service.engine.policy();
        let lifetime = match policy.tokens().blind {
            Some(_) => Tokens::MAX_LIFETIME,
            None => policy.tokens().max_lifetime,
        };
        lifetime.0.as_secs() + CLOCKS_APART_SECONDS
    }

    async fn hear(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let ledger = &self.service.tokens.ledger;
        // Bounded, so that a busy fleet cannot keep this replica from its turn to tell.
        for _ in 0..MESSAGES_KEPT.div_ceil(READ_AT_ONCE) {
            let Some([millis, sequence]) = ledger.heard_until() else {
                break;
            };
            let next = format!("{millis}-{}", sequence.saturating_add(1));
            let mut range = redis::cmd("XRANGE");
            range.arg((&self.stream, next, "+", "COUNT", READ_AT_ONCE));
            let entries: Vec<Value> = range.query_async(connection).await?;
            let is_last = entries.len() < READ_AT_ONCE;
            let room = self.service.engine.policy().tokens().remember;
            for (place, spends) in entries.into_iter().filter_map(|entry| self.read(entry)) {
                ledger.learn(place, &spends, room, unix_time());
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// An entry's place in the stream, and its news. One that cannot be read has none.
    fn read(&self, entry: Value) -> Option<([u64; 2], Spends)> {
        let (id, fields): (String, Vec<Vec<u8>>) = redis::from_redis_value(entry).ok()?;
        let (millis, sequence) = id.split_once('-')?;
        let message = match &fields[..] {
            [format, message] if format == b"v1" => postcard::from_bytes::<Message>(message).ok(),
            _ => None,
        };
        let news = message.filter(|message| message.sender != self.name);
        let place = [millis.parse().ok()?, sequence.parse().ok()?];
        Some((place, news.map(|news| news.spends).unwrap_or_default()))
    }
}
