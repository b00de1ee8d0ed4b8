//! What happened to other objects around one object's changes.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use serde::Serialize;

use super::{
    Event,
    life::Life,
    story::{Doubt, Headline, may_have_missed_a_life},
};
use crate::{
    archive::{Archives, Filter, Name, Pattern, Type},
    record::{Action, ObjectKey, Outcome, Record, Time, Verb},
};

/// A burst is looked for this far on each side, and a longer pause ends it.
const BURST_REACH: Duration = Duration::from_secs(120);
const BURST_PAUSE: Duration = Duration::from_secs(5);
const BURST_OBJECTS: usize = 10;
/// With no `--since`, writes nearby are looked for this far back.
const NEARBY: Duration = Duration::from_secs(900);
/// The most records shown as possible attempts, and as writes nearby.
const MOST_SHOWN: usize = 10;
const CONTROLLERS: &str = "system:serviceaccount:kube-system:";

#[derive(Debug, Serialize)]
pub struct Burst {
    pub objects: usize,
    pub namespaces: usize,
    pub from: Time,
    pub to: Time,
}

/// Why a controller, or the server itself, deleted an object.
#[derive(Debug)]
pub struct Cause {
    pub reason: Reason,
    /// The request to delete the other object, if the records show which one that was.
    pub evidence: Option<Event>,
    /// The object has not been removed yet.
    pub is_pending: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Namespace,
    Definition,
    /// Records have no owner references, so this never has evidence.
    Owner,
}

/// One change in a burst. It has hashes in place of names, since there may be very many.
struct Change {
    time: Time,
    object: u64,
    namespace: Option<u64>,
}

/// The other objects of this type that the same identity changed at about the same time as `last`.
pub fn burst(archives: &mut Archives, last: &Event) -> Result<Option<Burst>> {
    let Some(user) = last.user() else { return Ok(None) };
    let types = vec![Type::new(&last.object.group, &last.object.resource)];
    let filter = Filter { users: vec![Pattern::Is(user.into())], types, ..Filter::default() }
        .between(Some(last.time.minus(BURST_REACH)), Some(last.time.plus(BURST_REACH)));
    let hasher = RandomState::new();
    let change = |time, object: &ObjectKey| Change {
        time,
        object: hasher.hash_one((&object.namespace, &object.name)),
        namespace: (!object.namespace.is_empty()).then(|| hasher.hash_one(&object.namespace)),
    };
    let mut changes = vec![];
    archives.scan(&filter, |record| {
        // The filter also takes those who only acted as this user.
        let Some(request) =
            record.request().filter(|request| request.user.as_ref().is_some_and(|own| own.name == user))
        else {
            return Ok(());
        };
        changes.extend(
            filter.selected_effects(&record).map(|effect| change(effect.time.unwrap_or(request.time), &effect.object)),
        );
        let verdict = record.verdict();
        let accepted =
            request.object.as_ref().filter(|_| verdict.outcome == Outcome::Unproven && verdict.action.is_change());
        changes.extend(accepted.map(|object| change(request.time, &object.key())));
        Ok(())
    })?;
    changes.sort_unstable_by_key(|change| change.time);
    let mut runs = changes.chunk_by(|a, b| b.time.since(a.time) <= BURST_PAUSE);
    let run = runs.find(|run| run.iter().any(|change| change.time == last.time)).unwrap_or_default();
    let objects = run.iter().map(|change| change.object).collect::<HashSet<_>>().len();
    let namespaces = run.iter().filter_map(|change| change.namespace).collect::<HashSet<_>>().len();
    let span = run.first().zip(run.last()).filter(|_| objects >= BURST_OBJECTS);
    Ok(span.map(|(first, last)| Burst { objects, namespaces, from: first.time, to: last.time }))
}

/// Who asked for the deletion that a controller, or the server itself, carried out.
pub fn cause(archives: &mut Archives, headline: &Headline) -> Result<Option<Cause>> {
    match headline {
        Headline::Written { marked: Some(marked), .. } => {
            let cause = cause_of(archives, marked)?.filter(|cause| cause.evidence.is_some());
            Ok(cause.map(|cause| Cause { is_pending: true, ..cause }))
        }
        Headline::Deleted { deletion, doubt, .. }
        | Headline::Written { previous: deletion, previous_doubt: doubt, .. }
            if *doubt != Some(Doubt::MissedLife) =>
        {
            deletion.chosen().or(deletion.marked.as_ref()).map_or(Ok(None), |own| cause_of(archives, own))
        }
        _ => Ok(None),
    }
}

/// `own` is the event that began the object's deletion.
fn cause_of(archives: &mut Archives, own: &Event) -> Result<Option<Cause>> {
    let object = &own.object;
    let key = |group: &str, resource: &str, name| ObjectKey {
        group: group.into(),
        resource: resource.into(),
        namespace: String::new(),
        name,
    };
    let (reason, parent) = match own.user().and_then(|user| user.strip_prefix(CONTROLLERS)) {
        None if own.request().is_none() && own.is_on_custom_object() => {
            let name = format!("{}.{}", object.resource, object.group);
            (Reason::Definition, key("apiextensions.k8s.io", "customresourcedefinitions", name))
        }
        Some("namespace-controller") => (Reason::Namespace, key("", "namespaces", object.namespace.clone())),
        Some("generic-garbage-collector") => {
            return Ok(Some(Cause { reason: Reason::Owner, evidence: None, is_pending: false }));
        }
        _ => return Ok(None),
    };
    // The parent must have been on its way out at that moment: asked to go, and neither removed nor lost from sight since.
    let parent = Arc::new(parent);
    let is_earlier = |event: &Event| event.action.is_deletion() && !event.is_removal && event.precedes(own);
    let parents = Life::find(archives, &parent, None, is_earlier)?.map(|life| life.deletion).unwrap_or_default();
    let was_there = parents.removed.as_ref().is_none_or(|removed| own.precedes(removed));
    let evidence =
        parents.asked.filter(|asked| was_there && !may_have_missed_a_life(archives, &parent, asked.time, own.time));
    Ok(Some(Cause { reason, evidence, is_pending: false }))
}

/// The last writes to other objects in the namespace, in the period or else in its last minutes.
pub fn nearby(archives: &mut Archives, asked: &Filter) -> Result<Vec<Record>> {
    let since = asked.since.unwrap_or_else(|| asked.until.unwrap_or(archives.now()).minus(NEARBY));
    let filter = Filter { namespaces: asked.namespaces.clone(), verbs: Verb::WRITES.into(), ..Filter::default() };
    let mut records = archives.newest(&filter.between(Some(since), asked.until), 20 * MOST_SHOWN)?;
    let own = asked.without_callers();
    records.retain(|record| {
        let object = record.request().and_then(|request| request.object.as_ref());
        object.is_some_and(|object| object.resource != "events") && !own.matches(record)
    });
    Ok(records.split_off(records.len().saturating_sub(MOST_SHOWN)))
}

/// The latest writes to the type and namespace that named no object, and may have been meant for one that `asked` names.
pub fn possible_attempts(archives: &mut Archives, asked: &Filter, name: &Pattern) -> Result<Vec<Record>> {
    let mut found = std::collections::VecDeque::new();
    archives.scan(&Filter { names: vec![Name::Missing], ..asked.clone() }, |record| {
        let Some((request, object)) = record.request().and_then(|request| Some((request, request.object.as_ref()?)))
        else {
            return Ok(());
        };
        let verdict = record.verdict();
        let is_settled = request.succeeded() && request.effects.is_some() && !request.is_truncated("effects");
        let may_be_meant = match request.verb {
            _ if request.is_truncated("object.name") => !is_settled || verdict.outcome != Outcome::Stored,
            Verb::Create => {
                (!is_settled || verdict.outcome != Outcome::Stored)
                    && name.exact().is_none_or(|name| name.starts_with(&object.generate_name))
            }
            Verb::DeleteCollection => !is_settled || verdict.action == Action::DryRun,
            _ => false,
        };
        if may_be_meant && !asked.matches(&record) {
            found.push_back(record);
            found.drain(..found.len().saturating_sub(MOST_SHOWN));
        }
        Ok(())
    })?;
    Ok(found.into())
}
