//! `whodid log`, and the stream that follows any answer with `--watch`.

use std::{
    collections::VecDeque,
    io::{self, Write},
};

use anyhow::Result;
use clap::ValueEnum;

use super::{
    output::{Tail, buffered_stdout, check_reader, screen, write_yaml},
    question::{Need, QuestionArgs},
};
use crate::{
    archive::{Archives, Filter, allows},
    query::{
        coverage::{Claim, Coverage},
        hints, log,
        question::Asked,
    },
    record::Record,
    render::{self, Format, answers::NO_MATCH, json, line, words},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum StreamFormat {
    Text,
    /// Text with every change
    Wide,
    Json,
    Yaml,
    /// audit.k8s.io/v1 Events
    Audit,
}

/// Matching requests, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid log --status 401 --since 1h
  whodid log deploy/api --tail 10 -f
  whodid log --user fleet/agent -n shop -o json")]
pub struct Log {
    /// Only these objects
    #[arg(value_name = "TYPE/NAME")]
    objects: Vec<String>,
    /// Go on with new requests as they come
    #[arg(short, long, visible_short_alias = 'w', visible_alias = "watch", conflicts_with_all = ["until", "audit_log"])]
    follow: bool,
    #[command(flatten)]
    tail: Tail,
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: StreamFormat,
    /// Print the coverage records and gaps too, as `whodid import` needs them
    #[arg(long)]
    coverage: bool,
    /// It has no effect, since `log` folds nothing
    #[arg(long, hide = true)]
    all: bool,
    #[command(flatten)]
    question: QuestionArgs,
}

impl StreamFormat {
    /// With `names_cluster`, a line of text begins with the record's.
    fn write(self, out: &mut impl Write, record: &Record, names_cluster: bool) -> Result<()> {
        if names_cluster && matches!(self, Self::Text | Self::Wide) {
            write!(out, "[{}] ", words::escape(record.cluster().map_or("", |name| name)))?;
        }
        match self {
            Self::Text => Format::Text.write(out, record)?,
            Self::Json => Format::Json.write(out, record)?,
            Self::Audit => Format::Audit.write(out, record)?,
            Self::Wide => writeln!(out, "{}", words::escape(&line::wide(record)))?,
            Self::Yaml => {
                writeln!(out, "---")?;
                write_yaml(out, &serde_json::to_vec(record)?)?;
            }
        }
        Ok(())
    }

    /// Prints gaps, and the new records that match `filter` and are wanted, until the reader goes.
    pub fn follow(
        self,
        archives: Archives,
        filter: &Filter,
        with_coverage: bool,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<()> {
        let mut out = buffered_stdout();
        let mut notes = screen(io::stderr());
        let names_cluster = archives.is_fleet();
        log::follow(archives, filter, with_coverage, |news| {
            news.notices.iter().try_for_each(|notice| notes.say(Default::default(), &render::hints::notice(notice)))?;
            let mut wanted = news.records.iter().filter(|record| !record.is_activity() || is_wanted(record));
            wanted.try_for_each(|record| self.write(&mut out, record, names_cluster))?;
            Ok(out.flush().and_then(|()| check_reader())?)
        })
    }
}

impl Log {
    pub fn run(self) -> Result<()> {
        let targets = self.question.targets(&self.objects)?;
        let mut asked = self.question.across_clusters(&targets, false).open(Need::Requests)?;
        let each = asked.about_objects(&targets)?;
        let Asked { mut archives, filter, mut hints, .. } = asked.about_requests()?;
        let is_wanted = |record: &Record| allows(&each, |own| own.matches(record));
        let tail = self.tail.count().filter(|count| *count < usize::MAX);
        let mut out = buffered_stdout();
        let mut latest = VecDeque::new();
        let mut matches = 0;
        let names_cluster = archives.is_fleet();
        if tail != Some(0) {
            log::as_written(&mut archives, &filter, |record| {
                if !is_wanted(&record) {
                    return Ok(());
                }
                matches += 1;
                let Some(tail) = tail else { return self.output.write(&mut out, &record, names_cluster) };
                latest.push_back(record);
                latest.drain(..latest.len().saturating_sub(tail));
                Ok(())
            })?;
        }
        let printed = if tail.is_some() { latest.len() as u64 } else { matches };
        let is_empty = matches == 0 && tail != Some(0);
        let coverage_records =
            if self.coverage { log::coverage_records(&archives, &filter, printed, tail.is_some()) } else { vec![] };
        latest
            .iter()
            .chain(&coverage_records)
            .try_for_each(|record| self.output.write(&mut out, record, names_cluster))?;
        out.flush()?;
        drop(out);

        hints.extend(hints::for_requests(&mut archives, &filter, is_empty)?);
        let claim = if is_empty { Claim::NoRequests } else { Claim::Requests };
        let coverage = Coverage::with_fields(&mut archives, &filter, claim)?;
        let mut notes = screen(io::stderr());
        if matches!(self.output, StreamFormat::Text | StreamFormat::Wide) {
            if is_empty && !self.follow {
                notes.say(Default::default(), NO_MATCH)?;
            }
            notes.hints(&hints)?;
            notes.coverage(&coverage)?;
        } else {
            json::after_log(&mut notes.out, &hints, &coverage)?;
        }
        if self.follow { self.output.follow(archives, &filter, self.coverage, is_wanted) } else { Ok(()) }
    }
}
