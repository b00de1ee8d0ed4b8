//! Answers as JSON. docs/queries.md describes the fields, and none of them may go or change its meaning.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::Arc,
};

use serde::Serialize;

use super::{changes as change_lines, coverage, hints, summary, timeline::Detail};
use crate::{
    archive::{LiveMetadata, Row},
    query::{
        causes::{Basis, Chain, End, Unseen, Workload},
        changes::{Changes, Entry, Folded},
        coverage::{Coverage, Server},
        event::Event,
        fight::Fight,
        helm::{Release, Revision},
        hints::Hint,
        history::{History, Period, Story, burst::Burst},
        minting::RelatedFight,
        top::Top,
    },
    record::{ObjectKey, Owner, Record, Time},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CoverageJson<'a> {
    complete: bool,
    nodes: BTreeSet<&'a str>,
    view: ViewJson<'a>,
    gaps: Vec<Record>,
    from: Time,
    to: Time,
    kept_since: Time,
    limits: Vec<String>,
    limit_codes: Vec<&'static str>,
    notes: Vec<String>,
    note_codes: Vec<&'static str>,
}

#[derive(Serialize)]
struct ViewJson<'a> {
    clusters: &'a BTreeSet<Arc<str>>,
    servers: &'a BTreeSet<Server>,
    counted: bool,
}

/// What every answer ends with.
#[derive(Serialize)]
struct Closing<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hints: Vec<String>,
    coverage: CoverageJson<'a>,
}

#[derive(Serialize)]
struct CauseJson<'a> {
    reason: Basis,
    object: &'a ObjectKey,
    record: &'a Event,
}

#[derive(Serialize)]
struct LinkJson<'a> {
    object: &'a ObjectKey,
    record: &'a Event,
    basis: Basis,
}

/// What led to the event that a headline names.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ChainJson<'a> {
    causes: Vec<LinkJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trail: Option<&'static str>,
    /// The owners at which the trail ends.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    trail_owners: &'a [Owner],
}

/// One of the objects that a wildcard matches.
#[derive(Serialize)]
struct StoryJson<'a> {
    object: &'a ObjectKey,
    summary: Vec<String>,
    #[serde(flatten)]
    chain: ChainJson<'a>,
}

impl<'a> ChainJson<'a> {
    fn of(story: Option<&'a Story>) -> Self {
        let Some(Chain { links, end, .. }) = story.and_then(|story| story.chain.as_ref()) else {
            return Self::default();
        };
        Self {
            causes: links
                .iter()
                .map(|link| LinkJson { object: &link.event.object, record: &link.event, basis: link.basis })
                .collect(),
            trail: Some(end.into()),
            trail_owners: match end {
                End::NotSeen(Unseen::OwnerDeletion { owners, .. }) => owners,
                End::NotSeen(Unseen::OwnerWasGone { owner, .. } | Unseen::OwnerChange(owner))
                | End::Schedule(Some(owner)) => std::slice::from_ref(owner),
                _ => &[],
            },
        }
    }
}

/// All of a history but its `records`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HistoryJson<'a> {
    summary: Vec<String>,
    object: &'a ObjectKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<&'a BTreeSet<Arc<ObjectKey>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<&'a Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fight: Option<&'a Fight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    burst: Option<&'a Burst>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<CauseJson<'a>>,
    #[serde(flatten)]
    chain: ChainJson<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stories: Vec<StoryJson<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    related_fights: &'a [RelatedFight],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    workloads: &'a [Workload],
    #[serde(skip_serializing_if = "Option::is_none")]
    from_object: Option<&'a LiveMetadata>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    possible_attempts: &'a [Record],
    #[serde(skip_serializing_if = "Option::is_none")]
    last_write: Option<&'a Event>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    nearby: &'a [Record],
    #[serde(flatten)]
    closing: Closing<'a>,
}

impl<'a> Closing<'a> {
    fn new(hints: &[Hint], coverage: &'a Coverage) -> Self {
        let view = &coverage.view;
        Self {
            hints: hints.iter().map(hints::hint).collect(),
            coverage: CoverageJson {
                complete: coverage.is_complete(),
                nodes: view.nodes(),
                view: ViewJson { clusters: &view.clusters, servers: &view.servers, counted: view.is_counted },
                gaps: coverage.gaps.iter().cloned().map(Record::Gap).collect(),
                from: coverage.from,
                to: coverage.to,
                kept_since: coverage.kept_since,
                limits: coverage.limits.iter().map(coverage::limit).collect(),
                limit_codes: coverage.limits.iter().map(Into::into).collect(),
                notes: coverage.notes.iter().map(coverage::note).collect(),
                note_codes: coverage.notes.iter().map(Into::into).collect(),
            },
        }
    }
}

fn write_line(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

/// The line that follows `log`'s records.
pub fn after_log(out: impl Write, hints: &[Hint], coverage: &Coverage) -> io::Result<()> {
    write_line(io::BufWriter::new(out), &Closing::new(hints, coverage))
}

pub fn top(out: impl Write, top: &Top, limit: usize) -> io::Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct TopJson<'a> {
        rows: &'a [Row],
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        related_fights: &'a [RelatedFight],
        #[serde(flatten)]
        closing: Closing<'a>,
    }
    write_line(
        out,
        &TopJson {
            rows: &top.rows[..limit.min(top.rows.len())],
            related_fights: &top.related_fights,
            closing: Closing::new(&top.hints, &top.coverage),
        },
    )
}

/// The last `count` of `items`, or all.
fn latest<T>(items: &[T], count: Option<usize>) -> &[T] {
    &items[items.len().saturating_sub(count.unwrap_or(usize::MAX))..]
}

pub fn changes(out: impl Write, changes: &Changes, tail: Option<usize>) -> io::Result<()> {
    #[derive(Serialize)]
    struct EntryJson<'a> {
        summary: String,
        record: &'a Event,
        /// All its records, with `record` among them.
        records: Vec<&'a Event>,
        objects: BTreeSet<&'a Arc<ObjectKey>>,
        followed: Vec<&'a Arc<ObjectKey>>,
        trail: &'static str,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct ChangesJson<'a> {
        changes: Vec<EntryJson<'a>>,
        folded: &'a Folded,
        earlier_writes: u64,
        #[serde(flatten)]
        closing: Closing<'a>,
    }
    fn entry(entry: &Entry) -> EntryJson<'_> {
        let mut ids = BTreeSet::new();
        EntryJson {
            summary: change_lines::summary(entry, true, Detail::default()),
            record: entry.lead(),
            records: entry.writes.iter().filter(|write| ids.insert(write.record.id())).collect(),
            objects: entry.objects(),
            followed: entry.followed.keys().collect(),
            trail: (&entry.end).into(),
        }
    }
    let whole = ChangesJson {
        changes: latest(&changes.entries, tail).iter().map(entry).collect(),
        folded: &changes.folded,
        earlier_writes: changes.earlier_writes,
        closing: Closing::new(&changes.hints, &changes.coverage),
    };
    write_line(out, &whole)
}

pub fn helm(out: impl Write, release: &Release, tail: Option<usize>) -> io::Result<()> {
    #[derive(Serialize)]
    struct ReleaseJson<'a> {
        revisions: &'a [Revision],
        #[serde(skip_serializing_if = "Option::is_none")]
        uninstalled: Option<&'a Record>,
        uninstalls: Vec<&'a Record>,
        #[serde(flatten)]
        closing: Closing<'a>,
    }
    let uninstalls: Vec<_> = release.uninstalls.iter().map(|uninstall| &uninstall.record).collect();
    let uninstalled = uninstalls.last().copied().filter(|_| release.is_uninstalled);
    let closing = Closing::new(&release.hints, &release.coverage);
    write_line(out, &ReleaseJson { revisions: latest(&release.revisions, tail), uninstalled, uninstalls, closing })
}

/// Writes a history's records as they come, so that a long one needs no memory.
pub struct HistoryWriter<W> {
    out: W,
    has_begun: bool,
}

impl<W: Write> HistoryWriter<W> {
    const START: &[u8] = br#"{"records":["#;

    /// Writes nothing yet, so that a question that fails at once leaves no output.
    pub fn new(out: W) -> Self {
        Self { out, has_begun: false }
    }

    pub fn record(&mut self, event: &Event) -> io::Result<()> {
        self.out.write_all(if std::mem::replace(&mut self.has_begun, true) { b"," } else { Self::START })?;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    pub fn finish(mut self, history: &History) -> io::Result<()> {
        let inferences = &history.inferences;
        let only = history.stories.first().filter(|_| history.matched.is_none());
        let taken_by = only.and_then(|story| story.deletion_chain.as_ref()?.taken_by());
        let cause =
            taken_by.map(|link| CauseJson { reason: link.basis, object: &link.event.object, record: &link.event });
        let stories = history.stories.iter().filter(|_| only.is_none()).map(|story| StoryJson {
            object: &story.object,
            summary: summary::told(story, &history.coverage),
            chain: ChainJson::of(Some(story)),
        });
        let rest = serde_json::to_string(&HistoryJson {
            summary: summary::sentences(history),
            object: &history.object,
            objects: history.matched.as_ref().map(|matched| &matched.objects),
            period: inferences.period.as_ref(),
            fight: inferences.fight.as_ref(),
            burst: inferences.burst.as_ref(),
            cause,
            chain: ChainJson::of(only),
            stories: stories.collect(),
            related_fights: &inferences.related_fights,
            workloads: &history.workloads,
            from_object: history.live.as_ref(),
            possible_attempts: &history.possible_attempts,
            last_write: history.last_write.as_ref().map(|last| &last.event),
            nearby: &history.nearby,
            closing: Closing::new(&history.hints, &history.coverage),
        })?;
        self.out.write_all(if self.has_begun { b"" } else { Self::START })?;
        // The other fields join the object that `records` has opened.
        writeln!(self.out, "],{}", rest.trim_start_matches('{'))?;
        self.out.flush()
    }
}
