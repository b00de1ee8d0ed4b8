//! The flags that both captures share.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    capture::Recorder,
    k8s::uri::Redaction,
    pipeline::Pipeline,
    policy::Policy,
    render::Format,
    shutdown::Shutdown,
    sink::{Sink, stdout::Stdout},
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
    /// Keep exec arguments, proxied paths and all query values. They may hold secrets
    #[arg(long)]
    no_redact: bool,
    /// The name to put in each record [default: the host name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// The folder for the store (no effect yet)
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Keep no store
    #[arg(long)]
    no_store: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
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
    pub fn run(&self, capture: impl FnOnce(Recorder, &Shutdown) -> Result<()>) -> Result<()> {
        let shutdown = Shutdown::on_signals()?;
        let node: Arc<str> =
            self.node_name.clone().unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into()).into();
        let mut sinks: Vec<Box<dyn Sink>> = vec![];
        if let Some(format) = self.format() {
            let shutdown = shutdown.clone();
            sinks.push(Box::new(Stdout::new(format, move || shutdown.request())));
        }
        let policy = match self.record {
            Recorded::Writes => Policy::Writes,
            Recorded::All => Policy::All,
        };
        let pipeline = Pipeline::start(&node, policy, sinks)?;
        let redaction = if self.no_redact { Redaction::Off } else { Redaction::On };
        let outcome = capture(Recorder { node, redaction, pipeline: pipeline.clone() }, &shutdown);
        pipeline.close();
        outcome
    }

    fn format(&self) -> Option<Format> {
        match self.output.unwrap_or(if io::stdout().is_terminal() { Output::Text } else { Output::Json }) {
            Output::Text => Some(Format::Text),
            Output::Json => Some(Format::Json),
            Output::None => None,
        }
    }
}
