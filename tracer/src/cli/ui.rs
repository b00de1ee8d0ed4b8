//! `whodid ui`.

use std::{net::SocketAddr, thread, time::Duration};

use anyhow::Result;
use clap::{Args as _, FromArgMatches};
use jiff::tz::TimeZone;

use super::{
    filters::FilterArgs,
    question::{Need, QuestionArgs},
    values,
};
use crate::{
    archive::{Archives, Location, Pattern},
    query::question::BadQuestion,
    render::{
        html::{Invocation, Key, View},
        words,
    },
    web::{Asker, Reading, Server},
};

/// A page that waits for an agent that hangs shows nothing meanwhile, so it waits less than a command does.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// See an incident in the browser: activity, a timeline, objects and callers
#[derive(clap::Args)]
#[command(after_help = "The filters choose what the page shows first.

Examples:
  whodid ui
  whodid ui -n shop --since 1h
  whodid ui --audit-log audit.log --no-open")]
pub struct Args {
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// A loopback address to serve on [default: 127.0.0.1, with a free port]
    #[arg(long, value_name = "ADDR", value_parser = values::loopback)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    question: QuestionArgs,
}

/// Reads the flags of one of the page's addresses.
fn read(flags: &[String]) -> Result<Reading, BadQuestion> {
    let command = FilterArgs::augment_args(clap::Command::new("whodid").no_binary_name(true));
    let filters = command.try_get_matches_from(flags).and_then(|matches| FilterArgs::from_arg_matches(&matches));
    let filters = filters.map_err(|error| {
        let text = error.render().to_string();
        BadQuestion(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().into())
    })?;
    let zone = filters.tz.clone().unwrap_or(TimeZone::UTC);
    Ok(Reading { question: filters.question(Location::default())?, zone })
}

/// Names what is asked, for the page's top line: the context, or else the clusters that the stores are of.
fn place(location: &Location, archives: &Archives) -> String {
    let context = location.kubeconfig.server.clone().or(location.first_context.clone());
    context.filter(|_| location.asks_agents()).unwrap_or_else(|| words::few(&archives.clusters))
}

impl Args {
    /// `program` is what the user typed to run it.
    pub fn run(self, program: &str) -> Result<()> {
        let mut start = self.question.given.address(View::Overview);
        if start.get(Key::Tz).is_some_and(|zone| zone.eq_ignore_ascii_case("local")) {
            start = start.without(&[Key::Tz]);
        }
        let mut flags = self.question.given.place_flags();

        // The folder of an audit log's store must last as long as the page is served.
        let (mut question, _folder) = self.question.prepare(Need::Writes)?;
        let location = &mut question.location;
        location.first_context = location.kubeconfig.context_name();
        location.kubeconfig.request_timeout.get_or_insert(REQUEST_TIMEOUT);
        if location.asks_agents() && location.kubeconfig.context.is_none() {
            flags.extend(location.first_context.as_ref().map(|name| format!("--context={name}")));
        }
        let mut location = location.clone();
        // What no page could mend is said here, as for any other question.
        let archives = question.open()?.about_requests()?.archives;
        let place = place(&location, &archives);
        if location.clickhouse.is_some() && location.clusters.is_empty() {
            // The page stays with this cluster, whichever others come to the database.
            location.clusters = archives.clusters.iter().map(|name| Pattern::Is(name.to_string())).collect();
            flags.extend(archives.clusters.iter().map(|name| format!("--cluster-name={name}")));
        }
        drop(archives);

        let invocation = Invocation { program: program.into(), flags };
        let asker = Asker { read, place, location, invocation };
        let server = Server::bind(self.listen.unwrap_or(([127, 0, 0, 1], 0).into()), asker, &start)?;
        tracing::info!("ready: {}", server.address);
        if !self.no_open {
            let ticket = server.ticket_address.clone();
            // A browser that runs in the terminal does not return until it is closed.
            thread::Builder::new().name("browser".into()).spawn(move || {
                if let Err(error) = webbrowser::open(&ticket) {
                    tracing::warn!("cannot open a browser ({error}); open the address above, or set BROWSER");
                }
            })?;
        }
        server.serve()
    }
}
