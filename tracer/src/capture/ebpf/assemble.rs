//! Joins the events of each request into one record.

mod pending;

use std::collections::{BTreeMap, VecDeque, hash_map::Entry};

use ahash::{HashMap, HashSet};
use uuid::Uuid;
use whodid_ebpf::{
    REANNOUNCE_NANOS,
    event::{Kind, RequestId, Tag, TxnOp, TxnOutcome, flag},
};

use self::pending::{Pending, Txn, TxnEnd};
use super::{
    blind_spots::BlindSpot,
    describe::{Copied, Describer},
    event::ProbeEvent,
    fields::{FieldReader, note_cuts},
};
use crate::{
    diff::Differ,
    k8s::storage_key::{Keyspace, Stored},
    record::{Effect, Internal, Op, Origin, Record, Request, Time},
};

/// How long a request that failed stays open for a write that commits late.
const LINGER_NANOS: u64 = 2 * REANNOUNCE_NANOS;
/// How long a status that was not yet written waits for a correction, which takes the server microseconds.
const SETTLE_NANOS: u64 = 80_000_000;
/// How long one may be silent before it counts as abandoned. The server's own limit is 60 s.
const ABANDON_NANOS: u64 = 65_000_000_000;
/// Beyond this many open requests, which takes lost events, none waits longer than it lingers.
const CROWDED: usize = 8192;
/// Once a request's effects weigh this much, as a collection delete's can, later ones go without their changes.
const CHANGES_WEIGHT: usize = 2 << 20;
/// A renewal whose two versions are larger than this is described at once, so that they are not kept.
const PUT_OFF_BYTES: usize = 8 << 10;

/// The first time that a blind spot was met.
pub struct Encounter {
    pub time: Time,
    pub example: String,
}

pub struct Assembler {
    origin: Origin,
    keyspace: Keyspace,
    /// The groups and resources that were seen to go to etcd. `None` if all that are stored do.
    types_in_etcd: Option<HashSet<(String, String)>>,
    fields: FieldReader,
    pub describer: Describer,
    pending: HashMap<RequestId, Box<Pending>>,
    /// The requests whose status may still be corrected, each with the time at which that wait ends.
    settling: VecDeque<(u64, RequestId)>,
    /// The requests that were finished since `finished_since`, and in as long a time before. A handler and its timeout
    /// can both answer one.
    finished: [HashSet<RequestId>; 2],
    finished_since: u64,
    /// The open transaction of each goroutine.
    txns: HashMap<u64, Txn>,
    /// The wall clock at zero on the probes' clock.
    pub epoch: Time,
    /// When the probes began to report, on their clock.
    pub armed_nanos: u64,
    /// Finished records, for the caller to take.
    pub records: Vec<Record>,
    /// When a transaction last ended whose start came before the probes did, for the caller to take.
    pub unpaired_commit: Option<Time>,
    /// These are for the caller to take too.
    pub(super) blind_spots: BTreeMap<BlindSpot, Encounter>,
}

impl Assembler {
    /// `differ` is `None` if the probes copy no objects.
    pub fn new(origin: Origin, etcd_prefix: &str, differ: Option<Differ>) -> Self {
        Self {
            origin,
            keyspace: Keyspace::new(etcd_prefix),
            types_in_etcd: None,
            fields: FieldReader::default(),
            describer: Describer::new(differ),
            pending: HashMap::default(),
            settling: VecDeque::new(),
            finished: Default::default(),
            finished_since: 0,
            txns: HashMap::default(),
            epoch: Time(0),
            armed_nanos: 0,
            records: vec![],
            unpaired_commit: None,
            blind_spots: BTreeMap::new(),
        }
    }

    /// An aggregated server may keep a type anywhere. That a write of it reached no etcd then proves nothing.
    pub fn allow_for_other_storage(&mut self) {
        self.types_in_etcd = Some(HashSet::default());
    }

    fn meet(&mut self, spot: BlindSpot, nanos: u64, example: &str) {
        let time = self.wall(nanos);
        self.blind_spots.entry(spot).or_insert_with(|| Encounter { time, example: example.into() });
    }

    /// Turns a time on the probes' clock into one on the wall clock.
    pub fn wall(&self, nanos: u64) -> Time {
        self.epoch.plus_micros((nanos / 1000).cast_signed())
    }

    pub fn add(&mut self, event: &ProbeEvent) {
        let header = &event.header;
        if let Kind::TxnStart | Kind::TxnEnd = event.kind
            && let Some(txn) = self.txns.remove(&header.goroutine)
        {
            // After a loss this may be the end of a later transaction.
            let ends_it = event.kind == Kind::TxnEnd && header.losses == txn.losses;
            let outcome = TxnOutcome::from_code(header.code).filter(|_| ends_it);
            let outcome = outcome.unwrap_or(TxnOutcome::Unknown);
            self.close_txn(txn, TxnEnd { outcome, revision: header.revision, nanos: header.time });
        } else if event.kind == Kind::TxnEnd && header.losses == 0 && header.code != TxnOutcome::Rejected as u16 {
            self.unpaired_commit = Some(self.wall(header.time));
        }
        if header.request.context != 0 {
            self.add_to_request(event);
        }
        if event.kind == Kind::TxnStart {
            self.open_txn(event);
        }
        self.settle(header.time);
    }

    fn add_to_request(&mut self, event: &ProbeEvent) {
        let header = &event.header;
        let pending = match self.pending.entry(header.request) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let answered = self.finished.iter().any(|ids| ids.contains(&header.request));
                if answered && matches!(event.kind, Kind::Response | Kind::Refusal) {
                    return;
                }
                place.insert(Box::new(Pending {
                    losses: header.losses,
                    incomplete: event.has_flag(flag::WROTE) || (event.kind != Kind::Caller && header.depth > 0),
                    answered,
                    is_status_final: answered,
                    ..Pending::default()
                }))
            }
        };
        pending.last_event = header.time;
        pending.incomplete |= header.losses != pending.losses || event.has_flag(flag::UNSURE);
        pending.answered |= event.has_flag(flag::ANSWERED);
        pending.forwarded |= event.has_flag(flag::FORWARDED);
        pending.looks_like_renewal |= event.has_flag(flag::RENEWAL);
        pending.final_depth = pending.final_depth.max(header.depth);
        if event.kind == Kind::Refusal && matches!(header.revision, 401 | 403) {
            pending.verdict = Some(header.revision as u16);
        } else if pending.is_status_final && matches!(event.kind, Kind::Response | Kind::Refusal) {
            return;
        }
        note_cuts(&mut pending.request, event);
        match event.kind {
            Kind::Caller if header.depth > pending.depth => {
                pending.depth = header.depth;
                self.fields.caller(&mut pending.request, event);
                if pending.request.users().count() + 1 < header.depth.into() {
                    self.meet(BlindSpot::Identity, header.request.started, "");
                }
            }
            Kind::Object => FieldReader::object(&mut pending.request, event),
            Kind::Refusal => pending.request.refusal = FieldReader::refusal(event),
            Kind::Mutation => FieldReader::mutation(&mut pending.request, event),
            Kind::Response => {
                if event.has_flag(flag::RENEWAL) {
                    pending.request.status = Some(header.code);
                } else {
                    self.fields.response(&mut pending.request, event, pending.depth > 0);
                }
                if !event.has_flag(flag::ADOPTED) {
                    pending.request.duration_micros = Some(header.time.saturating_sub(header.request.started) / 1000);
                }
                pending.is_unnamed = event.has_flag(flag::UNNAMED);
                pending.is_status_final = !event.has_flag(flag::PROVISIONAL);
                if pending.is_unnamed && event.bytes(Tag::AuditId).is_none() && !event.is_cut(Tag::AuditId) {
                    // The API server gives each answer an Audit-ID, so this is from another server in its program.
                    self.pending.remove(&header.request);
                } else if !pending.is_status_final {
                    self.settling.push_back((header.time.saturating_add(SETTLE_NANOS), header.request));
                } else if pending.is_over() {
                    self.finish(header.request, header.time);
                }
            }
            Kind::Caller | Kind::TxnStart | Kind::TxnEnd => {}
        }
    }

    /// Finishes the requests whose status has stood for long enough by `now`.
    fn settle(&mut self, now: u64) {
        while let Some((_, id)) = self.settling.pop_front_if(|(until, _)| *until <= now) {
            if self.pending.get(&id).is_some_and(|pending| pending.is_over()) {
                self.finish(id, now);
            }
        }
    }

    /// Whether a record is waiting for nothing but a short time to pass.
    pub fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    fn open_txn(&mut self, event: &ProbeEvent) {
        let header = &event.header;
        let pending = self.pending.get_mut(&header.request);
        let asked = pending.as_ref().and_then(|pending| pending.request.object.as_ref());
        let op = match TxnOp::from_code(header.code) {
            Some(TxnOp::Create) => Some(Op::Created),
            Some(TxnOp::Update) => Some(Op::Updated),
            Some(TxnOp::Delete) => Some(Op::Deleted),
            Some(TxnOp::Other) | None => None,
        };
        let key = event.text(Tag::Key);
        let stored = match event.has_flag(flag::RENEWAL) {
            true => self.keyspace.parse_lease(&key),
            false => self.keyspace.parse(&key, asked),
        };
        let mut effect = match (stored, op, pending) {
            (Stored::Object(object), Some(op), pending) => {
                if let Some(types) = &mut self.types_in_etcd {
                    types.insert((object.group.clone(), object.resource.clone()));
                }
                if let Some(pending) = pending {
                    pending.open_txns += 1;
                }
                Some(Effect::new(op, object))
            }
            // The second is no request's, and has no shape that the server's storage uses.
            (Stored::Bookkeeping, ..) | (Stored::Unknown, None, None) => None,
            (_, op, pending) => {
                if let Some(pending) = pending {
                    pending.incomplete = true;
                    pending.request.mark_truncated("effects");
                }
                self.meet(op.map_or(BlindSpot::Transaction, |_| BlindSpot::Key), header.time, &key);
                None
            }
        };
        let mut copied = Some(self.describer.take_copies(event));
        let can_wait = |copied: &Copied| event.has_flag(flag::RENEWAL) && copied.size() <= PUT_OFF_BYTES;
        if let (Some(copied), Some(effect)) = (copied.take_if(|copied| !can_wait(copied)), &mut effect) {
            self.describer.describe(effect, copied);
        }
        let txn = Txn { request: header.request, effect, copied, losses: header.losses, started: header.time };
        self.txns.insert(header.goroutine, txn);
    }

    fn close_txn(&mut self, txn: Txn, end: TxnEnd) {
        if txn.effect.is_some()
            && let Some(pending) = self.pending.get_mut(&txn.request)
        {
            pending.open_txns = pending.open_txns.saturating_sub(1);
            if txn.copied.is_some() && end.outcome != TxnOutcome::Rejected && pending.put_off.is_none() {
                pending.put_off = Some(Box::new((txn, end)));
                return;
            }
        }
        self.add_effect(txn, end);
    }

    fn add_effect(&mut self, txn: Txn, TxnEnd { outcome, revision, nanos }: TxnEnd) {
        let Some(effect) = txn.effect.filter(|_| outcome != TxnOutcome::Rejected) else { return };
        let mut effect = Effect { time: Some(self.wall(nanos)), ..effect };
        if let Some(copied) = txn.copied {
            self.describer.describe(&mut effect, copied);
        }
        let weight = effect.weight();
        if self.pending.get(&txn.request).is_some_and(|pending| pending.effects_weight > CHANGES_WEIGHT) {
            effect.changes = None;
            effect.changes_cut = false;
        }
        let lacks = self.describer.lacks(&effect);
        let (stored, possible) = match outcome {
            TxnOutcome::Committed => (Some(Effect { resource_version: revision.to_string(), ..effect }), None),
            TxnOutcome::Unknown | TxnOutcome::Rejected => (None, Some(effect)),
        };
        if let Some(pending) = self.pending.get_mut(&txn.request) {
            pending.effects_weight += stored.as_ref().map_or(0, |_| weight);
            lacks.for_each(|field| pending.request.mark_truncated(field));
            pending.effects.extend(stored);
            pending.request.possible_effects.extend(possible);
        } else if txn.request.context == 0 {
            self.records.push(Record::Internal(Internal {
                id: Uuid::now_v7(),
                time: self.wall(txn.started),
                origin: self.origin.clone(),
                effects: stored.into_iter().collect(),
                possible_effects: possible.into_iter().collect(),
                truncated: lacks.map(String::from).collect(),
                ..Internal::default()
            }));
        }
    }

    fn give_up_txns(&mut self, now: u64, select: impl Fn(&Txn) -> bool) {
        for (_, txn) in self.txns.extract_if(|_, txn| select(txn)).collect::<Vec<_>>() {
            self.close_txn(txn, TxnEnd::unknown(now));
        }
    }

    /// Finishes all that is open, since no more events will come.
    pub fn finish_all(&mut self, now: u64) {
        self.settle(now.saturating_add(SETTLE_NANOS));
        self.give_up_txns(now, |_| true);
        self.finish_each(self.pending.keys().copied().collect(), now);
    }

    fn finish_each(&mut self, mut ids: Vec<RequestId>, now: u64) {
        ids.sort_unstable_by_key(|id| id.started);
        ids.into_iter().for_each(|id| self.finish(id, now));
    }

    /// Finishes what will get no more events. All events up to `now` must have been added.
    pub fn expire(&mut self, now: u64) {
        self.settle(now);
        self.describer.copies.expire(now);
        if now.saturating_sub(self.finished_since) > LINGER_NANOS {
            self.finished.swap(0, 1);
            self.finished[0].clear();
            self.finished_since = now;
        }
        let patience = if (self.pending.len() + self.txns.len()).saturating_sub(self.settling.len()) > CROWDED {
            LINGER_NANOS
        } else {
            ABANDON_NANOS
        };
        self.give_up_txns(now, |txn| now.saturating_sub(txn.started) > patience);
        let over = (self.pending.iter())
            .filter(|(_, pending)| {
                let settled = pending.answered && pending.open_txns == 0;
                now.saturating_sub(pending.last_event) > if settled { LINGER_NANOS } else { patience }
            })
            .map(|(id, _)| *id)
            .collect();
        self.finish_each(over, now);
    }

    /// When the oldest request or transaction that has no record yet began.
    pub fn oldest_open(&self) -> Option<Time> {
        let writes = self.txns.values().filter(|txn| txn.effect.is_some());
        let starts = self.pending.keys().map(|id| id.started).chain(writes.map(|txn| txn.started));
        starts.min().map(|nanos| self.wall(nanos))
    }

    fn finish(&mut self, id: RequestId, now: u64) {
        if self.pending.get(&id).is_some_and(|pending| pending.open_txns > 0) {
            self.give_up_txns(now, |txn| txn.request == id);
        }
        let is_recorded = |pending: &&mut Box<Pending>| !pending.is_renewal();
        if let Some(put_off) = self.pending.get_mut(&id).filter(is_recorded).and_then(|pending| pending.put_off.take())
        {
            let (txn, end) = *put_off;
            self.add_effect(txn, end);
        }
        self.finished[0].insert(id);
        let Some(mut pending) = self.pending.remove(&id).filter(|pending| !pending.is_renewal()) else { return };
        // Its name and its write may have passed before the probes came, and coverage begins after it.
        if id.started < self.armed_nanos && pending.effects.is_empty() && pending.request.possible_effects.is_empty() {
            return;
        }
        if let Some((types, asked)) = self.types_in_etcd.as_ref().zip(pending.request.object.as_ref()) {
            let may_have_stored = pending.request.verb.is_write()
                && pending.request.status.is_none_or(|code| !(400..500).contains(&code));
            pending.forwarded |= may_have_stored && !types.contains(&(asked.group.clone(), asked.resource.clone()));
        }
        if let Some(request) = pending.into_request() {
            let time = self.wall(id.started);
            let origin = self.origin.clone();
            self.records.push(Record::Request(Request { id: Uuid::now_v7(), time, origin, ..request }));
        }
    }
}

#[cfg(test)]
mod tests;
