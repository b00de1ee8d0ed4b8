//! The command line.

#[cfg(all(feature = "ebpf", target_os = "linux"))]
mod agent;
mod capture;
mod clickhouse;
mod complete;
#[cfg(feature = "ebpf")]
mod doctor;
mod filters;
mod given;
mod import;
mod kubeconfig;
mod log;
mod output;
mod proxy;
mod query;
mod question;
mod report;
mod targets;
mod times;
mod ui;
mod values;
mod webhook;

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{k8s::resources, kubeconfig::oidc, query::question::BadQuestion, render::words::escape};

/// Tells who did what to a Kubernetes cluster, with audit logging off.
#[derive(Parser)]
#[command(name = "whodid", version)]
#[command(after_help = "Examples:
  sudo whodid agent             record on a control-plane node
  whodid proxy                  record a dev cluster, without root
  whodid secret/app-secret      who created, changed and deleted it?
  whodid import audit.log       or answer from an audit log
  whodid changes --since 10m    what changed, and who started it?
  whodid ui                     see it all in the browser")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    History(query::History),
    Changes(query::Changes),
    Log(log::Log),
    Top(query::Top),
    Helm(query::Helm),
    Ui(ui::Args),
    #[cfg(all(feature = "ebpf", target_os = "linux"))]
    Agent(agent::Args),
    Proxy(proxy::Args),
    Webhook(webhook::Args),
    Import(import::Args),
    ClickhouseSchema(clickhouse::Schema),
    #[cfg(feature = "ebpf")]
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:
  source <(whodid completions bash)
  whodid completions fish > ~/.config/fish/completions/whodid.fish")]
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the version
    Version,
    /// The login plugin of a kubeconfig that the proxy wrote for a user of OIDC
    #[command(name = oidc::COMMAND, hide = true)]
    OidcToken {
        file: PathBuf,
        user: String,
    },
}

/// Answers kubectl's question of how the last argument may go on.
pub fn complete() -> ExitCode {
    let words: Vec<_> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    complete::print(Cli::command(), &words).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// `name` is what the user types to run it, unless it is run by a link with one of kubectl's names.
pub fn main(name: &'static str) -> ExitCode {
    let program = env::args_os().next().unwrap_or_default();
    let name = match Path::new(&program).file_name().and_then(|file| file.to_str()) {
        Some("kubectl_complete-whodid") => return complete(),
        Some("kubectl-whodid") => "kubectl whodid",
        _ => name,
    };
    let command =
        Cli::command().bin_name(name).override_usage(format!("{name} TYPE/NAME [OPTIONS]\n       {name} <COMMAND>"));
    let matches = command.get_matches_from(command_first(env::args_os().collect()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|usage| usage.exit());
    // Libraries log requests and their headers, so only whodid's own messages are let through.
    let messages =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(messages).with(Targets::new().with_target("whodid", Level::INFO)).init();
    match run(cli.command, name) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(BadQuestion(message)) = error.downcast_ref() {
                clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{}\n", escape(message))).exit();
            }
            let lines: Vec<_> = format!("{error:#}").lines().map(|line| escape(line).into_owned()).collect();
            eprintln!("whodid: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
    }
}

/// As with kubectl, flags may come before the command. With no command, an object means `history`.
fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let cli = Cli::command();
    let takes_value = |word: &str| {
        complete::valued_flag(cli.get_subcommands().flat_map(clap::Command::get_arguments), word).is_some()
    };
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let positions: Vec<usize> =
        (1..words.len()).filter(|at| !words[*at].starts_with('-') && !takes_value(&words[at - 1])).collect();
    let is_near_a_command = |word: &str| {
        let is_type =
            resources::BUILT_IN.iter().any(|ty| ty.plural == word || ty.short_names.iter().any(|short| short == word));
        !is_type
            && cli.get_subcommands().any(|command| strsim::osa_distance(command.get_name(), word) <= 1 + word.len() / 6)
    };
    match positions[..] {
        [first, ..] if words[first] == "help" || cli.find_subcommand(&words[first]).is_some() => {
            arguments[1..=first].rotate_right(1)
        }
        // A word that is nearly a command is more likely a slip than a type.
        [only] if !words[only].contains('/') && is_near_a_command(&words[only]) => {}
        [_, ..] => arguments.insert(1, "history".into()),
        [] => {}
    }
    arguments
}

fn run(command: Command, program: &str) -> Result<()> {
    match command {
        Command::History(args) => args.run(program),
        Command::Version => Ok(io::stdout().write_all(Cli::command().render_version().as_bytes())?),
        Command::OidcToken { file, user } => {
            Ok(writeln!(io::stdout(), "{}", oidc::Home { file, user }.exec_credential()?)?)
        }
        Command::Changes(args) => args.run(program),
        Command::Log(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Helm(args) => args.run(),
        Command::Ui(args) => args.run(program),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "whodid", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        #[cfg(all(feature = "ebpf", target_os = "linux"))]
        Command::Agent(args) => args.run(),
        Command::Proxy(args) => args.run(),
        Command::Webhook(args) => args.run(),
        Command::Import(args) => args.run(),
        Command::ClickhouseSchema(args) => args.run(),
        #[cfg(feature = "ebpf")]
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
