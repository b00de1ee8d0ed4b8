//! What happened to other objects around one object's changes.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use crate::{
    archive::{Archives, Filter, Name, Pattern},
    k8s::resources,
    query::{
        causes::{definition_of, namespace_of},
        event::Event,
        log,
    },
    record::{Action, ObjectKey, Outcome, Record, Time, Verb},
};

/// With no `--since`, writes nearby are looked for this far back.
const NEARBY: Duration = Duration::from_secs(900);
/// The most records shown as possible attempts, and as writes nearby.
const MOST_SHOWN: usize = 10;

/// The last writes to other objects in the namespace, in the period or else in its last minutes.
pub fn nearby(archives: &mut Archives, asked: &Filter) -> Result<Vec<Record>> {
    let since = asked.since.unwrap_or_else(|| asked.until.unwrap_or(archives.present()).minus(NEARBY));
    let filter = Filter { namespaces: asked.namespaces.clone(), verbs: Verb::WRITES.into(), ..Filter::default() };
    let mut records = archives.newest(&filter.between(Some(since), asked.until), 20 * MOST_SHOWN)?;
    let own = asked.without_callers();
    records.retain(|record| {
        let object = record.request().and_then(|request| request.object.as_ref());
        object.is_some_and(|object| object.resource != "events") && !own.matches(record)
    });
    Ok(records.split_off(records.len().saturating_sub(MOST_SHOWN)))
}

/// The first requests in a period to delete the object's namespace and its definition.
pub fn gone_parents(
    archives: &mut Archives,
    object: &ObjectKey,
    since: Option<Time>,
    until: Option<Time>,
) -> Result<Vec<Event>> {
    let namespace = (!object.namespace.is_empty()).then(|| namespace_of(object));
    let definition = resources::built_in(&object.group, &object.resource).is_none().then(|| definition_of(object));
    let mut deletions = vec![];
    for parent in namespace.into_iter().chain(definition).map(Arc::new) {
        let mut first = None;
        let filter = Filter::object(&parent).between(since, until).doing(&[Action::Deleted, Action::DeletionAsked]);
        log::stored(archives, &filter, |record| {
            let event = Event::new(Arc::new(record), parent.clone());
            first = first.take().or(event.chose_deletion().then_some(event));
            Ok(())
        })?;
        deletions.extend(first);
    }
    Ok(deletions)
}

/// The latest writes to the type and namespace that named no object, and may have been meant for one that `asked` names.
pub fn possible_attempts(archives: &mut Archives, asked: &Filter, name: &Pattern) -> Result<Vec<Record>> {
    let mut found = std::collections::VecDeque::new();
    log::stored(archives, &Filter { names: vec![Name::Missing], ..asked.clone() }, |record| {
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
