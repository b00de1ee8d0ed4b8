//! Answers from the API server that stay good for a short while.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Callers choose the keys, so at this size the cache starts again.
const ENTRIES: usize = 4096;

type Entry<V> = Arc<OnceCell<Expiring<V>>>;

struct Expiring<V> {
    value: V,
    until: Instant,
}

pub struct Cache<K, V>(Mutex<HashMap<K, Entry<V>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    /// Callers that want one key at the same time share one `ask`.
    pub async fn get(&self, key: K, ask: impl Future<Output = V>, lifetime: impl FnOnce(&V) -> Duration) -> V {
        let entry = {
            let mut entries = self.0.lock();
            if entries.len() >= ENTRIES {
                entries.clear();
            }
            let entry = entries.entry(key).or_default();
            if entry.get().is_some_and(|known| known.until < Instant::now()) {
                *entry = Entry::default();
            }
            entry.clone()
        };
        let answer = entry.get_or_init(|| async {
            let value = ask.await;
            let until = Instant::now() + lifetime(&value);
            Expiring { value, until }
        });
        answer.await.value.clone()
    }
}
