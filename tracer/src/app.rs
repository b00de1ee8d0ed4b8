//! Assembles a running capture from a plain configuration: the pipeline, the store, the exports and the servers.

pub mod import;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{
    archive,
    capture::Recorder,
    export::{
        Backlog, clickhouse,
        otlp::{self, Exporter},
        stdout::{Printing, Stdout},
    },
    health::{self, Readiness},
    metrics::Metrics,
    pipeline::{self, Destination, Pipeline, Sink},
    shutdown::Shutdown,
    store::{Feed, Limits, Store},
};

/// How long the end of a run waits for the exports to catch up with the store.
const LAST_EXPORT: Duration = Duration::from_secs(2);

pub struct Config {
    pub recording: pipeline::Settings,
    /// `None` to print nothing.
    pub stdout: Option<Printing>,
    /// `None` to keep no store.
    pub store: Option<StoreConfig>,
    pub exports: Vec<otlp::config::Config>,
    pub metrics_listen: Option<SocketAddr>,
}

pub struct StoreConfig {
    pub folder: PathBuf,
    pub limits: Limits,
    pub query_listen: Option<SocketAddr>,
    /// It is written from the store alone.
    pub clickhouse: Option<clickhouse::Config>,
}

/// All that a capture hands its records to, up and running.
pub struct App {
    recorder: Recorder,
    backlogs: Vec<Backlog>,
    shutdown: Shutdown,
}

pub fn build(config: Config, shutdown: &Shutdown) -> Result<App> {
    let metrics = Metrics::default();
    let node: &Arc<str> = &config.recording.node;
    let exporters = || {
        let exporter = |export| Exporter::new(export, node, &metrics).context("cannot export");
        config.exports.iter().map(exporter).collect::<Result<Vec<_>>>()
    };
    let queued_exporters = exporters()?;
    let readiness = Readiness::default();
    let capture_readiness = readiness.register("capture", "no API server is traced");
    if let Some(address) = config.metrics_listen {
        health::serve(address, metrics.clone(), readiness, shutdown)?;
    }

    let mut destinations = vec![];
    let mut backlogs = vec![];
    let mut earlier = vec![];
    destinations.extend(config.stdout.map(|printing| Destination::new(Stdout::new(printing, shutdown.clone()))));
    if let Some(StoreConfig { folder, limits, query_listen, clickhouse }) = &config.store {
        let store = Store::open(folder, *limits, &metrics)?;
        earlier = store.earlier_stretches();
        earlier.retain(|stretch| !stretch.is_of_log());
        query_listen.map(|address| archive::api::serve(address, folder, shutdown)).transpose()?;
        for exporter in exporters()? {
            let feed = Feed::new(folder, exporter.signal, node);
            backlogs.push(Backlog::start("otlp", shutdown, |stop| otlp::follow(exporter, feed, stop))?);
        }
        if let Some(config) = clickhouse {
            let exporter = clickhouse::Exporter::new(config, folder, node, &metrics)?;
            backlogs.push(Backlog::start("clickhouse", shutdown, |stop| exporter.follow(stop))?);
        }
        // Exports read from the store, and get straight from the pipeline only what the store misses.
        let fallbacks = queued_exporters.into_iter().map(|exporter| Box::new(exporter) as Box<dyn Sink>).collect();
        destinations.push(Destination { sink: Box::new(store), fallbacks });
    } else {
        destinations.extend(queued_exporters.into_iter().map(Destination::new));
    }

    let last_run = earlier.iter().map(|stretch| stretch.to).max();
    let pipeline = Pipeline::start(config.recording, destinations, last_run, &metrics, shutdown)?;
    Ok(App {
        recorder: Recorder { pipeline, metrics, readiness: capture_readiness, earlier: earlier.into() },
        backlogs,
        shutdown: shutdown.clone(),
    })
}

impl App {
    /// Runs a capture until it returns, and then lets the sinks finish.
    pub fn run(self, capture: impl FnOnce(Recorder, &Shutdown) -> Result<()>) -> Result<()> {
        let outcome = capture(self.recorder.clone(), &self.shutdown);
        self.recorder.pipeline.close();
        Backlog::finish(self.backlogs, Instant::now() + LAST_EXPORT);
        outcome.and_then(|()| self.shutdown.check())
    }
}
