//! The flags that both captures share.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::values;
use crate::{
    capture::Recorder,
    k8s::uri::Redaction,
    metrics,
    pipeline::{self, Pipeline},
    policy::Policy,
    query,
    render::Format,
    shutdown::Shutdown,
    sink::{
        Sink,
        otlp::{self, Backlog, Exporter},
        stdout::Stdout,
    },
    store::{Feed, Limits, Store},
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Recording")]
pub struct Args {
    /// What to print [default: text on a terminal, else json]
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Output>,
    /// Which requests to record
    #[arg(long, value_name = "WHAT", default_value = "writes", ignore_case = true)]
    record: Recorded,
    /// An audit.k8s.io/v1 Policy, in place of --record
    #[arg(long, value_name = "FILE", conflicts_with = "record")]
    policy: Option<PathBuf>,
    /// Keep exec arguments, proxied paths and all query values. They may hold secrets
    #[arg(long)]
    no_redact: bool,
    /// The name to put in each record [default: the host name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// The folder for the store [default: /var/lib/whodid; for the proxy, one for each cluster in your state folder]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Keep no store
    #[arg(long)]
    no_store: bool,
    /// How long the store keeps records
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = values::duration)]
    retention: Duration,
    /// How large the store may get
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::store_size)]
    max_store_size: u64,
    /// Store nothing while the disk has less free [default: 1GiB or 5% of the disk, whichever is less]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    min_free_space: Option<u64>,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    metrics_listen: Option<SocketAddr>,
    /// Answer queries on this loopback address, for `kubectl whodid`. Whoever can connect may read the store
    #[arg(long, value_name = "ADDR", value_parser = values::loopback, conflicts_with = "no_store")]
    query_listen: Option<SocketAddr>,
    #[command(flatten)]
    otlp: otlp::config::Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
    /// audit.k8s.io/v1 Events
    Audit,
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recorded {
    /// Changes, exec and the like, and every 401 and 403
    Writes,
    /// Reads, Lease updates and reviews too
    All,
}

impl Args {
    /// Runs a capture, and then lets the sinks finish.
    pub fn run(&self, data_dir: &Path, capture: impl FnOnce(Recorder, &Shutdown) -> Result<()>) -> Result<()> {
        let shutdown = Shutdown::on_signals()?;
        let node: Arc<str> =
            self.node_name.clone().unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into()).into();
        let policy = match (&self.policy, self.record) {
            (Some(path), _) => Policy::read(path)?,
            (None, Recorded::Writes) => Policy::Writes,
            (None, Recorded::All) => Policy::All,
        };
        let exports = self.otlp.resolve(|name| std::env::var(name).ok())?;
        let exporters = || {
            exports
                .iter()
                .map(|config| Exporter::new(config, &node).context("cannot export"))
                .collect::<Result<Vec<_>>>()
        };
        let queued = exporters()?;
        self.metrics_listen.map(metrics::serve).transpose()?;

        let (mut outputs, mut backlogs, mut last_run) = (vec![], vec![], None);
        if let Some(format) = self.format() {
            let shutdown = shutdown.clone();
            outputs.push(pipeline::Output::new(Stdout::new(format, move || shutdown.request())));
        }
        if self.no_store {
            outputs.extend(queued.into_iter().map(pipeline::Output::new));
        } else {
            let limits = Limits {
                retention: self.retention,
                max_bytes: self.max_store_size,
                min_free_bytes: self.min_free_space,
            };
            let store = Store::open(data_dir, limits, serde_json::to_string(&policy)?)?;
            last_run = store.last_watched();
            self.query_listen.map(|address| query::api::serve(address, data_dir)).transpose()?;
            for exporter in exporters()? {
                let feed = Feed::new(data_dir, exporter.signal);
                backlogs.push(Backlog::start(exporter, feed)?);
            }
            let fallbacks = queued.into_iter().map(|exporter| Box::new(exporter) as Box<dyn Sink>).collect();
            outputs.push(pipeline::Output { sink: Box::new(store), fallbacks });
        }

        let pipeline = Pipeline::start(&node, policy, outputs, last_run)?;
        let redaction = if self.no_redact { Redaction::Off } else { Redaction::On };
        let outcome = capture(Recorder { node, redaction, pipeline: pipeline.clone() }, &shutdown);
        pipeline.close();
        let deadline = Instant::now() + Duration::from_secs(2);
        backlogs.into_iter().for_each(|backlog| backlog.finish(deadline));
        outcome
    }

    fn format(&self) -> Option<Format> {
        match self.output.unwrap_or(if io::stdout().is_terminal() { Output::Text } else { Output::Json }) {
            Output::Text => Some(Format::Text),
            Output::Json => Some(Format::Json),
            Output::Audit => Some(Format::Audit),
            Output::None => None,
        }
    }
}
