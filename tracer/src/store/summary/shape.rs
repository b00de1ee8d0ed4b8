//! A record's shape: what it did, without who did it, when, and to which object. Many records share one.
//!
//! A shape is a row of disk.rs that has only the fields by which records are counted, and [`STAND_IN`] for its
//! namespace and its name. So it reads as a record, and the code that judges whole records judges shapes too.

use std::sync::Arc;

use anyhow::Result;
use prost::Message;

use crate::{
    k8s,
    record::{Effect, Record, Request, Time, User},
    store::{
        codec, disk, effects,
        parts::{Identity, Part, Sender},
        wire::Wire,
    },
};

/// It is part of the format.
pub const STAND_IN: &str = "\0";
const MOST_EFFECTS: usize = 4;
const IDENTITY: u8 = 1;

/// The one namespace and the one name that a record has, in however many places. Either may be empty.
#[derive(Default)]
pub struct Subject<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

/// What a shape has for `text`. `None` if the record has another text of this kind already.
fn stand_in<'a>(only: &mut &'a str, text: &'a str) -> Option<&'static str> {
    if text.is_empty() {
        return Some("");
    } else if only.is_empty() {
        *only = text;
    } else if *only != text {
        return None;
    }
    Some(STAND_IN)
}

fn write_effects<'a>(out: &mut Wire, tag: u32, effects: &'a [Effect], subject: &mut Subject<'a>) -> Option<()> {
    for Effect { op, object, uid, was_terminating, .. } in effects {
        let namespace = stand_in(&mut subject.namespace, &object.namespace)?;
        let name = stand_in(&mut subject.name, &object.name)?;
        out.message(tag, |out| {
            out.nonzero(1, effects::number_of(*op));
            [&object.group, &object.resource, namespace, name].iter().for_each(|text| out.bytes(2, text));
            out.text(5, if uid.is_empty() { "" } else { STAND_IN });
            out.nonzero(9, *was_terminating);
        });
    }
    Some(())
}

fn write_request<'a>(out: &mut Wire, request: &'a Request, subject: &mut Subject<'a>) -> Option<()> {
    out.number(2, IDENTITY);
    out.text(9, request.verb.as_str());
    out.optional_number(10, request.status);
    if let Some(object) = &request.object {
        let namespace = stand_in(&mut subject.namespace, &object.namespace)?;
        let name = stand_in(&mut subject.name, &object.name)?;
        let prefix =
            Some(if name.is_empty() { &*object.generate_name } else { "" }).filter(|text| *text != STAND_IN)?;
        let texts = [&object.group, &object.version, &object.resource, &object.subresource, namespace, name, prefix];
        texts.iter().for_each(|text| out.bytes(11, text));
    }
    out.nonzero(13, request.effects.is_some());
    request.truncated.iter().for_each(|field| out.bytes(19, field));
    out.number(20, request.dry_run);
    match request.client.field_manager.as_str() {
        "" => out.text(23, &k8s::field_manager(request)),
        name => out.text(23, name),
    }
    codec::write_outcome(out, request);
    Some(())
}

/// Appends the shape of a request or of an internal change. `None` if it has none, and `out` is then of no use.
pub fn write<'a>(record: &'a Record, out: &mut Vec<u8>) -> Option<Subject<'a>> {
    // Effects that differ in their names alone might fall into one group or into two.
    let has_nameless = record.effects().iter().any(|effect| effect.object.name.is_empty());
    let is_folded = record.request().is_some_and(|request| request.folded.is_some());
    if has_nameless || is_folded || record.effects().len() + record.possible_effects().len() > MOST_EFFECTS {
        return None;
    }
    let (mut out, mut subject) = (Wire(out), Subject::default());
    if let Some(request) = record.request() {
        write_request(&mut out, request, &mut subject)?;
    }
    write_effects(&mut out, 14, record.effects(), &mut subject)?;
    write_effects(&mut out, 18, record.possible_effects(), &mut subject)?;
    Some(subject)
}

/// A shape as a record, whose caller is `user` if it is a request.
pub fn read(shape: &[u8], user: Option<Arc<User>>) -> Result<Record> {
    let row = disk::Row { id: vec![0; 16], ..disk::Row::decode(shape)? };
    codec::decode(Time::default(), row, |id| {
        Ok(match id == i64::from(IDENTITY) {
            true => Part::Identity(Identity { user: user.clone(), impersonated: None, certificate: None }),
            false => Part::Sender(Sender::default()),
        })
    })
}
