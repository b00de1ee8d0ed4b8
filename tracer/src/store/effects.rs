//! Turns a record's effects into their form on disk and back.

use anyhow::{Context, Result};

use super::{disk, packed::unpack, wire::Wire};
use crate::record::{Change, ChangeOp, Effect, ObjectKey, ObjectRef, Op, Owner, Time};

/// An operation's place in these is its number on disk.
const OPS: [Op; 3] = [Op::Created, Op::Updated, Op::Deleted];
const CHANGE_OPS: [ChangeOp; 3] = [ChangeOp::Changed, ChangeOp::Added, ChangeOp::Removed];

/// The group, resource, namespace and name that an effect with no object stands for. It is part of the format.
pub fn own_object(object: &ObjectRef) -> [&str; 4] {
    let is_namespace = object.group.is_empty() && object.resource == "namespaces";
    [&object.group, &object.resource, if is_namespace { "" } else { &object.namespace }, &object.name]
}

/// glibc takes many times longer to compare two empty strings than others.
pub fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

pub fn number_of(op: Op) -> u32 {
    OPS.iter().position(|known| *known == op).unwrap_or(0) as u32
}

fn write_changes(out: &mut Wire, changes: &[Change]) {
    let mut before = "";
    for Change { path, op, from, to } in changes {
        let shared = path.floor_char_boundary(before.bytes().zip(path.bytes()).take_while(|(a, b)| a == b).count());
        out.message(12, |out| {
            out.nonzero(1, shared as u32);
            out.text(2, &path[shared..]);
            out.nonzero(3, CHANGE_OPS.iter().position(|known| known == op).unwrap_or(0) as u32);
            for (tag, value) in [(4, from), (5, to)] {
                // Neither a `Value` nor a write to memory can fail.
                value.iter().for_each(|value| out.message(tag, |out| _ = serde_json::to_writer(&mut *out.0, value)));
            }
        });
        before = path;
    }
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

fn write_owner(out: &mut Wire, Owner { api_version, kind, name, uid, controller }: &Owner) {
    out.text(1, api_version);
    out.text(2, kind);
    out.text(3, name);
    out.packed(4, uid);
    out.nonzero(5, *controller);
}

fn decode_owner(disk::Owner { api_version, kind, name, uid, controller }: disk::Owner) -> Result<Owner> {
    Ok(Owner { api_version, kind, name, uid: unpack(uid)?, controller })
}

/// Writes each as a [`disk::Effect`] under `tag`.
pub fn write_effects(out: &mut Wire, tag: u32, effects: &[Effect], asked: Option<&ObjectRef>, start: Time) {
    for effect in effects {
        // The pattern names every field, so that no new one is missed.
        #[rustfmt::skip]
        let Effect {
            op, object, resource_version, time, uid, owners, generation, new_generation, was_terminating, release_status,
            changes, changes_cut,
        } = effect;
        let key = [&object.group, &object.resource, &object.namespace, &object.name].map(String::as_str);
        out.message(tag, |out| {
            out.nonzero(1, number_of(*op));
            if !asked.is_some_and(|asked| own_object(asked).into_iter().zip(key).all(|(a, b)| is_same(a, b))) {
                key.iter().for_each(|text| out.bytes(2, text));
            }
            out.text(3, resource_version);
            time.iter().for_each(|time| out.signed(4, time.0.wrapping_sub(start.0)));
            out.packed(5, uid);
            owners.iter().for_each(|owner| out.message(6, |out| write_owner(out, owner)));
            out.optional_number(7, generation.map(i64::cast_unsigned));
            out.nonzero(8, *new_generation);
            out.nonzero(9, *was_terminating);
            out.text(10, release_status);
            out.nonzero(11, changes.is_some());
            write_changes(out, effect.listed_changes());
            out.nonzero(13, *changes_cut);
        });
    }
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
