//! Opens lists and envelopes until it comes to an event, and hands that to its mapper.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    collect::Collector,
    entry::{self, Entry, Field, Text},
    envelope::Envelope,
    event::{self, Users},
    gke, native,
    report::{self, Report, Skip, Skipped},
    times::{self, Clock, DateOrder},
};
use crate::{
    pipeline::imported::{CUT_EVENT, CUT_TIME, Timing},
    record::{Record, Request, Time},
};

/// The most lists and envelopes around an event.
pub const MOST_DEPTH: usize = 8;
/// The most cut events that wait at a file's beginning for a neighbour's time.
const MOST_UNTIMED: usize = 100;

pub struct Unwrapper<'o> {
    pub report: Report,
    pub collector: Collector<'o>,
    users: Users,
    file: File,
    /// It is called now and then.
    progress: &'o mut dyn FnMut(&Report),
    steps: u64,
}

/// What holds for the file that is being read.
struct File {
    name: String,
    line: u64,
    clock: Clock,
    /// The time of its latest event.
    last_time: Option<Time>,
    /// Cut events that came before any time did.
    untimed: Vec<Request>,
    /// One of whodid's own records in it could not be read.
    has_lost_records: bool,
}

/// A cell of a row of Logs Insights.
#[derive(Deserialize)]
struct Cell<'a> {
    #[serde(borrow)]
    field: Text<'a>,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl File {
    fn new(name: &str, order: Option<DateOrder>) -> Self {
        Self {
            name: name.into(),
            line: 1,
            clock: Clock::new(order),
            last_time: None,
            untimed: vec![],
            has_lost_records: false,
        }
    }

    fn time(&mut self, text: Option<&str>) -> Result<Option<Time>> {
        let time = text.map(|text| self.clock.read(text)).transpose().with_context(|| format!("line {}", self.line))?;
        Ok(time.flatten())
    }
}

impl<'o> Unwrapper<'o> {
    pub fn new(collector: Collector<'o>, progress: &'o mut dyn FnMut(&Report)) -> Self {
        Self {
            report: Report::default(),
            collector,
            users: Users::default(),
            file: File::new("", None),
            progress,
            steps: 0,
        }
    }

    pub fn begin_file(&mut self, name: &str, order: Option<DateOrder>) {
        self.report.files += 1;
        self.file = File::new(name, order);
    }

    pub fn end_file(&mut self) {
        for request in std::mem::take(&mut self.file.untimed) {
            self.skip(Skip::NoTime, &format!("the event {}", request.audit_id));
        }
        if self.collector.end_file(self.file.has_lost_records) {
            self.report.first_partial_save.get_or_insert_with(|| self.file.name.clone());
        }
    }

    /// The next entry begins on this line.
    pub fn move_to(&mut self, line: u64) -> Result<()> {
        self.file.line = line;
        self.step()
    }

    fn step(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps.is_multiple_of(256) {
            (self.progress)(&self.report);
        }
        self.collector.hand_over_if_full()
    }

    pub fn skip(&mut self, why: Skip, text: &str) {
        self.file.has_lost_records |= why == Skip::BadRecord;
        let File { name, line, .. } = &self.file;
        let first = || Skipped { count: 0, place: format!("{name}:{line}"), beginning: report::beginning(text) };
        self.report.skipped.entry(why).or_insert_with(first).count += 1;
    }

    /// Notes something of this file that makes the import fail, although it goes on.
    pub fn refuse(&mut self, what: &str) {
        self.report.fail(format!("{}: {what}", self.file.name));
    }

    /// Counts the line and says so, if it is plainly a read that is not wanted.
    pub fn leaves_out(&mut self, line: &str) -> Result<bool> {
        let Some(time) = (!self.collector.wants_reads()).then(|| native::allowed_read(line)).flatten() else {
            return Ok(false);
        };
        self.collector.move_to(None, None)?;
        self.note_event(time);
        self.report.left_out += 1;
        Ok(true)
    }

    /// A line, or the text in an envelope. It may have words before its JSON, and that may break off.
    pub fn line(&mut self, text: &str, outer: &Envelope) -> Result<()> {
        let mut rest = text;
        while let Some(start) = rest.find('{').filter(|_| outer.depth < MOST_DEPTH) {
            let Some(envelope) = outer.with_prefix(&rest[..start]) else { break };
            let json = &rest[start..];
            let Ok((entry, length)) = Entry::first_in(json) else {
                return self.entry(&Entry::salvage(json), json, &envelope);
            };
            self.entry(&entry, &json[..length], &envelope)?;
            // Words may follow it, as in the AWS CLI's text output.
            rest = if json[length..].contains('{') { &json[length..] } else { "" };
            self.step()?;
        }
        if !rest.trim_ascii().is_empty() {
            self.skip(Skip::Other, rest);
        }
        Ok(())
    }

    /// Any JSON value.
    pub fn value(&mut self, value: &RawValue, outer: &Envelope) -> Result<()> {
        let json = value.get();
        if !json.starts_with('[') || outer.depth >= MOST_DEPTH {
            return self.line(entry::text(value).as_deref().unwrap_or(json), outer);
        }
        let inner = Envelope { depth: outer.depth + 1, ..outer.clone() };
        match serde_json::from_str::<Vec<Cell>>(json) {
            Ok(cells) if !cells.is_empty() => {
                let row: BTreeMap<_, _> = cells.into_iter().map(|cell| (cell.field.0, cell.value)).collect();
                self.line(&serde_json::to_string(&row)?, &inner)
            }
            _ => serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().try_for_each(|item| {
                self.value(item, &inner)?;
                self.step()
            }),
        }
    }

    /// `json` is the text of `entry`.
    pub fn entry(&mut self, entry: &Entry, json: &str, outer: &Envelope) -> Result<()> {
        let is_saved = entry.has(Field::Schema)
            && entry
                .text(Field::Kind)
                .is_some_and(|kind| matches!(&*kind, "request" | "internal" | "gap" | "coverage"));
        if is_saved && !outer.is_of_other_log {
            self.saved(json);
            return Ok(());
        }
        let envelope = outer.around(entry);
        let inner = entry.raw(Field::List).or(entry.raw(Field::Message));
        match inner {
            _ if event::is_event(entry) && !envelope.is_of_other_log => self.event(entry, json, &envelope),
            _ if entry.has(Field::GkePayload) => self.gke(entry, json),
            Some(inner) if !matches!(inner.get(), "\"\"" | "null") => self.value(inner, &envelope),
            _ => {
                self.skip(Skip::Other, json);
                Ok(())
            }
        }
    }

    fn saved(&mut self, json: &str) {
        match serde_json::from_str::<Record>(json) {
            Ok(record) if record.time() != Time::default() && record.id().is_none_or(|id| !id.is_nil()) => {
                match record {
                    Record::Coverage(_) => self.report.coverage_records += 1,
                    _ => self.report.saved_records += 1,
                }
                self.collector.add_saved(record);
            }
            _ => self.skip(Skip::BadRecord, json),
        }
    }

    fn event(&mut self, entry: &Entry, json: &str, envelope: &Envelope) -> Result<()> {
        self.collector.move_to(envelope.cluster.as_deref(), envelope.node.as_deref())?;
        let received = entry.json(Field::Received);
        let mut own = self.file.time(received.as_deref())?;
        let rough = own.take_if(|_| received.as_deref().is_some_and(times::is_rounded));
        if received.is_none() && entry.has(Field::Kind) {
            // Events from before Kubernetes 1.8 have only this.
            own = self.file.time(entry.json(Field::Time).as_deref())?;
        }
        let time = match own.or(rough) {
            Some(time) => Some(time),
            None => self.file.time(envelope.time.as_deref())?.or(self.file.last_time.filter(|_| entry.is_cut)),
        };
        let timing = if own.is_some() { Timing::Exact } else { Timing::Near };
        let Some(time) = time else {
            let can_wait = entry.is_cut && self.file.untimed.len() < MOST_UNTIMED;
            let mut request = Request { origin: self.collector.origin(), ..event::outline(entry) };
            match event::fill_in(&mut request, entry, &mut self.users) {
                Some(()) if can_wait => self.file.untimed.push(request),
                Some(()) => self.skip(Skip::NoTime, json),
                None => self.skip(Skip::NoUser, json),
            }
            return Ok(());
        };
        self.note_event(time);
        let mut request = event::outline(entry);
        request.time = time;
        request.origin = self.collector.origin();
        if !self.wants(&mut request) {
            return Ok(());
        }
        if event::fill_in(&mut request, entry, &mut self.users).is_none() {
            self.report.events -= 1;
            self.skip(Skip::NoUser, json);
            return Ok(());
        }
        if own.is_some() && request.status.is_some() {
            let answered = self.file.time(entry.json(Field::StageTime).as_deref())?;
            request.duration_micros = answered.and_then(|answered| answered.since(time).as_micros().try_into().ok());
        }
        if own.is_none() {
            request.mark_truncated(CUT_TIME);
        }
        self.add(request, timing);
        Ok(())
    }

    fn gke(&mut self, entry: &Entry, json: &str) -> Result<()> {
        let time = self.file.time(entry.json(Field::Time).as_deref())?;
        match (gke::map(entry, time.unwrap_or_default()), time) {
            (Some(gke::Mapped { mut request, cluster, timing }), Some(time)) => {
                self.collector.move_to(cluster.as_deref(), None)?;
                self.note_event(time);
                request.origin = self.collector.origin();
                if self.wants(&mut request) {
                    self.add(request, timing);
                }
            }
            (Some(_), None) => self.skip(Skip::NoTime, json),
            (None, _) => self.skip(Skip::Other, json),
        }
        Ok(())
    }

    /// The log covers this time, whether or not the event is kept.
    fn note_event(&mut self, time: Time) {
        self.report.events += 1;
        self.collector.cover(time);
        self.file.last_time = Some(time);
        while let Some(mut untimed) = self.file.untimed.pop() {
            self.report.events += 1;
            untimed.time = time;
            untimed.mark_truncated(CUT_TIME);
            if self.wants(&mut untimed) {
                self.add(untimed, Timing::Near);
            }
        }
    }

    fn wants(&mut self, request: &mut Request) -> bool {
        let is_wanted = self.collector.wants(request);
        self.report.left_out += u64::from(!is_wanted);
        is_wanted
    }

    fn add(&mut self, request: Request, timing: Timing) {
        self.report.cut += u64::from(request.is_truncated(CUT_EVENT));
        self.report.rough += u64::from(request.is_truncated(CUT_TIME) && !request.is_truncated(CUT_EVENT));
        self.collector.add_event(request, timing);
    }
}
