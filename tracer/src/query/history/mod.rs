//! Who created, changed and deleted one object.

mod action;
mod context;
mod patterns;

use anyhow::Result;
use serde::Serialize;

pub use self::{
    action::{Action, Event},
    context::{Burst, Cause, Reason},
    patterns::{Fight, Period},
};
use super::{
    archive::Archives,
    coverage::Coverage,
    filter::{Filter, Name},
    order,
};
use crate::record::{ObjectKey, Record};

/// The most records shown as possible attempts, and as writes nearby.
const MOST_CONTEXT: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub object: ObjectKey,
    /// Oldest first.
    #[serde(rename = "records")]
    pub events: Vec<Event>,
    /// Filters beyond the period hid some records.
    #[serde(skip)]
    pub is_narrowed: bool,
    /// These four are inferred.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fight: Option<Fight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<Burst>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Writes to this type and namespace that may have been meant for the object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible_attempts: Vec<Record>,
    /// These two are given if nobody tried in the period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_write: Option<Event>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nearby: Vec<Record>,
    pub coverage: Coverage,
}

fn events(archives: &mut Archives, object: &ObjectKey, filter: &Filter) -> Result<Vec<Event>> {
    let mut records = archives.collect(filter)?;
    order::by_version(&mut records, filter);
    Ok(records.into_iter().map(|record| Event::new(record, object)).collect())
}

/// The last few matches that `keep` accepts.
fn latest(archives: &mut Archives, filter: &Filter, keep: impl Fn(&Record) -> bool) -> Result<Vec<Record>> {
    let mut kept = std::collections::VecDeque::new();
    archives.scan(filter, |record| {
        if keep(&record) {
            kept.push_back(record);
            kept.drain(..kept.len().saturating_sub(MOST_CONTEXT));
        }
        Ok(())
    })?;
    Ok(kept.into())
}

/// The namespaces in which an object of this type and name has a history.
pub fn namespaces_with(archives: &mut Archives, object: &ObjectKey) -> Result<Vec<String>> {
    let (filter, mut found) =
        (Filter { namespaces: vec![], ..Filter::object(object) }, std::collections::BTreeSet::new());
    archives.scan(&filter, |record| {
        found.extend(
            record
                .effects()
                .iter()
                .filter(|effect| filter.selects(effect))
                .map(|effect| effect.object.namespace.clone()),
        );
        found.extend(record.request().and_then(|request| request.object.as_ref()).map(|asked| asked.key().namespace));
        Ok(())
    })?;
    Ok(found.into_iter().filter(|namespace| !namespace.is_empty()).collect())
}

/// `asked` gives the period, and may narrow the records further.
pub fn history(archives: &mut Archives, object: ObjectKey, asked: &Filter) -> Result<History> {
    let own = Filter::object(&object);
    let filter = Filter {
        types: own.types.clone(),
        namespaces: own.namespaces.clone(),
        names: own.names.clone(),
        ..asked.clone()
    };
    let events = events(archives, &object, &filter)?;
    let possible_attempts = latest(archives, &Filter { names: vec![Name::Missing], ..filter.clone() }, |record| {
        let Some((request, asked)) = record.request().and_then(|request| Some((request, request.object.as_ref()?)))
        else {
            return false;
        };
        let is_refused_create =
            request.verb == "create" && !request.succeeded() && object.name.starts_with(&asked.generate_name);
        let is_unclear_sweep =
            request.verb == "deletecollection" && (request.effects.is_none() || !request.truncated.is_empty());
        (is_refused_create || is_unclear_sweep) && !own.matches(record)
    })?;

    let (mut last_write, mut nearby) = (None, vec![]);
    if !events.iter().any(|event| event.action.is_attempt()) {
        let before = filter
            .since
            .map(|since| self::events(archives, &object, &own.clone().between(None, Some(since))))
            .transpose()?;
        last_write = before.into_iter().flatten().rfind(|event| event.action.is_change());
        nearby = context::nearby(archives, &object, &filter)?;
    }
    Ok(History {
        is_narrowed: filter != own.between(filter.since, filter.until),
        period: patterns::period(&events),
        fight: patterns::fight(&events),
        burst: context::burst(archives, &object, &events)?,
        cause: context::cause(archives, &object, &events)?,
        coverage: Coverage::of(archives, &filter),
        object,
        events,
        possible_attempts,
        last_write,
        nearby,
    })
}

/// The last deletion that nothing but a new create has followed: who first asked, and who removed
/// the object if that has happened.
pub fn last_deletion(events: &[Event]) -> Option<(&Event, Option<&Event>)> {
    let end = events.iter().rposition(|event| matches!(event.action, Action::Deleted | Action::DeleteAsked))?;
    let life = events[..end]
        .iter()
        .rposition(|event| matches!(event.action, Action::Created | Action::Deleted))
        .map_or(0, |start| start + 1);
    let asked = events[life..end].iter().find(|event| event.action == Action::DeleteAsked).unwrap_or(&events[end]);
    Some((asked, Some(&events[end]).filter(|event| event.action == Action::Deleted)))
}

#[cfg(test)]
mod tests;
