//! Turns a record's effects into their form on disk and back.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    disk,
    packed::{pack, unpack},
};
use crate::record::{Change, ChangeOp, Effect, ObjectKey, ObjectRef, Op, Owner, Time};

/// An operation's place in these is its number on disk.
const OPS: [Op; 3] = [Op::Created, Op::Updated, Op::Deleted];
const CHANGE_OPS: [ChangeOp; 3] = [ChangeOp::Changed, ChangeOp::Added, ChangeOp::Removed];

/// The group, resource, namespace and name that an effect with no object stands for. It is part of the format.
pub fn own_object(object: &ObjectRef) -> [&str; 4] {
    let is_namespace = object.group.is_empty() && object.resource == "namespaces";
    [&object.group, &object.resource, if is_namespace { "" } else { &object.namespace }, &object.name]
}

fn encode_changes(changes: &[Change]) -> Vec<disk::Change> {
    let json = |value: &Option<Value>| value.as_ref().map(Value::to_string).unwrap_or_default();
    let mut before = "";
    let mut rows = Vec::with_capacity(changes.len());
    for Change { path, op, from, to } in changes {
        let shared = path.floor_char_boundary(before.bytes().zip(path.bytes()).take_while(|(a, b)| a == b).count());
        rows.push(disk::Change {
            shared: shared as u32,
            rest_of_path: path[shared..].into(),
            op: CHANGE_OPS.iter().position(|known| known == op).unwrap_or(0) as u32,
            from: json(from),
            to: json(to),
        });
        before = path;
    }
    rows
}

fn decode_changes(rows: Vec<disk::Change>) -> Result<Vec<Change>> {
    let value = |json: &str| (!json.is_empty()).then(|| serde_json::from_str(json)).transpose();
    let mut changes: Vec<Change> = Vec::with_capacity(rows.len());
    for row in rows {
        let before = changes.last().map_or("", |last| &last.path);
        changes.push(Change {
            path: [before.get(..row.shared as usize).context("a path is malformed")?, &row.rest_of_path].concat(),
            op: *CHANGE_OPS.get(row.op as usize).context("a change is malformed")?,
            from: value(&row.from)?,
            to: value(&row.to)?,
        });
    }
    Ok(changes)
}

fn encode_owner(owner: &Owner) -> disk::Owner {
    let Owner { api_version, kind, name, uid, controller } = owner.clone();
    disk::Owner { api_version, kind, name, uid: pack(&uid), controller }
}

fn decode_owner(disk::Owner { api_version, kind, name, uid, controller }: disk::Owner) -> Result<Owner> {
    Ok(Owner { api_version, kind, name, uid: unpack(uid)?, controller })
}

pub fn encode_effects(effects: &[Effect], asked: Option<&ObjectRef>, start: Time) -> Vec<disk::Effect> {
    let encode = |effect: &Effect| {
        // The pattern names every field, so that no new one is missed.
        #[rustfmt::skip]
        let Effect {
            op, object, resource_version, time, uid, owners, generation, new_generation, was_terminating, release_status,
            changes, changes_cut,
        } = effect;
        let key = [&object.group, &object.resource, &object.namespace, &object.name].map(String::as_str);
        disk::Effect {
            op: OPS.iter().position(|known| known == op).unwrap_or(0) as u32,
            object: if Some(key) == asked.map(own_object) { vec![] } else { key.map(String::from).into() },
            resource_version: resource_version.clone(),
            after: time.map(|time| time.0.wrapping_sub(start.0)),
            uid: pack(uid),
            owners: owners.iter().map(encode_owner).collect(),
            generation: *generation,
            new_generation: *new_generation,
            was_terminating: *was_terminating,
            release_status: release_status.clone(),
            has_changes: changes.is_some(),
            changes: encode_changes(effect.listed_changes()),
            changes_cut: *changes_cut,
        }
    };
    effects.iter().map(encode).collect()
}

pub fn decode_effects(effects: Vec<disk::Effect>, asked: Option<&ObjectRef>, start: Time) -> Result<Vec<Effect>> {
    let decode = |row: disk::Effect| -> Result<Effect> {
        let own = || Some(own_object(asked?).map(String::from));
        let [group, resource, namespace, name] =
            row.object.try_into().ok().or_else(own).context("an effect has no object")?;
        Ok(Effect {
            op: *OPS.get(row.op as usize).context("an effect is malformed")?,
            object: ObjectKey { group, resource, namespace, name },
            resource_version: row.resource_version,
            time: row.after.map(|after| Time(start.0.wrapping_add(after))),
            uid: unpack(row.uid)?,
            owners: row.owners.into_iter().map(decode_owner).collect::<Result<_>>()?,
            generation: row.generation,
            new_generation: row.new_generation,
            was_terminating: row.was_terminating,
            release_status: row.release_status,
            changes: row.has_changes.then(|| decode_changes(row.changes)).transpose()?,
            changes_cut: row.changes_cut,
        })
    };
    // Collecting would make room for four, and nearly every record has one.
    let mut decoded = Vec::with_capacity(effects.len());
    for row in effects {
        decoded.push(decode(row)?);
    }
    Ok(decoded)
}
