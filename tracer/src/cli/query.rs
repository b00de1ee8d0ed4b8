//! The commands that ask.

use std::io::{self, BufWriter, Write};

use anstream::AutoStream;
use anyhow::Result;
use clap::{ValueEnum, error::ErrorKind};
use serde::Serialize;

use super::question::{Asked, Question};
use crate::{
    query::{coverage::Coverage, helm, history, log, top},
    record::ObjectKey,
    render::{
        Format,
        answers::{NO_MATCH, Screen},
        summary,
    },
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(clap::Args)]
struct Printed {
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: Output,
}

/// Who created, changed and deleted one object
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid secret/app-secret
  whodid history deploy web -n shop --since 2d
  whodid history Certificate.cert-manager.io/tls -A -o json")]
pub struct History {
    /// The object, as TYPE/NAME or TYPE NAME
    #[arg(value_name = "TYPE/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,
    #[command(flatten)]
    printed: Printed,
    #[command(flatten)]
    question: Question,
}

/// Matching requests, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid log --status 401 --since 1h
  whodid log --resource pods/exec -f
  whodid log --user fleet/agent -n shop -o json")]
pub struct Log {
    /// Go on with new requests as they come
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    question: Question,
}

/// Matching requests, grouped and counted
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid top --resource secrets --by user,name-prefix
  whodid top --verb list --by user,user-agent --since 10m")]
pub struct Top {
    /// What to group by
    #[arg(long, value_name = "KEY", default_value = "user", value_delimiter = ',', ignore_case = true)]
    by: Vec<top::By>,
    /// The most rows [default: 25 as text, all as JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    printed: Printed,
    #[command(flatten)]
    question: Question,
}

/// Who made each revision of a Helm release
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid helm shop
  whodid helm ingress -n kube-system -o json")]
pub struct Helm {
    release: String,
    #[command(flatten)]
    printed: Printed,
    #[command(flatten)]
    question: Question,
}

fn screen<S: anstream::stream::RawStream + anstream::stream::AsLockedWrite>(stream: S) -> Screen<AutoStream<S>> {
    let columns = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|columns| *columns > 0);
    let width = columns().or_else(|| terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0));
    Screen { out: AutoStream::auto(stream), width }
}

fn print_json(answer: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, answer).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

pub fn usage_error(message: &str) -> anyhow::Error {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{}\n", crate::render::words::escape(message))).into()
}

impl History {
    pub fn run(self) -> Result<()> {
        let joined = self.object.join("/");
        let parts =
            joined.split_once('/').filter(|(ty, name)| !ty.is_empty() && !name.is_empty() && !name.contains('/'));
        let (ty, name) = parts.ok_or_else(|| {
            usage_error("name the object as TYPE/NAME, such as secret/app-secret, and its namespace with -n")
        })?;
        let mut asked = self.question.open()?;
        let resource = asked.resolve(ty)?;
        let mut object =
            ObjectKey { group: resource.group, resource: resource.plural, namespace: String::new(), name: name.into() };
        if resource.namespaced {
            object.namespace = match asked.one_namespace()? {
                Some(namespace) => namespace,
                None => match history::namespaces_with(&mut asked.archives, &object)?.as_slice() {
                    [] => "default".into(),
                    [only] => only.clone(),
                    several => anyhow::bail!(
                        "{joined} has a history in {}; choose one with -n",
                        crate::render::words::few(several)
                    ),
                },
            };
        }
        let answer = history::history(&mut asked.archives, object, &asked.filter)?;
        if self.printed.output == Output::Json {
            #[derive(Serialize)]
            struct Summarised<'a> {
                summary: Vec<String>,
                #[serde(flatten)]
                history: &'a history::History,
            }
            return print_json(&Summarised { summary: summary::sentences(&answer), history: &answer });
        }
        let mut elsewhere = if answer.events.is_empty() {
            history::namespaces_with(&mut asked.archives, &answer.object)?
        } else {
            vec![]
        };
        elsewhere.retain(|namespace| *namespace != answer.object.namespace);
        Ok(screen(io::stdout()).history(&answer, &elsewhere)?)
    }
}

impl Log {
    pub fn run(self) -> Result<()> {
        let Asked { mut archives, filter, .. } = self.question.open()?;
        let (mut out, mut is_empty) = (BufWriter::with_capacity(64 << 10, io::stdout().lock()), true);
        log::stored(&mut archives, &filter, |record| {
            is_empty = false;
            Ok(self.output.write(&mut out, record)?)
        })?;
        out.flush()?;
        let (mut notes, coverage) = (screen(io::stderr()), Coverage::of(&archives, &filter));
        if self.output == Format::Text {
            if is_empty && !self.follow {
                notes.say(Default::default(), NO_MATCH)?;
            }
            notes.coverage(&coverage)?;
        } else {
            writeln!(notes.out, "{}", serde_json::json!({"coverage": coverage}))?;
        }
        if !self.follow {
            return Ok(());
        }
        log::follow(archives, &filter, |records, news| {
            news.iter().try_for_each(|note| notes.say(Default::default(), note))?;
            records.iter().try_for_each(|record| self.output.write(&mut out, record))?;
            Ok(out.flush()?)
        })
    }
}

impl Top {
    pub fn run(self) -> Result<()> {
        let mut asked = self.question.open()?;
        let mut answer = top::top(&mut asked.archives, &asked.filter, &self.by)?;
        if self.printed.output == Output::Json {
            answer.rows.truncate(self.limit.unwrap_or(usize::MAX));
            return print_json(&answer);
        }
        Ok(screen(io::stdout()).top(&answer, &self.by, self.limit.unwrap_or(25))?)
    }
}

impl Helm {
    pub fn run(self) -> Result<()> {
        let mut asked = self.question.open()?;
        let namespace =
            asked.one_namespace()?.ok_or_else(|| usage_error("a release is in one namespace; name it with -n"))?;
        asked.filter.namespaces = vec![namespace];
        let answer = helm::helm(&mut asked.archives, &self.release, &asked.filter)?;
        if self.printed.output == Output::Json {
            print_json(&answer)
        } else {
            Ok(screen(io::stdout()).helm(&self.release, &answer)?)
        }
    }
}
