//! Gathers records into portions, with the recording policy, redaction and coverage applied.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, bail};
use uuid::Uuid;

use super::spans::{Spans, node_of};
use crate::{
    k8s::uri::Redaction,
    pipeline::{
        self,
        imported::{self, Imported, Portion, Timing},
        policy::Policy,
    },
    record::{End, Origin, Record, Request, Source, Stretch, TEXT_BYTES, Time},
};

/// A portion is handed over at this weight of records, or after this many events.
const PORTION_WEIGHT: usize = 12 << 20;
const PORTION_EVENTS: usize = 100_000;

/// Nothing more can be imported, whichever file comes next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

pub struct Collector<'o> {
    policy: Policy,
    /// The name that the user gave the cluster, and the one that the logs have for it.
    given_cluster: Option<Arc<str>>,
    renamed_cluster: Option<Arc<str>>,
    /// The last event's, which the next one most likely shares.
    origin: Origin,
    portion: Portion,
    weight: usize,
    events: usize,
    spans: Spans,
    /// The times of saved records, and the coverage records that came with them.
    saved_spans: Spans,
    saved_coverage: Vec<Stretch>,
    /// Those of the file that is being read, and how many other saved records it has had.
    file_coverage: HashMap<Uuid, Stretch>,
    file_records: u64,
    hand_over: &'o mut dyn FnMut(Portion) -> Result<()>,
}

/// A name from a log, within a record's limits. A question could not ask for one with `*` or `,`.
fn usable(name: &str) -> Arc<str> {
    name[..name.floor_char_boundary(TEXT_BYTES)]
        .replace(|sign: char| sign.is_control() || "*,".contains(sign), "_")
        .into()
}

impl<'o> Collector<'o> {
    pub fn new(policy: Policy, cluster: Option<Arc<str>>, hand_over: &'o mut dyn FnMut(Portion) -> Result<()>) -> Self {
        Self {
            policy,
            given_cluster: cluster,
            renamed_cluster: None,
            origin: Origin { source: Source::Audit, ..Origin::default() },
            portion: Portion::default(),
            weight: 0,
            events: 0,
            spans: Spans::default(),
            saved_spans: Spans::default(),
            saved_coverage: vec![],
            file_coverage: HashMap::new(),
            file_records: 0,
            hand_over,
        }
    }

    /// The next event has these names in its envelope.
    pub fn move_to(&mut self, cluster: Option<&str>, node: Option<&str>) -> Result<()> {
        if let Some(given) = &self.given_cluster {
            if let Some(name) = cluster
                && let first = self.renamed_cluster.get_or_insert_with(|| name.into())
                && **first != *name
            {
                bail!(Fatal(format!("the logs are of several clusters, {first} and {name}; leave out --cluster-name")));
            }
            self.origin.cluster = Some(given.clone());
        } else if self.origin.cluster.as_deref() != cluster {
            self.origin.cluster = cluster.map(usable);
        }
        let node = node.unwrap_or(node_of(Source::Audit));
        if *self.origin.node != *node {
            self.origin.node = usable(node);
        }
        Ok(())
    }

    pub fn origin(&self) -> Origin {
        self.origin.clone()
    }

    /// The log has an event at this time.
    pub fn cover(&mut self, time: Time) {
        self.events += 1;
        self.spans.note(Source::Audit, self.origin.cluster.as_ref(), time);
    }

    pub fn wants_reads(&self) -> bool {
        self.policy.wants_reads()
    }

    /// An early stage is judged as a success, or it would stay behind where its answer is left out.
    pub fn wants(&self, request: &mut Request) -> bool {
        let status = request.status;
        request.status = status.or(Some(200));
        let is_wanted = self.policy.keeps_request(request);
        request.status = status;
        is_wanted
    }

    pub fn add_event(&mut self, mut request: Request, timing: Timing) {
        pipeline::sanitize(&mut request, Redaction::On);
        imported::identify(&mut request);
        self.push(Record::Request(request), timing);
    }

    /// One of whodid's own. No policy applies, since its coverage records speak of all that was recorded.
    pub fn add_saved(&mut self, mut record: Record) {
        match &mut record {
            Record::Request(request) => {
                pipeline::sanitize(request, Redaction::On);
                self.saved_spans.note(request.origin.source, request.origin.cluster.as_ref(), request.time);
            }
            Record::Internal(internal) => {
                pipeline::sanitize_internal(internal);
                self.saved_spans.note(internal.origin.source, internal.origin.cluster.as_ref(), internal.time);
            }
            Record::Gap(gap) => gap.ongoing = false,
            Record::Coverage(stretch) => {
                stretch.end.get_or_insert(End::Stopped);
                // A capture prints a stretch again as it grows. Two saves of it may also be of different periods.
                let is_known = |known: &Stretch| known.from == stretch.from && known.policy == stretch.policy;
                let key = self.file_coverage.get(&stretch.id).is_none_or(is_known).then_some(stretch.id);
                let kept =
                    self.file_coverage.entry(key.unwrap_or_else(Uuid::new_v4)).or_insert_with(|| stretch.clone());
                if stretch.to >= kept.to {
                    kept.clone_from(stretch);
                }
                return;
            }
        }
        self.file_records += 1;
        self.push(record, Timing::Exact);
    }

    /// Takes the word of the file's coverage records, unless it lacks records. Says whether it does.
    pub fn end_file(&mut self, has_lost_records: bool) -> bool {
        let read = std::mem::take(&mut self.file_records);
        let mut stretches: Vec<_> = self.file_coverage.drain().map(|(_, stretch)| stretch).collect();
        let is_short =
            stretches.iter().any(|stretch| has_lost_records || stretch.printed_with.is_some_and(|count| count > read));
        for stretch in stretches.iter_mut().filter(|_| is_short) {
            stretch.policy = Policy::of(stretch).unwrap_or_default().after_unknown().to_json();
        }
        self.portion.coverage.extend(stretches.iter().cloned());
        self.saved_coverage.extend(stretches);
        is_short
    }

    fn push(&mut self, record: Record, timing: Timing) {
        self.weight += record.weight();
        self.portion.records.push(Imported { record: Arc::new(record), timing });
    }

    pub fn hand_over_if_full(&mut self) -> Result<()> {
        if self.weight >= PORTION_WEIGHT || self.events >= PORTION_EVENTS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.weight = 0;
        self.events = 0;
        self.portion.coverage.extend(self.spans.take(&self.policy));
        (self.hand_over)(std::mem::take(&mut self.portion)).map_err(|error| Fatal(format!("{error:#}")).into())
    }

    /// Saved records that came with no coverage record prove no more than an audit log does.
    pub fn finish(mut self) -> Result<()> {
        let is_vouched_for = |span: &Stretch| {
            let overlaps = |saved: &Stretch| saved.from.max(span.from) <= saved.to.min(span.to);
            self.saved_coverage.iter().any(|saved| saved.origin.cluster == span.origin.cluster && overlaps(saved))
        };
        let spans = self.saved_spans.take(&Policy::All);
        self.portion.coverage.extend(spans.into_iter().filter(|span| !is_vouched_for(span)));
        self.flush()
    }
}
