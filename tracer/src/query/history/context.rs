//! What happened to other objects around one object's changes.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{Event, events, last_deletion, latest};
use crate::{
    query::{
        archive::Archives,
        filter::{Filter, Type},
    },
    record::{ObjectKey, Record, Time},
};

/// A burst is looked for this far on each side, and a longer pause ends it.
const BURST_REACH: Duration = Duration::from_secs(120);
const BURST_PAUSE: Duration = Duration::from_secs(5);
const BURST_OBJECTS: usize = 10;
/// How long the garbage collector may take, and how far the clocks of two nodes may differ.
const COLLECTION_DELAY: Duration = Duration::from_secs(120);
const SKEW: Duration = Duration::from_secs(5);
const NEARBY: Duration = Duration::from_secs(900);
const CONTROLLERS: &str = "system:serviceaccount:kube-system:";

#[derive(Debug, Serialize)]
pub struct Burst {
    pub objects: usize,
    pub namespaces: usize,
    pub from: Time,
    pub to: Time,
}

/// The deletion of another object that led to this one's.
#[derive(Serialize)]
pub struct Cause {
    pub reason: Reason,
    pub object: ObjectKey,
    pub record: Record,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Namespace,
    Definition,
    /// whodid does not read owner references, so this is a guess from names and times.
    Owner,
}

/// The other objects of this type that the last writer changed at about the same time.
pub fn burst(archives: &mut Archives, object: &ObjectKey, events: &[Event]) -> Result<Option<Burst>> {
    let Some((time, Some(user))) =
        events.iter().rfind(|event| event.action.is_change()).map(|event| (event.time(), event.user()))
    else {
        return Ok(None);
    };
    let filter = Filter {
        users: vec![user.into()],
        types: vec![Type::new(&object.group, &object.resource)],
        ..Filter::default()
    };
    let mut changes: Vec<(Time, ObjectKey)> = vec![];
    archives.scan(&filter.clone().between(Some(time.minus(BURST_REACH)), Some(time.plus(BURST_REACH))), |record| {
        changes.extend(
            record
                .effects()
                .iter()
                .filter(|effect| filter.selects(effect))
                .map(|effect| (record.time(), effect.object.clone())),
        );
        let accepted = record
            .request()
            .filter(|request| request.effects.is_none() && request.succeeded() && crate::k8s::is_write(&request.verb));
        changes.extend(accepted.and_then(|request| Some((request.time, request.object.as_ref()?.key()))));
        Ok(())
    })?;
    let run = changes
        .chunk_by(|a, b| b.0.since(a.0) <= BURST_PAUSE)
        .find(|run| run.iter().any(|(at, _)| *at == time))
        .unwrap_or_default();
    let objects = run.iter().map(|(_, key)| key).collect::<HashSet<_>>();
    let namespaces = objects
        .iter()
        .map(|key| &key.namespace)
        .filter(|namespace| !namespace.is_empty())
        .collect::<HashSet<_>>()
        .len();
    let span = run.first().zip(run.last()).filter(|_| objects.len() >= BURST_OBJECTS);
    Ok(span.map(|(first, last)| Burst { objects: objects.len(), namespaces, from: first.0, to: last.0 }))
}

/// Who asked for the deletion that a controller, or the server itself, carried out.
pub fn cause(archives: &mut Archives, object: &ObjectKey, own: &[Event]) -> Result<Option<Cause>> {
    let Some((asked, _)) = last_deletion(own) else { return Ok(None) };
    let key = |group: &str, resource: &str, name: String| ObjectKey {
        group: group.into(),
        resource: resource.into(),
        namespace: String::new(),
        name,
    };
    let controller = asked.user().map(|user| user.strip_prefix(CONTROLLERS).unwrap_or(user));
    let (reason, parent) = match controller {
        None if asked.record.request().is_none() => (
            Reason::Definition,
            key("apiextensions.k8s.io", "customresourcedefinitions", format!("{}.{}", object.resource, object.group)),
        ),
        Some("namespace-controller") => (Reason::Namespace, key("", "namespaces", object.namespace.clone())),
        Some("generic-garbage-collector") => return owner(archives, object, asked.time()),
        _ => return Ok(None),
    };
    let before = events(archives, &parent, &Filter::object(&parent).between(None, Some(asked.time().plus(SKEW))))?;
    Ok(last_deletion(&before).map(|(asked, _)| Cause { reason, object: parent.clone(), record: asked.record.clone() }))
}

/// The latest deletion nearby that was not the collector's own. One whose name starts this
/// object's is preferred, since controllers name what they make after its owner.
fn owner(archives: &mut Archives, object: &ObjectKey, collected: Time) -> Result<Option<Cause>> {
    let filter = Filter {
        namespaces: vec![object.namespace.clone(), String::new()],
        verbs: vec!["delete".into(), "deletecollection".into()],
        ..Filter::default()
    };
    let mut best: Option<((bool, bool), Cause)> = None;
    archives.scan(
        &filter.clone().between(Some(collected.minus(COLLECTION_DELAY)), Some(collected.plus(SKEW))),
        |record| {
            let user = record.request().and_then(|request| request.user.as_ref()).map_or("", |user| &user.name);
            let carries_out = user.ends_with(":generic-garbage-collector") || user.starts_with("system:node:");
            let others = record
                .effects()
                .iter()
                .filter(|effect| !carries_out && filter.selects(effect) && effect.object != *object);
            let ranked = others
                .map(|effect| ((object.name.starts_with(&effect.object.name), record.time() <= collected), effect));
            if let Some((rank, effect)) = ranked.max_by_key(|(rank, _)| *rank)
                && rank != (false, false)
                && best.as_ref().is_none_or(|(best, _)| rank >= *best)
            {
                best = Some((
                    rank,
                    Cause { reason: Reason::Owner, object: effect.object.clone(), record: record.clone() },
                ));
            }
            Ok(())
        },
    )?;
    Ok(best.map(|(_, cause)| cause))
}

/// The last writes to other objects in the namespace, in the period or else in its last minutes.
pub fn nearby(archives: &mut Archives, object: &ObjectKey, asked: &Filter) -> Result<Vec<Record>> {
    let since = asked.since.unwrap_or_else(|| asked.until.unwrap_or_else(Time::now).minus(NEARBY));
    let filter =
        Filter { namespaces: vec![object.namespace.clone()], ..Filter::default() }.between(Some(since), asked.until);
    let is_write = |record: &Record| {
        record.request().is_some_and(|request| {
            crate::k8s::is_write(&request.verb)
                && request.object.as_ref().is_some_and(|object| object.resource != "events")
        })
    };
    latest(archives, &filter, is_write)
}
