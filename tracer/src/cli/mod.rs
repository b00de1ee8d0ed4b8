//! The command line.

#[cfg(all(feature = "ebpf", target_os = "linux"))]
mod agent;
mod capture;
#[cfg(all(feature = "ebpf", target_os = "linux"))]
mod doctor;
mod proxy;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::render::words::escape;

/// Tells who did what to a Kubernetes cluster, with audit logging off.
#[derive(Parser)]
#[command(name = "whodid", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(all(feature = "ebpf", target_os = "linux"))]
    Agent(agent::Args),
    Proxy(proxy::Args),
    #[cfg(all(feature = "ebpf", target_os = "linux"))]
    Doctor(doctor::Args),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // Libraries log requests and their headers, so only whodid's own messages are let through.
    let messages =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(messages).with(Targets::new().with_target("whodid", Level::INFO)).init();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let lines: Vec<_> = format!("{error:#}").lines().map(|line| escape(line).into_owned()).collect();
            eprintln!("whodid: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        #[cfg(all(feature = "ebpf", target_os = "linux"))]
        Command::Agent(args) => args.run(),
        Command::Proxy(args) => args.run(),
        #[cfg(all(feature = "ebpf", target_os = "linux"))]
        Command::Doctor(args) => args.run(),
    }
}

/// Only a failed write to stdout reaches here as a bare I/O error; all others have a context.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .next()
        .and_then(|outer| outer.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
