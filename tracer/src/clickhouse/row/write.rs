//! Puts records together as the rows of one insert.

use std::{io::Write, sync::Arc};

use ahash::HashMap;
use anyhow::Result;
use serde::Serialize;

use super::{DERIVED, Identity, OF_RECORD, REPLACED, Rest, RestOfEffect, as_uuid, is_default, usual_steps};
use crate::{
    clickhouse::{Client, binary::Writer},
    k8s,
    record::{self, Effect, Internal, ObjectKey, Owner, Record, Request, User},
    store::shape,
};

/// Where a record comes from.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    pub cluster: &'a str,
    pub store: i64,
    pub seq: i64,
}

#[derive(Default)]
pub struct Encoder {
    rows: Vec<u8>,
    /// By the addresses of its parts, which the store shares among records. The identity keeps them from being used again.
    callers: HashMap<[usize; 3], (Identity, Caller)>,
    shape: Vec<u8>,
    text: Vec<u8>,
}

/// What is written of an identity.
struct Caller {
    json: Vec<u8>,
    /// The columns from `user` to `certificate`.
    columns: Vec<u8>,
}

/// What the table sorts a record under.
#[derive(Default, PartialEq)]
struct Place<'a> {
    is_simple: bool,
    group: &'a str,
    resource: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Place<'a> {
    /// It leaves the shape of a simple record in `shape`, and else nothing.
    fn of(record: &'a Record, shape: &mut Vec<u8>) -> Self {
        let asked = record.request().and_then(|request| request.object.as_ref());
        let asked = asked.map(|own| [&own.group, &own.resource, &own.namespace, &own.name]);
        let first = record.all_effects().next().map(|effect| &effect.object);
        let texts = asked.or(first.map(|own| [&own.group, &own.resource, &own.namespace, &own.name]));
        let [group, resource, namespace, name] = texts.map_or([""; 4], |texts| texts.map(String::as_str));
        shape.clear();
        let is_own = |key: &ObjectKey, name: &str| {
            // A Namespace is in itself for the server, and in none for the store.
            let is_at_home = key.namespace == namespace || (key.namespace.is_empty() && resource == "namespaces");
            key.has_type(group, resource) && is_at_home && key.name == name
        };
        let subject = shape::write(record, shape).filter(|subject| {
            !shape.is_empty() && record.all_effects().all(|effect| is_own(&effect.object, subject.name))
        });
        if subject.is_none() {
            shape.clear();
        }
        Self { is_simple: subject.is_some(), group, resource, namespace, name: subject.map_or(name, |own| own.name) }
    }
}

impl Caller {
    fn of(identity: &Identity) -> Self {
        let (user, impersonated) = (identity.user.as_deref(), identity.impersonated.as_deref());
        let users = || user.into_iter().chain(impersonated);
        let name = user.map(|user| user.name.as_str());
        let mut columns = vec![];
        let mut row = Writer(&mut columns);
        row.text(name.unwrap_or_default());
        row.text(impersonated.map_or("", User::person_or_name));
        row.text(users().filter_map(User::person).next_back().or(name).unwrap_or_default());
        row.length(users().flat_map(User::names).count());
        users().flat_map(User::names).for_each(|name| row.text(name));
        row.text(user.and_then(User::pod).unwrap_or_default());
        row.text(identity.client_cert.as_ref().map_or("", |certificate| &certificate.sha256));
        let mut json = vec![];
        write_json(&mut Writer(&mut json), &mut vec![], Some(identity).filter(|own| !is_default(*own)));
        Self { json, columns }
    }
}

/// `None` is the empty text. `room` is for putting the text together.
fn write_json(row: &mut Writer, room: &mut Vec<u8>, value: Option<&impl Serialize>) {
    room.clear();
    // None of these types has a value that JSON cannot hold.
    _ = value.map(|value| serde_json::to_writer(&mut *room, value));
    row.text(room);
}

fn unless_uuid(text: &str) -> String {
    if as_uuid(text).is_some() { String::new() } else { text.into() }
}

fn has_usual_path(Request { object, verb, path, .. }: &Request) -> bool {
    let step_over = |rest: &'_ str, step: &str| Some(rest.strip_prefix('/')?.strip_prefix(step)?.len());
    let left = |object| {
        usual_steps(object, verb).try_fold(path.len(), |left, step| step_over(&path[path.len() - left..], step))
    };
    object.as_ref().and_then(left) == Some(0)
}

/// The patterns name every field, so that no new one is missed.
fn rest_of(request: &Request) -> Rest {
    #[rustfmt::skip]
    let Request {
        schema, folded, audit_id, dry_run, review, replaces, object, candidates, client, mutated_by, refusal, effects,
        truncated, id: _, time: _, duration_micros: _, origin: _, method: _, path, query: _, verb: _, status: _,
        user: _, impersonated: _, client_cert: _, possible_effects: _,
    } = request;
    #[rustfmt::skip]
    let record::Client {
        forwarded_for, kubectl_command, kubectl_session, traceparent, address: _, port: _, user_agent: _, field_manager: _,
    } = client;
    Rest {
        schema: *schema,
        folded: *folded,
        audit_id: unless_uuid(audit_id),
        dry_run: *dry_run,
        review: *review,
        replaces: *replaces,
        no_object: object.is_none(),
        no_path: object.is_some() && path.is_empty(),
        generate_name: object.as_ref().map(|object| object.generate_name.clone()).unwrap_or_default(),
        candidates: candidates.clone(),
        forwarded_for: forwarded_for.clone(),
        kubectl_command: kubectl_command.clone(),
        kubectl_session: kubectl_session.clone(),
        traceparent: traceparent.clone(),
        mutated_by: mutated_by.clone(),
        refusal: refusal.clone(),
        effects_unknown: effects.is_none(),
        truncated: truncated.clone(),
    }
}

fn rest_of_effect(effect: &Effect) -> RestOfEffect {
    #[rustfmt::skip]
    let Effect {
        uid, owners, generation, new_generation, was_terminating, release_status, changes_cut,
        op: _, object: _, resource_version: _, time: _, changes: _,
    } = effect;
    RestOfEffect {
        uid: unless_uuid(uid),
        owners: owners.iter().map(|owner| Owner { uid: unless_uuid(&owner.uid), ..owner.clone() }).collect(),
        generation: *generation,
        new_generation: *new_generation,
        was_terminating: *was_terminating,
        release_status: release_status.clone(),
        changes_cut: *changes_cut,
    }
}

/// The arrays from `effects.is_certain` to `effects.action`.
fn write_effects(row: &mut Writer, room: &mut Vec<u8>, record: &Record) {
    let (certain, count) = (record.effects().len(), record.all_effects().count());
    let mut array = |write: &mut dyn FnMut(&mut Writer, &Effect, bool)| {
        row.length(count);
        record.all_effects().enumerate().for_each(|(index, effect)| write(row, effect, index < certain));
    };
    array(&mut |row, _, is_certain| row.flag(is_certain));
    array(&mut |row, effect, _| row.text(<&str>::from(effect.op)));
    array(&mut |row, effect, _| row.text(&effect.object.group));
    array(&mut |row, effect, _| row.text(&effect.object.resource));
    array(&mut |row, effect, _| row.text(&effect.object.namespace));
    array(&mut |row, effect, _| row.text(&effect.object.name));
    array(&mut |row, effect, _| row.text(&effect.resource_version));
    array(&mut |row, effect, _| row.uuid(as_uuid(&effect.uid).unwrap_or_default()));
    array(&mut |row, effect, _| {
        row.nullable(effect.time.map(|time| time.0.wrapping_sub(record.time().0).to_le_bytes()))
    });
    array(&mut |row, effect, _| write_json(row, room, effect.changes.as_ref()));
    array(&mut |row, effect, _| write_json(row, room, Some(&rest_of_effect(effect)).filter(|own| !is_default(*own))));
    let owners = || record.all_effects().flat_map(|effect| &effect.owners);
    row.length(owners().count());
    owners().for_each(|owner| row.uuid(as_uuid(&owner.uid).unwrap_or_default()));
    row.length(count);
    record.effects().iter().for_each(|effect| row.text(record.verdict_of(effect).action.word()));
    record.possible_effects().iter().for_each(|_| row.text(""));
}

fn address_of<T>(part: &Option<Arc<T>>) -> usize {
    part.as_ref().map_or(0, |part| Arc::as_ptr(part).addr())
}

impl Encoder {
    pub fn add(&mut self, record: &Record, stamp: Stamp) {
        let version = record.request().is_some_and(|request| request.status.is_some()).into();
        self.write(record, stamp, version);
    }

    /// Takes `earlier` out of the table, unless the row of `later` has its key, and so does that by itself.
    pub fn withdraw(&mut self, earlier: &Record, later: &Record, stamp: Stamp) {
        let (own, other) = (Place::of(earlier, &mut self.shape), Place::of(later, &mut self.shape));
        let has_one_key = (earlier.id(), earlier.time(), earlier.cluster())
            == (later.id(), later.time(), later.cluster())
            && own == Place { group: own.group, ..other };
        if !has_one_key {
            self.write(earlier, stamp, REPLACED);
        }
    }

    /// Inserts the rows, if there are any, and begins anew whatever comes of that.
    pub fn insert(&mut self, client: &mut Client) -> Result<()> {
        let columns = format!("{OF_RECORD}, {DERIVED}");
        let outcome = if self.rows.is_empty() { Ok(()) } else { client.insert("records", &columns, &self.rows) };
        self.rows.clear();
        self.callers.clear();
        outcome
    }

    fn write(&mut self, record: &Record, stamp: Stamp, version: u8) {
        let as_request;
        let request = match record {
            Record::Request(request) => request,
            Record::Internal(Internal { schema, id, time, origin, truncated, effects: _, possible_effects: _ }) => {
                let (origin, truncated, effects) = (origin.clone(), truncated.clone(), Some(vec![]));
                as_request =
                    Request { schema: *schema, id: *id, time: *time, origin, truncated, effects, ..Request::default() };
                &as_request
            }
            Record::Gap(_) | Record::Coverage(_) => return,
        };
        let Request { origin, client, object, user, impersonated, client_cert, .. } = request;
        let addresses = [address_of(user), address_of(impersonated), address_of(client_cert)];
        let (_, caller) = self.callers.entry(addresses).or_insert_with(|| {
            let identity =
                Identity { user: user.clone(), impersonated: impersonated.clone(), client_cert: client_cert.clone() };
            let caller = Caller::of(&identity);
            (identity, caller)
        });
        let place = Place::of(record, &mut self.shape);
        let (row, room) = (&mut Writer(&mut self.rows), &mut self.text);

        row.time(request.time);
        row.uuid(request.id);
        let server = origin.server.as_deref().unwrap_or_default();
        [record.kind(), stamp.cluster, origin.source.into(), &origin.node, server]
            .iter()
            .for_each(|text| row.text(text));
        row.nullable(origin.pid.map(u32::to_le_bytes));
        row.0.extend_from_slice(&caller.json);
        room.clear();
        _ = client.address.map(|address| write!(room, "{address}"));
        row.text(&room);
        row.nullable(client.port.map(u16::to_le_bytes));
        let (api_version, subresource) = (object.as_ref().map_or("", |own| &own.version), request.subresource());
        let Place { is_simple, group, resource, namespace, name } = place;
        [&client.user_agent, &client.field_manager, request.verb.as_str()].iter().for_each(|text| row.text(text));
        [group, api_version, resource, subresource, namespace, name].iter().for_each(|text| row.text(text));
        row.flag(object.as_ref().is_some_and(|own| !own.name.is_empty()));
        let path = if has_usual_path(request) { "" } else { &request.path };
        [&request.method, path, &request.query].iter().for_each(|text| row.text(text));
        row.uuid(as_uuid(&request.audit_id).unwrap_or_default());
        row.nullable(request.status.map(u16::to_le_bytes));
        row.nullable(request.duration_micros.map(u64::to_le_bytes));
        write_json(row, room, Some(&rest_of(request)).filter(|own| !is_default(*own)));
        write_effects(row, room, record);

        row.0.extend_from_slice(&caller.columns);
        row.flag(record.request().is_some_and(k8s::actor::may_be_human));
        row.fixed(record.end().0.saturating_sub(request.answered().0).max(0).to_le_bytes());
        let verdict = record.verdict();
        row.text(verdict.action.word());
        row.text(<&str>::from(verdict.outcome));
        row.flag(k8s::routine::is_routine(record));
        row.flag(is_simple);
        row.text(&self.shape);
        row.fixed(stamp.store.to_le_bytes());
        row.fixed(stamp.seq.to_le_bytes());
        row.fixed([version]);
    }
}
