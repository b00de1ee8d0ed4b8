//! Prometheus metrics. No label's value comes from a caller.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

/// A metric with one label, whose values are from a fixed set.
pub type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    pub records: Labelled<Counter>,
    lost: Labelled<Counter>,
    lacking_changes: Labelled<Counter>,
    pub probe_events: Counter,
    pub reviews: Labelled<Counter>,
    pub unwatched_types: Gauge,
    pub exported: Labelled<Counter>,
    export_lag: Labelled<Gauge>,
    /// The lag is worked out from these when it is asked for, since a blocked exporter cannot say.
    exports: Arc<Mutex<BTreeMap<&'static str, ExportProgress>>>,
    /// The number of the store's newest record.
    pub last_stored: Gauge,
    pub attached: Gauge,
    pub untraceable: Gauge,
    pub store_bytes: Gauge,
}

#[derive(Default)]
struct ExportProgress {
    queued: Gauge,
    /// The number of the last record exported from the store.
    position: Option<Gauge>,
}

impl Metrics {
    pub fn lose(&self, cause: &'static str, count: u64) {
        self.lost.get_or_create(&[("cause", cause)]).inc_by(count);
    }

    pub fn lack_changes(&self, cause: &'static str, count: u64) {
        self.lacking_changes.get_or_create(&[("cause", cause)]).inc_by(count);
    }

    pub fn export_queue(&self, signal: &'static str) -> Gauge {
        self.exports.lock().entry(signal).or_default().queued.clone()
    }

    pub fn export_position(&self, signal: &'static str) -> Gauge {
        self.exports.lock().entry(signal).or_default().position.get_or_insert_default().clone()
    }

    /// The current values as OpenMetrics text. `registry` comes from [`Self::registry`].
    pub fn scrape(&self, registry: &Registry) -> Option<String> {
        for (signal, export) in &*self.exports.lock() {
            let in_store =
                export.position.as_ref().map_or(0, |position| (self.last_stored.get() - position.get()).max(0));
            self.export_lag.get_or_create(&[("signal", signal)]).set(in_store + export.queued.get());
        }
        let mut text = String::new();
        encode(&mut text, registry).ok().map(|()| text)
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("whodid");
        registry.register("records", "Records made, by kind", self.records.clone());
        registry.register(
            "lost_records",
            "Records that were not made or did not reach an output, by cause",
            self.lost.clone(),
        );
        registry.register(
            "unread_objects",
            "Writes whose changes or owners are not known, by cause",
            self.lacking_changes.clone(),
        );
        registry.register("probe_events", "Events that were read from the probes", self.probe_events.clone());
        registry.register("reviews", "Calls of the webhook, by result", self.reviews.clone());
        registry.register(
            "unwatched_types",
            "Types whose writes the webhook cannot confirm",
            self.unwatched_types.clone(),
        );
        registry.register(
            "exported_records",
            "Records that the OTLP collector or ClickHouse took, by signal",
            self.exported.clone(),
        );
        registry.register(
            "export_lag_records",
            "Records that wait for the OTLP collector or ClickHouse, by signal",
            self.export_lag.clone(),
        );
        registry.register("attached_servers", "API servers that are traced or proxied", self.attached.clone());
        registry.register(
            "untraceable_servers",
            "API servers that were found and cannot be traced",
            self.untraceable.clone(),
        );
        registry.register("store_size_bytes", "The size of the store's files", self.store_bytes.clone());
        // An alert on an increase needs the series to exist before the first one.
        for cause in ["capture", "stdout", "store", "otlp"] {
            self.lose(cause, 0);
        }
        self.lack_changes("not-copied", 0);
        for kind in ["request", "internal", "gap"] {
            self.records.get_or_create(&[("kind", kind)]).inc_by(0);
        }
        registry
    }
}
