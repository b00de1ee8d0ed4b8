//! The commands that ask.

use std::io::{self, BufWriter, Write};

use anstream::AutoStream;
use anyhow::Result;
use clap::ValueEnum;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{question::QuestionArgs, values::one_of};
use crate::{
    archive::By,
    query::{
        coverage::{Claim, Coverage},
        helm, hints, history, log,
        question::{Asked, BadQuestion, Question},
        top,
    },
    render::{
        self, Format,
        answers::{NO_MATCH, Screen},
        json,
    },
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum AnswerFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
struct Printed {
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: AnswerFormat,
}

/// Who created, changed and deleted one object
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid secret/app-secret
  whodid 'secret/token-*' --action deleted
  whodid history deploy web -n shop --since 2d
  whodid history Certificate.cert-manager.io/tls -A -o json")]
pub struct History {
    /// The object, as TYPE/NAME or TYPE NAME; the name takes *
    #[arg(value_name = "TYPE/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,
    #[command(flatten)]
    printed: Printed,
    #[command(flatten)]
    question: QuestionArgs,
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
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true, value_parser = one_of::<Format>())]
    output: Format,
    /// Print the coverage records too
    #[arg(long)]
    coverage: bool,
    #[command(flatten)]
    question: QuestionArgs,
}

/// Matching requests, grouped and counted
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid top --resource secrets --by user,name-prefix
  whodid top --verb list --by user,user-agent --since 10m")]
pub struct Top {
    /// What to group by
    #[arg(long, value_name = "KEY", default_value = "user", value_delimiter = ',', ignore_case = true, value_parser = one_of::<By>())]
    by: Vec<By>,
    /// The most rows [default: 25 as text, all as JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    printed: Printed,
    #[command(flatten)]
    question: QuestionArgs,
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
    question: QuestionArgs,
}

fn screen<S: anstream::stream::RawStream + anstream::stream::AsLockedWrite>(stream: S) -> Screen<AutoStream<S>> {
    let columns = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|columns| *columns > 0);
    let width = columns().or_else(|| terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0));
    Screen { out: AutoStream::auto(stream), width }
}

fn buffered_stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Fails as a write would if the reader of a pipe has gone, which a quiet stream would never find out.
fn check_reader() -> io::Result<()> {
    let stdout = io::stdout();
    let mut waits = [PollFd::new(&stdout, PollFlags::empty())];
    let is_gone = poll(&mut waits, Some(&Timespec::default())).is_ok()
        && waits[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
    if is_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}

impl History {
    pub fn run(self) -> Result<()> {
        let joined = self.object.join("/");
        let parts =
            joined.split_once('/').filter(|(ty, name)| !ty.is_empty() && !name.is_empty() && !name.contains('/'));
        let (ty, name) = parts.ok_or_else(|| {
            BadQuestion("name the object as TYPE/NAME, such as secret/app-secret, and its namespace with -n".into())
        })?;
        let mut asked = Question::from(self.question).open()?;
        let subject = asked.about_object(ty, name)?;
        let mut json = (self.printed.output == AnswerFormat::Json).then(|| json::HistoryWriter::new(buffered_stdout()));
        let mut answer = history::history(&mut asked.archives, &subject, &asked.filter, |event| {
            Ok(json.as_mut().map_or(Ok(()), |json| json.record(event))?)
        })?;
        answer.hints.extend(asked.hints);
        Ok(json.map_or_else(|| screen(io::stdout()).history(&answer), |json| json.finish(&answer))?)
    }
}

impl Log {
    pub fn run(self) -> Result<()> {
        let Asked { mut archives, filter, mut hints, .. } = Question::from(self.question).open()?.about_requests()?;
        let mut out = buffered_stdout();
        let mut is_empty = true;
        log::stored(&mut archives, &filter, |record| {
            is_empty = false;
            Ok(self.output.write(&mut out, &record)?)
        })?;
        if self.coverage {
            log::coverage_records(&archives, &filter)
                .iter()
                .try_for_each(|record| self.output.write(&mut out, record))?;
        }
        out.flush()?;
        hints.extend(hints::for_requests(&mut archives, &filter, is_empty)?);
        let coverage = Coverage::of(&archives, &filter, if is_empty { Claim::NoRequests } else { Claim::Requests });
        let mut notes = screen(io::stderr());
        if self.output == Format::Text {
            if is_empty && !self.follow {
                notes.say(Default::default(), NO_MATCH)?;
            }
            notes.hints(&hints)?;
            notes.coverage(&coverage)?;
        } else {
            json::after_log(&mut notes.out, &hints, &coverage)?;
        }
        if !self.follow {
            return Ok(());
        }
        log::follow(archives, &filter, self.coverage, |news| {
            news.notices.iter().try_for_each(|notice| notes.say(Default::default(), &render::hints::notice(notice)))?;
            news.records.iter().try_for_each(|record| self.output.write(&mut out, record))?;
            Ok(out.flush().and_then(|()| check_reader())?)
        })
    }
}

impl Top {
    pub fn run(self) -> Result<()> {
        let mut asked = Question::from(self.question).open()?.about_requests()?;
        let mut answer = top::top(&mut asked.archives, &asked.filter, &self.by)?;
        answer.hints.extend(asked.hints);
        Ok(match self.printed.output {
            AnswerFormat::Json => json::top(buffered_stdout(), &answer, self.limit.unwrap_or(usize::MAX)),
            AnswerFormat::Text => screen(io::stdout()).top(&answer, &self.by, self.limit.unwrap_or(25)),
        }?)
    }
}

impl Helm {
    pub fn run(self) -> Result<()> {
        let mut asked = Question::from(self.question).open()?;
        let name = asked.about_release(&self.release)?;
        let mut answer = helm::helm(&mut asked.archives, &name, &asked.filter)?;
        answer.hints.extend(asked.hints);
        Ok(match self.printed.output {
            AnswerFormat::Json => json::helm(buffered_stdout(), &answer),
            AnswerFormat::Text => screen(io::stdout()).helm(&answer),
        }?)
    }
}
