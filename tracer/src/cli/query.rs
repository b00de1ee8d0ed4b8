//! The commands that give one answer.

use std::{collections::VecDeque, io::Write};

use anyhow::Result;

use super::{
    given::Given,
    log::StreamFormat,
    output::{AnswerFormat, Printed, ShownFormat, Tail},
    question::{Need, QuestionArgs},
    report::Report,
    values::one_of,
};
use crate::{
    archive::{By, Filter},
    query::{
        changes, helm,
        history::{self, Subject},
        question::{Asked, BadQuestion, Target},
        top,
    },
    render::json::{self, HistoryWriter},
};

#[derive(clap::Args)]
struct Shown {
    /// Show status writes and routine conflicts too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    tail: Tail,
    /// After the answer, print new requests as they come, as `log -f` does
    #[arg(short, long, short_alias = 'f', alias = "follow", conflicts_with_all = ["until", "audit_log"])]
    watch: bool,
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: ShownFormat,
}

/// Who created, changed and deleted an object, what they changed, and why
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid secret/app-secret
  whodid deploy/web svc/web -n shop --since yesterday
  whodid deploy -n shop --field spec.replicas
  whodid 'secret/token-*' --action deleted
  whodid history Certificate.cert-manager.io/tls -A -o json")]
pub struct History {
    /// The objects, as TYPE/NAME or TYPE NAME, or TYPE for all; a name takes *
    #[arg(value_name = "TYPE/NAME", required = true)]
    objects: Vec<String>,
    #[command(flatten)]
    shown: Shown,
    #[command(flatten)]
    question: QuestionArgs,
}

/// What changed: one line for each command or request, with what followed from it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid changes -n shop --since 10m
  whodid changes --humans --since today
  whodid changes -n shop --since 09:30 --until 10:30 -o html > incident.html
  whodid changes deploy --field 'containers[*].image'")]
pub struct Changes {
    /// Only what changed these objects, or led to that
    #[arg(value_name = "TYPE/NAME")]
    objects: Vec<String>,
    #[command(flatten)]
    shown: Shown,
    #[command(flatten)]
    question: QuestionArgs,
}

/// Matching requests, grouped and counted
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid top --resource secrets --by user,name-prefix
  whodid top --status 401 --by source-ip,user-agent,refusal
  whodid top --verb list --by user,pod --since 10m")]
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

/// Who made each revision of a Helm release, and how it went
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid helm shop
  whodid helm ingress -n kube-system -o json")]
pub struct Helm {
    release: String,
    #[command(flatten)]
    tail: Tail,
    #[command(flatten)]
    printed: Printed,
    #[command(flatten)]
    question: QuestionArgs,
}

impl Shown {
    fn report(&self, program: &str, given: &Given) -> Report {
        Report::new(program, given, self.all, self.tail.count())
    }

    /// `None` for a report.
    fn printed(&self) -> Result<Option<Printed>, BadQuestion> {
        match self.output {
            ShownFormat::Printed(output) => Ok(Some(Printed { output })),
            ShownFormat::Html if self.watch => Err(BadQuestion(
                "a report is one file, and cannot follow; leave out --watch, or try `whodid ui`".into(),
            )),
            ShownFormat::Html => Ok(None),
        }
    }
}

impl Printed {
    fn stream_format(&self) -> StreamFormat {
        match self.output {
            AnswerFormat::Text => StreamFormat::Text,
            AnswerFormat::Wide => StreamFormat::Wide,
            AnswerFormat::Json => StreamFormat::Json,
            AnswerFormat::Yaml => StreamFormat::Yaml,
        }
    }
}

/// One of the objects that `history` is asked about.
struct Inquiry {
    subject: Subject,
    filter: Filter,
    hints: Vec<crate::query::hints::Hint>,
}

impl Inquiry {
    /// All objects are resolved before any is answered, so that a wrong one leaves no output.
    fn all(asked: &mut Asked, targets: &[Target]) -> Result<Vec<Self>> {
        let common = asked.filter.clone();
        let inquiry = |target: &Target| {
            let subject = asked.about_object(&target.ty, &target.name)?;
            Ok(Self {
                subject,
                filter: std::mem::replace(&mut asked.filter, common.clone()),
                hints: std::mem::take(&mut asked.hints),
            })
        };
        targets.iter().map(inquiry).collect()
    }

    fn answer(&self, asked: &mut Asked) -> Result<history::History> {
        let mut answer = history::history(asked, &self.subject, &self.filter, |_| Ok(()))?;
        answer.hints.extend(self.hints.iter().cloned());
        Ok(answer)
    }

    fn write_json(&self, asked: &mut Asked, out: &mut dyn Write, tail: Option<usize>) -> Result<()> {
        let mut json = HistoryWriter::new(out);
        let mut latest = VecDeque::new();
        let mut answer = history::history(asked, &self.subject, &self.filter, |event| {
            let Some(tail) = tail.filter(|count| *count < usize::MAX) else { return Ok(json.record(event)?) };
            latest.push_back(event.clone());
            latest.drain(..latest.len().saturating_sub(tail));
            Ok(())
        })?;
        latest.iter().try_for_each(|event| json.record(event))?;
        answer.hints.extend(self.hints.iter().cloned());
        Ok(json.finish(&answer)?)
    }
}

impl History {
    pub fn run(self, program: &str) -> Result<()> {
        let (printed, report) = (self.shown.printed()?, self.shown.report(program, &self.question.given));
        let targets = self.question.targets(&self.objects)?;
        let mut asked = self.question.open(Need::of(&targets))?;
        let inquiries = Inquiry::all(&mut asked, &targets)?;
        let Shown { all, tail, watch, .. } = &self.shown;
        let Some(printed) = printed else {
            let answers = inquiries.iter().map(|inquiry| Ok((&inquiry.filter, inquiry.answer(&mut asked)?)));
            return report.histories(answers.collect::<Result<_>>()?);
        };
        if printed.is_text() {
            let mut screen = printed.screen(*all, tail.count());
            for (index, inquiry) in inquiries.iter().enumerate() {
                let answer = inquiry.answer(&mut asked)?;
                if inquiries.len() > 1 {
                    screen.title(&answer.object, index == 0)?;
                }
                screen.history(&answer)?;
            }
        } else if let [only] = &inquiries[..] {
            printed.data(|out| only.write_json(&mut asked, out, tail.count()))?;
        } else {
            printed.data(|out| {
                for (index, inquiry) in inquiries.iter().enumerate() {
                    out.write_all(if index == 0 { br#"{"histories":["# } else { b"," })?;
                    inquiry.write_json(&mut asked, out, tail.count())?;
                }
                Ok(writeln!(out, "]}}")?)
            })?;
        }
        if !watch {
            return Ok(());
        }
        let types = inquiries.iter().flat_map(|inquiry| inquiry.filter.types.clone()).collect();
        let any = Filter { types, namespaces: vec![], ..asked.filter };
        printed.stream_format().follow(asked.archives, &any, false, |record| {
            let is_folded = !all && !any.asks_for_routine() && printed.is_text() && changes::is_only_routine(record);
            !is_folded && inquiries.iter().any(|inquiry| inquiry.filter.matches(record))
        })
    }
}

impl Changes {
    pub fn run(self, program: &str) -> Result<()> {
        let (printed, report) = (self.shown.printed()?, self.shown.report(program, &self.question.given));
        let targets = self.question.targets(&self.objects)?;
        let mut asked = self.question.open(Need::of(&targets))?;
        let each = asked.about_objects(&targets)?;
        let mut asked = asked.about_changes()?;
        let Shown { all, tail, watch, .. } = &self.shown;
        let mut answer = changes::changes(&mut asked.archives, &asked.filter, &each, *all)?;
        answer.hints.extend(asked.hints);
        let Some(printed) = printed else { return report.changes(&asked.filter, &answer, &self.objects) };
        match printed.is_text() {
            true => printed.screen(*all, tail.count()).changes(&answer)?,
            false => printed.data(|out| Ok(json::changes(out, &answer, tail.count())?))?,
        }
        if !watch {
            return Ok(());
        }
        printed.stream_format().follow(asked.archives, &asked.filter, false, |record| {
            crate::archive::allows(&each, |own| own.matches(record))
                && changes::is_news(record, *all || asked.filter.asks_for_routine())
        })
    }
}

impl Top {
    pub fn run(self) -> Result<()> {
        let mut asked = self
            .question
            .across_clusters(&[], self.by.contains(&By::Cluster))
            .open(Need::Requests)?
            .about_requests()?;
        let mut answer = top::top(&mut asked.archives, &asked.filter, &self.by)?;
        answer.hints.extend(asked.hints);
        match self.printed.is_text() {
            true => Ok(self.printed.screen(false, None).top(&answer, &self.by, self.limit.unwrap_or(25))?),
            false => self.printed.data(|out| Ok(json::top(out, &answer, self.limit.unwrap_or(usize::MAX))?)),
        }
    }
}

impl Helm {
    pub fn run(self) -> Result<()> {
        let mut asked = self.question.open(Need::Writes)?;
        let name = asked.about_release(&self.release)?;
        let mut answer = helm::helm(&mut asked.archives, &name, &asked.filter)?;
        answer.hints.extend(asked.hints);
        match self.printed.is_text() {
            true => Ok(self.printed.screen(false, self.tail.count()).helm(&answer)?),
            false => self.printed.data(|out| Ok(json::helm(out, &answer, self.tail.count())?)),
        }
    }
}
