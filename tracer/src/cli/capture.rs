//! The flags that all captures share.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::values::{self, one_of};
use crate::{
    app::{self, App, StoreConfig},
    export::{
        clickhouse,
        otlp::config::{Overrides, Protocol, Signal},
        stdout::Printing,
    },
    k8s::uri::Redaction,
    pipeline::{self, policy::Policy},
    query::question::BadQuestion,
    render::Format,
    shutdown::Shutdown,
    store::Limits,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Recording")]
pub struct Args {
    /// What to print [default: text on a terminal, else json]
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Printed>,
    /// Print coverage records too
    #[arg(long)]
    coverage: bool,
    /// Which requests to record
    #[arg(long, value_name = "WHAT", default_value = "writes", ignore_case = true)]
    record: Recorded,
    /// An audit.k8s.io/v1 Policy, in place of --record
    #[arg(long, value_name = "FILE", conflicts_with = "record")]
    policy: Option<PathBuf>,
    /// Which fields each update changed. The proxy never knows that
    #[arg(long, value_name = "WHAT", default_value = "safe", ignore_case = true)]
    changes: Changes,
    /// Keep exec arguments, proxied paths and all query values. They may hold secrets
    #[arg(long)]
    no_redact: bool,
    /// The name to put in each record [default: the host name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// The cluster's name in each record [default: one made from its certificate authority]
    #[arg(long, value_name = "NAME", value_parser = values::cluster_name)]
    cluster_name: Option<String>,
    /// The folder for the store [default: /var/lib/whodid; with a kubeconfig, one for each cluster in your state folder]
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
    /// Make a thread panic at a request with the user agent `panic`, to test what follows
    #[arg(long, value_name = "THREAD", hide = true)]
    test_panic: Option<String>,
    #[command(flatten)]
    otlp: OtlpArgs,
    #[command(flatten)]
    clickhouse: ClickHouseArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "ClickHouse (credentials come from the WHODID_CLICKHOUSE_* variables)")]
struct ClickHouseArgs {
    /// Send the store's records to this database too, such as https://clickhouse.example:8443/whodid
    #[arg(long, value_name = "URL")]
    clickhouse: Option<String>,
    /// How often to send what is new
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration, requires = "clickhouse")]
    clickhouse_interval: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Export (the standard OTEL_EXPORTER_OTLP_* variables work too)")]
struct OtlpArgs {
    /// Send records to this OTLP collector, such as http://collector:4318
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
    /// [default: http/protobuf]
    #[arg(long, value_name = "PROTOCOL", ignore_case = true, value_parser = one_of::<Protocol>())]
    otlp_protocol: Option<Protocol>,
    /// What to send records as [default: traces, or as the OTEL_* variables say]
    #[arg(long, value_name = "SIGNALS", value_delimiter = ',', ignore_case = true, value_parser = one_of::<Signal>())]
    otlp_signals: Vec<Signal>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Printed {
    Text,
    Json,
    /// audit.k8s.io/v1 Events
    Audit,
    None,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Recorded {
    /// Changes, exec and the like, and every 401 and 403
    Writes,
    /// Reads, Lease updates and reviews too
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum Changes {
    /// With the values that are safe to show, such as images, labels and numbers
    Safe,
    /// With no values
    Paths,
    /// Read no objects, and so know no changes, owners or causes by owner
    Off,
}

impl From<Recorded> for Policy {
    fn from(recorded: Recorded) -> Self {
        match recorded {
            Recorded::Writes => Self::Writes,
            Recorded::All => Self::All,
        }
    }
}

impl Args {
    /// `None` if no objects are to be read.
    pub fn changes(&self) -> Option<crate::diff::Values> {
        match self.changes {
            Changes::Safe => Some(crate::diff::Values::Safe),
            Changes::Paths => Some(crate::diff::Values::None),
            Changes::Off => None,
        }
    }

    /// Starts all that a capture hands its records to. The store, if there is one, is in `data_dir`.
    pub fn start(self, data_dir: &Path) -> Result<App> {
        let shutdown = Shutdown::on_signals()?;
        let policy = self.policy.as_deref().map_or(Ok(self.record.into()), Policy::read)?;
        let format = match self.output.unwrap_or(if io::stdout().is_terminal() { Printed::Text } else { Printed::Json })
        {
            Printed::Text => Some(Format::Text),
            Printed::Json => Some(Format::Json),
            Printed::Audit => Some(Format::Audit),
            Printed::None => None,
        };
        let OtlpArgs { otlp_endpoint: endpoint, otlp_protocol: protocol, otlp_signals: signals } = self.otlp;
        let ClickHouseArgs { clickhouse: url, clickhouse_interval: interval } = self.clickhouse;
        let clickhouse = url.as_deref().map(super::clickhouse::endpoint).transpose()?;
        if clickhouse.is_some() && self.no_store {
            bail!(BadQuestion(
                "--clickhouse sends from the store; leave out --no-store, and give a small --max-store-size".into()
            ));
        }
        let limits =
            Limits { retention: self.retention, max_bytes: self.max_store_size, min_free_bytes: self.min_free_space };
        let config = app::Config {
            recording: pipeline::Settings {
                node: self.node_name.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into()).into(),
                cluster: self.cluster_name.map(Into::into),
                policy,
                redaction: if self.no_redact { Redaction::Off } else { Redaction::On },
                test_panic: self.test_panic,
            },
            stdout: format.map(|format| Printing { format, with_coverage: self.coverage }),
            store: (!self.no_store).then(|| StoreConfig {
                folder: data_dir.into(),
                limits,
                query_listen: self.query_listen,
                clickhouse: clickhouse.map(|endpoint| clickhouse::Config { endpoint, interval }),
            }),
            exports: Overrides { endpoint, protocol, signals }.resolve(|name| std::env::var(name).ok())?,
            metrics_listen: self.metrics_listen,
        };
        app::build(config, &shutdown)
    }
}
