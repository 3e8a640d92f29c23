//! A key set from a file or a URL, kept current while the gate runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use metrics::{counter, gauge};
use miette::{Result, miette};
use tidegate_policy::document::{DEFAULT, Name};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::keys::Keys;
use crate::fetch::Endpoint;
use crate::rollout::files;

const REREAD_EVERY: Duration = Duration::from_secs(1);
const REFETCH_EVERY: Duration = Duration::from_secs(300);
/// However many unknown keys tokens name, the provider is asked no more often than this.
const REFETCH_AT_MOST_EVERY: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1024 * 1024;

pub struct KeySet {
    pub name: String,
    source: Source,
    /// Absent until a URL has first answered.
    keys: ArcSwapOption<Keys>,
    missed: Notify,
}

enum Source {
    File(PathBuf),
    Url(Endpoint),
}

/// Splits `[NAME=]FILE|URL`.
pub fn name_and_place(option: &str) -> (&str, &str) {
    let is_name = |name: &str| name.parse::<Name>().is_ok() && !name.contains(['/', ':']);
    let named = option.split_once('=').filter(|(name, _)| is_name(name));
    named.unwrap_or((DEFAULT, option))
}

impl KeySet {
    /// A file must be usable now. A URL's server may come later.
    pub fn new(option: &str, ca: Option<&Path>) -> Result<Self> {
        let (name, place) = name_and_place(option);
        let unusable = |cause| miette!("cannot use the key set {name}: {cause}");
        let (source, keys) = if place.contains("://") {
            (
                Source::Url(Endpoint::new(place, ca).map_err(unusable)?),
                None,
            )
        } else {
            let keys = read(Path::new(place)).map_err(unusable)?;
            (Source::File(place.into()), Some(keys))
        };
        let set = Self {
            name: name.to_owned(),
            source,
            keys: ArcSwapOption::empty(),
            missed: Notify::new(),
        };
        gauge!("tidegate_jwks_keys", "set" => set.name.clone()).set(0);
        keys.into_iter().for_each(|keys| set.adopt(keys));
        Ok(set)
    }

    pub fn keys(&self) -> Option<Arc<Keys>> {
        self.keys.load_full()
    }

    /// A token has named a key that is not here, as happens when keys rotate.
    pub fn note_miss(&self) {
        self.missed.notify_one();
    }

    /// Returns after the first attempt, and goes on in the background.
    pub async fn keep_current(self: Arc<Self>) {
        let mut failure = self.refresh(None).await;
        tokio::spawn(async move {
            loop {
                if matches!(self.source, Source::File(_)) {
                    sleep(REREAD_EVERY).await;
                } else {
                    sleep(REFETCH_AT_MOST_EVERY).await;
                    if failure.is_none() {
                        let _ = timeout(REFETCH_EVERY, self.missed.notified()).await;
                    }
                }
                failure = self.refresh(failure).await;
            }
        });
    }

    /// Returns why it failed, if it did, and logs that unless it is the `earlier` cause again.
    async fn refresh(&self, earlier: Option<String>) -> Option<String> {
        let loaded = match &self.source {
            Source::File(path) => {
                let path = path.clone();
                let read = tokio::task::spawn_blocking(move || read(&path)).await;
                read.unwrap_or_else(|error| Err(error.to_string()))
            }
            Source::Url(endpoint) => {
                let accept = "application/jwk-set+json, application/json";
                let text = endpoint.get(accept, MAX_BYTES, FETCH_TIMEOUT).await;
                text.and_then(|text| Keys::parse(&text))
            }
        };
        let cause = loaded.map(|keys| self.adopt(keys)).err()?;
        counter!("tidegate_jwks_failures_total", "set" => self.name.clone()).increment(1);
        if earlier.as_ref() != Some(&cause) {
            let kept = self.keys().map_or(0, |keys| keys.count());
            tracing::warn!(set = %self.name, kept, "cannot load a key set: {cause}");
        }
        Some(cause)
    }

    fn adopt(&self, keys: Keys) {
        if self.keys().is_none_or(|old| old.digest != keys.digest) {
            let count = keys.count();
            self.keys.store(Some(Arc::new(keys)));
            tracing::info!(set = %self.name, keys = count, "loaded a key set");
            gauge!("tidegate_jwks_keys", "set" => self.name.clone()).set(count as f64);
        }
    }
}

fn read(path: &Path) -> Result<Keys, String> {
    let text = files::read(path).map_err(|error| error.to_string())?;
    Keys::parse(&text).map_err(|cause| format!("{}: {cause}", path.display()))
}
