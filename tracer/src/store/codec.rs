//! Turns records into rows and back. A row leaves out what it shares with others or would say twice.

use anyhow::{Result, bail};
use prost::Message;
use uuid::Uuid;

use super::{
    disk,
    effects::{decode_effects, encode_effects, own_object},
    packed::{pack, unpack},
    parts::{self, Identity, Part, Sender},
};
use crate::{
    k8s::{self, uri},
    record::{
        Client, CredentialFlaw, Folded, Gap, GapCause, Internal, ObjectRef, Origin, Record, Refusal, Request, Review,
        Schema, Time, Verb,
    },
};

/// The path that a row with none stands for. It is part of the format.
fn usual_path(verb: &str, object: &ObjectRef) -> String {
    let [group, resource, namespace, name] = own_object(object);
    let name = if verb == "create" && object.subresource.is_empty() { "" } else { name };
    let root = if group.is_empty() { "api" } else { "apis" };
    let scope = if namespace.is_empty() { "" } else { "namespaces" };
    let parts = [root, group, &object.version, scope, namespace, resource, name, &object.subresource];
    parts.iter().filter(|part| !part.is_empty()).fold(String::with_capacity(128), |path, part| path + "/" + part)
}

/// The value of a row's `time` column. Gaps and coverage go by their ends, so that they are pruned last.
pub fn row_time(record: &Record) -> Time {
    if record.is_activity() { record.time() } else { record.end() }
}

pub fn encode_gap(gap: &Gap) -> disk::Gap {
    disk::Gap {
        cluster: gap.cluster.as_deref().map(String::from),
        node: gap.node.to_string(),
        from: gap.from.timestamp(),
        to: gap.to.timestamp(),
        cause: Some(<&str>::from(gap.cause).into()),
        reason: gap.reason.clone(),
        lost: gap.lost,
    }
}

pub fn decode_gap(gap: disk::Gap) -> Gap {
    let cause = gap.cause.map_or_else(|| GapCause::of_reason(&gap.reason), |code| code.parse().unwrap_or_default());
    let known = Gap::new(&gap.node.into(), gap.from.into(), gap.to.into(), cause, gap.reason);
    Gap { cluster: gap.cluster.map(Into::into), lost: gap.lost, ..known }
}

fn sender(origin: &Origin, client: &Client) -> Part {
    Part::Sender(Sender {
        origin: origin.clone(),
        address: client.address,
        user_agent: client.user_agent.clone(),
        forwarded_for: client.forwarded_for.clone(),
        kubectl_command: client.kubectl_command.clone(),
    })
}

fn encode_request(request: &Request, mut share: impl FnMut(Part) -> Result<i64>) -> Result<disk::Row> {
    let object = request.object.as_ref();
    let identity = Identity {
        user: request.user.clone(),
        impersonated: request.impersonated.clone(),
        certificate: request.client_cert.clone(),
    };
    let texts = |ObjectRef { group, version, resource, subresource, namespace, name, generate_name }: &ObjectRef| {
        [group, version, resource, subresource, namespace, name, generate_name].map(String::clone).into()
    };
    let has_usual_path = object.is_some_and(|object| usual_path(request.verb.as_str(), object) == request.path);
    let candidates = request.candidates.iter().map(|user| {
        share(Part::Identity(Identity { user: Some(user.clone()), impersonated: None, certificate: None }))
    });
    Ok(disk::Row {
        id: request.id.into(),
        candidates: candidates.collect::<Result<_>>()?,
        review: request.review.map(|review| <&str>::from(review).into()),
        replaces: request.replaces.map(Into::into),
        replaced_by: None,
        identity: Some(share(Part::Identity(identity))?),
        sender: share(sender(&request.origin, &request.client))?,
        duration: request.duration_micros,
        audit_id: pack(&request.audit_id),
        method: request.method.clone(),
        path: (!has_usual_path).then(|| request.path.clone()),
        query: request.query.clone(),
        verb: request.verb.as_str().into(),
        status: request.status.map(u32::from),
        object: object.map(texts).unwrap_or_default(),
        port: request.client.port.map(u32::from),
        has_effects: request.effects.is_some(),
        effects: encode_effects(request.stored(), object, request.time),
        session: pack(&request.client.kubectl_session),
        gap: String::new(),
        traceparent: request.client.traceparent.clone(),
        possible_effects: encode_effects(&request.possible_effects, object, request.time),
        truncated: request.truncated.clone(),
        dry_run: (request.dry_run != uri::asks_dry_run(&request.query)).then_some(request.dry_run),
        folded: request.folded.map(|folded| disk::Folded { count: folded.count, until: folded.until.0 }),
        coverage: None,
        field_manager: Some(&request.client.field_manager)
            .filter(|name| !name.is_empty())
            .map(|name| if *name == k8s::field_manager(request) { String::new() } else { name.clone() }),
        mutated_by: request.mutated_by.clone(),
        refusal: request.refusal.clone().map(|Refusal { reason, by, credential }| disk::Refusal {
            reason,
            by,
            credential: credential.map(|flaw| <&str>::from(flaw).into()),
        }),
    })
}

/// `share` gives the id of a part.
pub fn encode(record: &Record, mut share: impl FnMut(Part) -> Result<i64>) -> Result<Vec<u8>> {
    let row = match record {
        Record::Request(request) => encode_request(request, share)?,
        Record::Internal(internal) => disk::Row {
            id: internal.id.into(),
            sender: share(sender(&internal.origin, &Client::default()))?,
            effects: encode_effects(&internal.effects, None, internal.time),
            possible_effects: encode_effects(&internal.possible_effects, None, internal.time),
            truncated: internal.truncated.clone(),
            ..disk::Row::default()
        },
        Record::Gap(gap) => disk::Row { gap: serde_json::to_string(&encode_gap(gap))?, ..disk::Row::default() },
        Record::Coverage(stretch) => disk::Row {
            id: stretch.id.into(),
            coverage: Some(disk::Coverage {
                declaration: share(Part::Declaration(parts::declaration(stretch)?))?,
                since: stretch.from.0,
                ended: stretch.end.map(|end| <&str>::from(end).into()),
            }),
            ..disk::Row::default()
        },
    };
    Ok(row.encode_to_vec())
}

/// `part` looks a part up by its id.
pub fn decode(time: Time, row: disk::Row, mut part: impl FnMut(i64) -> Result<Part>) -> Result<Record> {
    if !row.gap.is_empty() {
        return Ok(Record::Gap(decode_gap(serde_json::from_str(&row.gap)?)));
    }
    let id = Uuid::from_slice(&row.id)?;
    if let Some(coverage) = row.coverage {
        let Part::Declaration(declaration) = part(coverage.declaration)? else { bail!("its declaration is malformed") };
        return parts::stretch(id, &declaration, Time(coverage.since), time, coverage.ended.as_deref())
            .map(Record::Coverage);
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
    let effects = decode_effects(row.effects, object.as_ref(), time)?;
    let possible_effects = decode_effects(row.possible_effects, object.as_ref(), time)?;
    let schema = Schema::default();
    let truncated = row.truncated;
    let Part::Sender(Sender { origin, address, user_agent, forwarded_for, kubectl_command }) = part(row.sender)? else {
        bail!("its sender is malformed")
    };
    let identity = match row.identity.map(&mut part).transpose()? {
        None => {
            return Ok(Record::Internal(Internal { schema, id, time, origin, effects, possible_effects, truncated }));
        }
        Some(Part::Identity(identity)) => identity,
        Some(_) => bail!("its caller is malformed"),
    };
    let candidate = |id: i64| match part(id)? {
        Part::Identity(Identity { user: Some(user), .. }) => Ok(user),
        _ => bail!("a candidate is malformed"),
    };
    let mut request = Request {
        schema,
        id,
        time,
        duration_micros: row.duration,
        folded: row.folded.map(|folded| Folded { count: folded.count, until: Time(folded.until) }),
        origin,
        audit_id: unpack(row.audit_id)?,
        method: row.method,
        path: row.path.or_else(|| Some(usual_path(&row.verb, object.as_ref()?))).unwrap_or_default(),
        dry_run: row.dry_run.unwrap_or_else(|| uri::asks_dry_run(&row.query)),
        query: row.query,
        verb: Verb::from(row.verb.as_str()),
        status: row.status.map(u16::try_from).transpose()?,
        review: row.review.map(|code| code.parse().unwrap_or(Review::NotSeen)),
        replaces: row.replaces.as_deref().map(Uuid::from_slice).transpose()?,
        candidates: row.candidates.into_iter().map(candidate).collect::<Result<_>>()?,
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
            field_manager: String::new(),
        },
        mutated_by: row.mutated_by,
        refusal: row.refusal.map(|disk::Refusal { reason, by, credential }| Refusal {
            reason,
            by,
            credential: credential.map(|code| code.parse().unwrap_or(CredentialFlaw::Other)),
        }),
        effects: row.has_effects.then_some(effects),
        possible_effects,
        truncated,
    };
    request.client.field_manager = match row.field_manager {
        Some(name) if name.is_empty() => k8s::field_manager(&request),
        name => name.unwrap_or_default(),
    };
    Ok(Record::Request(request))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use anyhow::Context;
    use proptest::prelude::*;

    use super::*;
    use crate::record::{Certificate, Change, ChangeOp, Effect, ObjectKey, Op, Owner, User};

    fn text() -> impl Strategy<Value = String> {
        prop_oneof![
            "",
            "",
            "a",
            "namespaces",
            "create",
            "dryRun=All",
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
            flags in any::<[bool; 7]>(),
            number in any::<u16>(),
            noise in any::<Vec<u8>>(),
        ) {
            let [group, version, resource, subresource, namespace, name, generate_name] = names;
            let [verb, path, query, audit_id, kubectl_session, user_agent, traceparent, method, other] = texts;
            let [has_object, has_status, has_users, has_effects, has_times, dry_run, is_folded] = flags;
            let object = ObjectRef { group, version, resource, subresource, namespace, name, generate_name };
            let time = has_times.then_some(Time(number.into()));
            let changes = [("é", ChangeOp::Added), ("è", ChangeOp::Removed), ("", ChangeOp::Changed)].map(|(end, op)| Change {
                path: format!("{path}{end}"),
                op,
                from: has_users.then(|| other.as_str().into()),
                to: has_times.then(|| [number].into()),
            });
            let effects = [object.key(), ObjectKey { name: other.clone(), ..object.key() }]
                .map(|object| Effect {
                    resource_version: other.clone(),
                    time,
                    uid: audit_id.clone(),
                    owners: vec![Owner { kind: other.clone(), uid: query.clone(), controller: dry_run, ..Owner::default() }],
                    generation: has_times.then_some(0),
                    new_generation: has_users,
                    was_terminating: has_status,
                    release_status: method.clone(),
                    changes: has_object.then(|| changes[..usize::from(number % 4)].to_vec()),
                    changes_cut: is_folded,
                    ..Effect::new(Op::Deleted, object)
                });
            let extra = [(other.clone(), vec![path.clone()])].into();
            let user = User { name: other.clone(), uid: query.clone(), groups: vec![method.clone()], extra };
            let certificate = Certificate { subject: other.clone(), serial: verb.clone(), ..Certificate::default() };
            let record = Record::Request(Request {
                time: Time(5), verb: verb.as_str().into(), path, query, audit_id, method, dry_run,
                origin: Origin { cluster: has_users.then(|| other.as_str().into()), ..Origin::default() },
                folded: is_folded.then_some(Folded { count: number.into(), until: Time(9) }),
                object: has_object.then_some(object),
                status: has_status.then_some(number),
                duration_micros: has_status.then_some(0),
                review: has_times.then_some(Review::ConfirmedLater),
                replaces: has_effects.then_some(Uuid::max()),
                candidates: (0..number % 3).map(|_| Arc::new(user.clone())).collect(),
                impersonated: has_users.then(|| Arc::new(user)),
                client_cert: has_users.then(|| Arc::new(certificate)),
                client: Client { port: Some(number), kubectl_session, field_manager: if dry_run { user_agent.clone() } else { other.clone() }, user_agent, traceparent, ..Client::default() },
                mutated_by: vec![other.clone()],
                refusal: has_status.then(|| Refusal { by: other.clone(), credential: has_users.then_some(CredentialFlaw::TokenExpired), ..Refusal::default() }),
                effects: has_effects.then(|| effects[..usize::from(number % 3)].to_vec()),
                possible_effects: effects.to_vec(),
                truncated: vec![other],
                ..Request::default()
            });
            let mut table = vec![];
            let body = encode(&record, |part| { table.push(part.to_json()?); Ok(table.len() as i64 - 1) }).unwrap();
            let lookup = |id: i64| Part::from_json(table.get(id as usize).context("no such row")?);
            let read = |body: &[u8]| decode(Time(5), disk::Row::decode(body)?, lookup);
            prop_assert_eq!(&read(&body).unwrap(), &record);
            prop_assert!(read(&noise).ok() != Some(record));
        }
    }
}
