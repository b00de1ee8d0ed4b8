//! A record as it is stored: protobuf, without what it shares with others or says twice.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use prost::Message;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::record::{
    Certificate, Client, Effect, Internal, ObjectKey, ObjectRef, Op, Origin, Record, Request, Time, User,
};

#[derive(Clone, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Identity {
    user: Option<Arc<User>>,
    impersonated: Option<Arc<User>>,
    certificate: Option<Arc<Certificate>>,
}

#[derive(Clone, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Sender {
    origin: Origin,
    address: Option<IpAddr>,
    user_agent: String,
    forwarded_for: Vec<IpAddr>,
    kubectl_command: String,
}

/// A row of the `shared` table.
#[derive(Clone, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub enum Shared {
    Identity(Identity),
    Sender(Sender),
}

#[derive(Message)]
struct Row {
    /// A gap, as JSON. Nothing else is set then.
    #[prost(string, tag = "16")]
    gap: String,
    #[prost(bytes = "vec", tag = "1")]
    id: Vec<u8>,
    /// Absent for an internal record.
    #[prost(int64, optional, tag = "2")]
    identity: Option<i64>,
    #[prost(int64, tag = "3")]
    sender: i64,
    #[prost(uint64, optional, tag = "4")]
    duration: Option<u64>,
    #[prost(bytes = "vec", tag = "5")]
    audit_id: Vec<u8>,
    #[prost(string, tag = "6")]
    method: String,
    /// Absent if it follows from the object.
    #[prost(string, optional, tag = "7")]
    path: Option<String>,
    #[prost(string, tag = "8")]
    query: String,
    #[prost(string, tag = "9")]
    verb: String,
    #[prost(uint32, optional, tag = "10")]
    status: Option<u32>,
    /// Group, version, resource, subresource, namespace, name and prefix.
    #[prost(string, repeated, tag = "11")]
    object: Vec<String>,
    #[prost(uint32, optional, tag = "12")]
    port: Option<u32>,
    #[prost(bool, tag = "13")]
    has_effects: bool,
    #[prost(message, repeated, tag = "14")]
    effects: Vec<RowEffect>,
    #[prost(bytes = "vec", tag = "15")]
    session: Vec<u8>,
    #[prost(string, tag = "17")]
    traceparent: String,
    #[prost(message, repeated, tag = "18")]
    possible_effects: Vec<RowEffect>,
    #[prost(string, repeated, tag = "19")]
    truncated: Vec<String>,
}

#[derive(Message)]
struct RowEffect {
    /// An index into [`OPS`].
    #[prost(uint32, tag = "1")]
    op: u32,
    /// Group, resource, namespace and name. Empty if it is the request's own object.
    #[prost(string, repeated, tag = "2")]
    object: Vec<String>,
    #[prost(string, tag = "3")]
    resource_version: String,
}

const OPS: [Op; 3] = [Op::Created, Op::Updated, Op::Deleted];
/// Starts a packed UUID. It occurs in no UTF-8.
const PACKED: u8 = 0xff;

fn pack(text: &str) -> Vec<u8> {
    match Uuid::try_parse(text) {
        Ok(id) if id.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text => {
            [&[PACKED], id.as_bytes().as_slice()].concat()
        }
        _ => text.into(),
    }
}

fn unpack(bytes: Vec<u8>) -> Result<String> {
    Ok(if let [PACKED, id @ ..] = bytes.as_slice() {
        Uuid::from_slice(id)?.to_string()
    } else {
        String::from_utf8(bytes)?
    })
}

fn usual_path(verb: &str, object: &ObjectRef) -> String {
    let key = object.key();
    let name = if verb == "create" && object.subresource.is_empty() { "" } else { &key.name };
    let root = if key.group.is_empty() { "api" } else { "apis" };
    let scope = if key.namespace.is_empty() { "" } else { "namespaces" };
    let parts = [root, &key.group, &object.version, scope, &key.namespace, &key.resource, name, &object.subresource];
    parts.iter().filter(|part| !part.is_empty()).fold(String::with_capacity(128), |path, part| path + "/" + part)
}

fn encode_effects(effects: &[Effect], own: Option<&ObjectKey>) -> Vec<RowEffect> {
    let encode = |Effect { op, object, resource_version }: &Effect| RowEffect {
        op: OPS.iter().position(|known| known == op).unwrap_or(0) as u32,
        object: if Some(object) == own {
            vec![]
        } else {
            [&object.group, &object.resource, &object.namespace, &object.name].map(String::clone).into()
        },
        resource_version: resource_version.clone(),
    };
    effects.iter().map(encode).collect()
}

fn decode_effects(effects: Vec<RowEffect>, own: Option<&ObjectRef>) -> Result<Vec<Effect>> {
    let decode = |row: RowEffect| {
        let object = match <[String; 4]>::try_from(row.object) {
            Ok([group, resource, namespace, name]) => ObjectKey { group, resource, namespace, name },
            Err(_) => own?.key(),
        };
        Some(Effect { op: *OPS.get(row.op as usize)?, object, resource_version: row.resource_version })
    };
    effects.into_iter().map(decode).collect::<Option<_>>().context("an effect is malformed")
}

fn sender(origin: &Origin, client: &Client) -> Shared {
    Shared::Sender(Sender {
        origin: origin.clone(),
        address: client.address,
        user_agent: client.user_agent.clone(),
        forwarded_for: client.forwarded_for.clone(),
        kubectl_command: client.kubectl_command.clone(),
    })
}

/// `share` gives the id of a shared value.
pub fn encode(record: &Record, mut share: impl FnMut(Shared) -> Result<i64>) -> Result<Vec<u8>> {
    let row = match record {
        Record::Gap(_) => Row { gap: serde_json::to_string(record)?, ..Row::default() },
        Record::Internal(internal) => Row {
            id: internal.id.into(),
            sender: share(sender(&internal.origin, &Client::default()))?,
            effects: encode_effects(&internal.effects, None),
            possible_effects: encode_effects(&internal.possible_effects, None),
            ..Row::default()
        },
        Record::Request(request) => {
            let (object, own) = (request.object.as_ref(), request.object.as_ref().map(ObjectRef::key));
            let identity = Identity {
                user: request.user.clone(),
                impersonated: request.impersonated.clone(),
                certificate: request.client_cert.clone(),
            };
            let parts = |o: &ObjectRef| {
                [&o.group, &o.version, &o.resource, &o.subresource, &o.namespace, &o.name, &o.generate_name]
                    .map(String::clone)
                    .into()
            };
            Row {
                gap: String::new(),
                id: request.id.into(),
                identity: Some(share(Shared::Identity(identity))?),
                sender: share(sender(&request.origin, &request.client))?,
                duration: request.duration_micros,
                audit_id: pack(&request.audit_id),
                method: request.method.clone(),
                path: object
                    .is_none_or(|object| usual_path(&request.verb, object) != request.path)
                    .then(|| request.path.clone()),
                query: request.query.clone(),
                verb: request.verb.clone(),
                status: request.status.map(u32::from),
                object: object.map(parts).unwrap_or_default(),
                port: request.client.port.map(u32::from),
                has_effects: request.effects.is_some(),
                effects: encode_effects(request.stored(), own.as_ref()),
                session: pack(&request.client.kubectl_session),
                traceparent: request.client.traceparent.clone(),
                possible_effects: encode_effects(&request.possible_effects, own.as_ref()),
                truncated: request.truncated.clone(),
            }
        }
    };
    Ok(row.encode_to_vec())
}

pub fn decode(time: Time, body: &[u8], mut shared: impl FnMut(i64) -> Result<Shared>) -> Result<Record> {
    let row = Row::decode(body)?;
    if !row.gap.is_empty() {
        return Ok(serde_json::from_str(&row.gap)?);
    }
    let object = <[String; 7]>::try_from(row.object).ok();
    let object = object.map(|[group, version, resource, subresource, namespace, name, generate_name]| ObjectRef {
        group,
        version,
        resource,
        subresource,
        namespace,
        name,
        generate_name,
    });
    let (effects, possible_effects) =
        (decode_effects(row.effects, object.as_ref())?, decode_effects(row.possible_effects, object.as_ref())?);
    let (id, schema) = (Uuid::from_slice(&row.id)?, Default::default());
    Ok(match (shared(row.sender)?, row.identity.map(shared).transpose()?) {
        (Shared::Sender(Sender { origin, .. }), None) => {
            Record::Internal(Internal { schema, id, time, origin, effects, possible_effects })
        }
        (
            Shared::Sender(Sender { origin, address, user_agent, forwarded_for, kubectl_command }),
            Some(Shared::Identity(identity)),
        ) => Record::Request(Request {
            schema,
            id,
            time,
            duration_micros: row.duration,
            origin,
            audit_id: unpack(row.audit_id)?,
            method: row.method,
            path: row.path.or_else(|| Some(usual_path(&row.verb, object.as_ref()?))).unwrap_or_default(),
            query: row.query,
            verb: row.verb,
            status: row.status.map(u16::try_from).transpose()?,
            object,
            user: identity.user,
            impersonated: identity.impersonated,
            client_cert: identity.certificate,
            client: Client {
                address,
                port: row.port.map(u16::try_from).transpose()?,
                user_agent,
                forwarded_for,
                kubectl_command,
                kubectl_session: unpack(row.session)?,
                traceparent: row.traceparent,
            },
            effects: row.has_effects.then_some(effects),
            possible_effects,
            truncated: row.truncated,
        }),
        _ => anyhow::bail!("its caller is malformed"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text() -> impl Strategy<Value = String> {
        prop_oneof![
            "",
            "",
            "a",
            "namespaces",
            "create",
            "/api/a/a",
            "\\PC{0,8}",
            "[0-9a-fA]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}"
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_request_comes_back_whole(
            names in prop::array::uniform7(text()),
            texts in prop::array::uniform9(text()),
            flags in any::<[bool; 4]>(),
            number in any::<u16>(),
            noise in any::<Vec<u8>>(),
        ) {
            let [group, version, resource, subresource, namespace, name, generate_name] = names;
            let [verb, path, query, audit_id, kubectl_session, user_agent, traceparent, method, other] = texts;
            let object = ObjectRef { group, version, resource, subresource, namespace, name, generate_name };
            let effects = [object.key(), ObjectKey { name: other.clone(), ..object.key() }]
                .map(|object| Effect { op: Op::Deleted, object, resource_version: other.clone() });
            let record = Record::Request(Request {
                time: Time(5), verb, path, query, audit_id, method,
                object: flags[0].then_some(object),
                status: flags[1].then_some(number),
                duration_micros: flags[1].then_some(0),
                impersonated: flags[2].then(|| Arc::new(User { name: other.clone(), ..User::default() })),
                client: Client { port: Some(number), kubectl_session, user_agent, traceparent, ..Client::default() },
                effects: flags[3].then(|| effects[..usize::from(number % 3)].to_vec()),
                possible_effects: effects.to_vec(),
                truncated: vec![other],
                ..Request::default()
            });
            let mut table = vec![];
            let body = encode(&record, |shared| { table.push(shared); Ok(table.len() as i64 - 1) }).unwrap();
            let lookup = |id: i64| table.get(id as usize).cloned().context("no such row");
            prop_assert_eq!(&decode(Time(5), &body, lookup).unwrap(), &record);
            prop_assert!(decode(Time(5), &noise, lookup).ok() != Some(record));
        }
    }
}
