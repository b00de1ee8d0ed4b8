//! Makes records of the rows of an answer.

use std::sync::Arc;

use ahash::HashMap;
use anyhow::Result;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use uuid::Uuid;

use super::{Identity, Rest, RestOfEffect, usual_steps};
use crate::{
    clickhouse::Rows,
    record::{Client, Effect, Internal, ObjectKey, ObjectRef, Op, Origin, Record, Request, Time},
};

/// Past this many, the memory of identities starts again.
const MOST_IDENTITIES: usize = 4096;

#[derive(Default)]
pub struct Decoder {
    /// By their JSON. Records that share one take less memory.
    identities: HashMap<Vec<u8>, Identity>,
    /// Some value of the current row made no sense. The row is read to its end all the same.
    is_damaged: bool,
}

/// Puts back a text that was stored as a UUID, if it was.
fn restore(text: &mut String, id: Uuid) {
    if !id.is_nil() {
        *text = id.to_string();
    }
}

impl Decoder {
    fn or_damaged<T>(&mut self, value: Option<T>, otherwise: T) -> T {
        self.is_damaged |= value.is_none();
        value.unwrap_or(otherwise)
    }

    /// The empty text is the default.
    fn json<T: Default + DeserializeOwned>(&mut self, json: &[u8]) -> T {
        if json.is_empty() { T::default() } else { self.or_damaged(serde_json::from_slice(json).ok(), T::default()) }
    }

    /// An enum's value by its name in JSON.
    fn word<T: DeserializeOwned>(&mut self, word: &str, otherwise: T) -> T {
        let text: value::StrDeserializer<value::Error> = word.into_deserializer();
        self.or_damaged(T::deserialize(text).ok(), otherwise)
    }

    fn identity(&mut self, json: Vec<u8>) -> Identity {
        if let Some(known) = self.identities.get(&json) {
            return known.clone();
        } else if self.identities.len() >= MOST_IDENTITIES {
            self.identities.clear();
        }
        let identity: Identity = self.json(&json);
        if !self.is_damaged {
            self.identities.insert(json, identity.clone());
        }
        identity
    }

    /// The certain effects and the possible ones of a record from `time`.
    fn effects(&mut self, row: &mut Rows, time: Time) -> Result<(Vec<Effect>, Vec<Effect>)> {
        let certain = row.array(Rows::flag)?.into_iter().filter(|is_certain| *is_certain).count();
        let mut effects =
            row.array(|row| Ok(Effect::new(self.word(&row.text()?, Op::Updated), ObjectKey::default())))?;
        let texts: [fn(&mut Effect) -> &mut String; 5] = [
            |effect| &mut effect.object.group,
            |effect| &mut effect.object.resource,
            |effect| &mut effect.object.namespace,
            |effect| &mut effect.object.name,
            |effect| &mut effect.resource_version,
        ];
        for field in texts {
            effects.iter_mut().zip(row.array(Rows::text)?).for_each(|(effect, text)| *field(effect) = text);
        }
        let uids = row.array(Rows::uuid)?;
        let (delays, changes, rests) = (row.array(Rows::nullable)?, row.array(Rows::bytes)?, row.array(Rows::bytes)?);
        for (((effect, delay), changes), rest) in effects.iter_mut().zip(delays).zip(changes).zip(rests) {
            effect.time = delay.map(|delay| Time(time.0.wrapping_add(i64::from_le_bytes(delay))));
            effect.changes = self.json(&changes);
            RestOfEffect {
                uid: effect.uid,
                owners: effect.owners,
                generation: effect.generation,
                new_generation: effect.new_generation,
                was_terminating: effect.was_terminating,
                release_status: effect.release_status,
                changes_cut: effect.changes_cut,
            } = self.json(&rest);
        }
        effects.iter_mut().zip(uids).for_each(|(effect, uid)| restore(&mut effect.uid, uid));
        let owners = effects.iter_mut().flat_map(|effect| &mut effect.owners);
        owners.zip(row.array(Rows::uuid)?).for_each(|(owner, uid)| restore(&mut owner.uid, uid));
        let possible = effects.split_off(certain.min(effects.len()));
        Ok((effects, possible))
    }

    /// Reads the columns [`super::OF_RECORD`]. `None` if they make no record.
    pub fn record(&mut self, row: &mut Rows) -> Result<Option<Record>> {
        self.is_damaged = false;
        let shared = |text: String| (!text.is_empty()).then(|| Arc::from(text));
        let (time, id, kind) = (row.time()?, row.uuid()?, row.text()?);
        let origin = Origin {
            cluster: shared(row.text()?),
            source: self.word(&row.text()?, Default::default()),
            node: row.text()?.into(),
            server: shared(row.text()?),
            pid: row.nullable()?.map(u32::from_le_bytes),
        };
        let Identity { user, impersonated, client_cert } = self.identity(row.bytes()?);
        let (address, port) = (row.text()?.parse().ok(), row.nullable()?.map(u16::from_le_bytes));
        let (user_agent, field_manager, verb) = (row.text()?, row.text()?, row.text()?.as_str().into());
        let mut object = ObjectRef {
            group: row.text()?,
            version: row.text()?,
            resource: row.text()?,
            subresource: row.text()?,
            namespace: row.text()?,
            name: row.text()?,
            generate_name: String::new(),
        };
        if !row.flag()? {
            object.name.clear();
        }
        let (method, mut path, query, audit_uuid) = (row.text()?, row.text()?, row.text()?, row.uuid()?);
        let (status, duration_micros) =
            (row.nullable()?.map(u16::from_le_bytes), row.nullable()?.map(u64::from_le_bytes));
        #[rustfmt::skip]
        let Rest {
            schema, folded, mut audit_id, dry_run, review, replaces, no_object, no_path, generate_name, candidates, forwarded_for,
            kubectl_command, kubectl_session, traceparent, mutated_by, refusal, effects_unknown, truncated,
        } = self.json(&row.bytes()?);
        restore(&mut audit_id, audit_uuid);
        if path.is_empty() && !no_object && !no_path {
            path.extend(usual_steps(&object, &verb).flat_map(|step| ["/", step]));
        }
        let (effects, possible_effects) = self.effects(row, time)?;
        #[rustfmt::skip]
        let record = match kind.as_str() {
            "internal" => Record::Internal(Internal { schema, id, time, origin, effects, possible_effects, truncated }),
            "request" => Record::Request(Request {
                object: (!no_object).then_some(ObjectRef { generate_name, ..object }),
                effects: (!effects_unknown).then_some(effects),
                client: Client {
                    address, port, user_agent, forwarded_for, kubectl_command, kubectl_session, traceparent, field_manager,
                },
                schema, id, time, duration_micros, folded, origin, method, path, query, verb, dry_run, status, review,
                audit_id, replaces, user, impersonated, candidates, client_cert, mutated_by, refusal, possible_effects, truncated,
            }),
            _ => return Ok(None),
        };
        Ok((!self.is_damaged).then_some(record))
    }
}
