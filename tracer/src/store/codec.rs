//! Turns records into rows and back. A row leaves out what it shares with others or would say twice.

use anyhow::{Result, bail};
use prost::Message;
use uuid::Uuid;

use super::{
    disk,
    effects::{decode_effects, own_object, write_effects},
    packed::unpack,
    parts::{self, Part, PartRef, Sender},
    wire::Wire,
};
use crate::{
    k8s::{self, uri},
    record::{
        Client, CredentialFlaw, Folded, Gap, GapCause, Internal, ObjectRef, Record, Refusal, Request, Review, Schema,
        Time, Verb,
    },
};

/// The ids of the parts that say who sent a record.
#[derive(Clone, Copy)]
pub struct Callers {
    /// An internal record has none.
    pub identity: Option<i64>,
    pub sender: i64,
}

/// The steps of the path that a row with none stands for. They are part of the format.
fn usual_steps<'a>(verb: &str, object: &'a ObjectRef) -> impl Iterator<Item = &'a str> + use<'a> {
    let [group, resource, namespace, name] = own_object(object);
    let name = if verb == "create" && object.subresource.is_empty() { "" } else { name };
    let root = if group.is_empty() { "api" } else { "apis" };
    let scope = if namespace.is_empty() { "" } else { "namespaces" };
    let steps = [root, group, &object.version, scope, namespace, resource, name, &object.subresource];
    steps.into_iter().filter(|step| !step.is_empty())
}

fn usual_path(verb: &str, object: &ObjectRef) -> String {
    usual_steps(verb, object).fold(String::with_capacity(128), |path, step| path + "/" + step)
}

fn has_usual_path(request: &Request, object: &ObjectRef) -> bool {
    let mut steps = usual_steps(request.verb.as_str(), object);
    steps.try_fold(&*request.path, |rest, step| rest.strip_prefix('/')?.strip_prefix(step)).is_some_and(str::is_empty)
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

/// Writes how a request was refused or reviewed.
pub fn write_outcome(out: &mut Wire, request: &Request) {
    if let Some(Refusal { reason, by, credential }) = &request.refusal {
        out.message(25, |out| {
            out.text(1, reason);
            out.text(2, by);
            credential.iter().for_each(|flaw| out.bytes(3, <&str>::from(*flaw)));
        });
    }
    request.review.iter().for_each(|review| out.bytes(26, <&str>::from(*review)));
}

fn write_request(out: &mut Wire, request: &Request, mut share: impl FnMut(PartRef) -> Result<i64>) -> Result<Callers> {
    // The patterns name every field, so that no new one is missed.
    #[rustfmt::skip]
    let Request {
        id, time, duration_micros, folded, origin, audit_id, method, path, query, verb, dry_run, status, replaces, object,
        user, impersonated, candidates, client_cert, client, mutated_by, effects, possible_effects, truncated,
        schema: _, review: _, refusal: _,
    } = request;
    #[rustfmt::skip]
    let Client {
        port, kubectl_session, traceparent, field_manager, address: _, user_agent: _, forwarded_for: _, kubectl_command: _,
    } = client;
    let object = object.as_ref();
    let identity = share(PartRef::Identity { user, impersonated, certificate: client_cert })?;
    let sender = share(PartRef::Sender(origin, client))?;
    out.bytes(1, id);
    out.number(2, identity.cast_unsigned());
    out.number(3, sender.cast_unsigned());
    out.optional_number(4, *duration_micros);
    out.packed(5, audit_id);
    out.text(6, method);
    if !object.is_some_and(|object| has_usual_path(request, object)) {
        out.bytes(7, path);
    }
    out.text(8, query);
    out.text(9, verb.as_str());
    out.optional_number(10, *status);
    if let Some(ObjectRef { group, version, resource, subresource, namespace, name, generate_name }) = object {
        let texts = [group, version, resource, subresource, namespace, name, generate_name];
        texts.iter().for_each(|text| out.bytes(11, text));
    }
    out.optional_number(12, *port);
    out.nonzero(13, effects.is_some());
    write_effects(out, 14, request.stored(), object, *time);
    out.packed(15, kubectl_session);
    out.text(17, traceparent);
    write_effects(out, 18, possible_effects, object, *time);
    truncated.iter().for_each(|field| out.bytes(19, field));
    out.optional_number(20, (*dry_run != uri::asks_dry_run(query)).then_some(*dry_run));
    if let Some(Folded { count, until }) = *folded {
        out.bytes(21, disk::Folded { count, until: until.0 }.encode_to_vec());
    }
    if !field_manager.is_empty() {
        out.bytes(23, if *field_manager == k8s::field_manager(request) { "" } else { field_manager });
    }
    mutated_by.iter().for_each(|name| out.bytes(24, name));
    write_outcome(out, request);
    for user in candidates {
        let id = share(PartRef::Identity { user: &Some(user.clone()), impersonated: &None, certificate: &None })?;
        out.number(27, id.cast_unsigned());
    }
    replaces.iter().for_each(|id| out.bytes(28, id));
    Ok(Callers { identity: Some(identity), sender })
}

/// Appends the record as a [`disk::Row`]. `share` gives the id of a part. Gaps and coverage records have no callers.
pub fn encode(
    record: &Record,
    body: &mut Vec<u8>,
    mut share: impl FnMut(PartRef) -> Result<i64>,
) -> Result<Option<Callers>> {
    let out = &mut Wire(body);
    match record {
        Record::Request(request) => return write_request(out, request, share).map(Some),
        Record::Internal(Internal { schema: _, id, time, origin, effects, possible_effects, truncated }) => {
            let sender = share(PartRef::Sender(origin, &Client::default()))?;
            out.bytes(1, id);
            out.number(3, sender.cast_unsigned());
            write_effects(out, 14, effects, None, *time);
            write_effects(out, 18, possible_effects, None, *time);
            truncated.iter().for_each(|field| out.bytes(19, field));
            return Ok(Some(Callers { identity: None, sender }));
        }
        Record::Gap(gap) => out.bytes(16, serde_json::to_string(&encode_gap(gap))?),
        Record::Coverage(stretch) => {
            let coverage = disk::Coverage {
                declaration: share(PartRef::Declaration(&parts::declaration(stretch)?))?,
                since: stretch.from.0,
                ended: stretch.end.map(|end| <&str>::from(end).into()),
            };
            out.bytes(1, stretch.id);
            out.bytes(22, coverage.encode_to_vec());
        }
    }
    Ok(None)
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
        Part::Identity(parts::Identity { user: Some(user), .. }) => Ok(user),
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
    use crate::record::{Certificate, Change, ChangeOp, Effect, ObjectKey, Op, Origin, Owner, User};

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
            let mut body = vec![];
            encode(&record, &mut body, |part| { table.push(part.to_part().to_json()?); Ok(table.len() as i64 - 1) }).unwrap();
            let lookup = |id: i64| Part::from_json(table.get(id as usize).context("no such row")?);
            let read = |body: &[u8]| decode(Time(5), disk::Row::decode(body)?, lookup);
            prop_assert_eq!(&read(&body).unwrap(), &record);
            prop_assert!(read(&noise).ok() != Some(record));
        }
    }
}
