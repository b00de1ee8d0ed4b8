//! The entries of `changes`, one a line.

use std::collections::HashSet;

use super::{
    causes, fields,
    table::{Cell, Column},
    timeline::{Caller, Detail},
    words,
};
use crate::{
    query::{
        causes::End,
        changes::{Changes, Entry},
        event::Event,
        helm,
    },
    record::{Action, Outcome},
};

/// What one write did, in three parts: `asked to change`, `deployment web` and `: spec.replicas 3 → 0`.
pub struct Deed {
    /// It is empty, or ends with a space.
    pub verb: String,
    pub object: String,
    pub detail: String,
}

pub fn deed(write: &Event, with_namespace: bool, most_changes: usize) -> Deed {
    let object = match with_namespace {
        _ if write.object.name.is_empty() && write.action.is_deletion() => words::object(&write.object),
        // The name was in a body that was not read.
        _ if write.object.name.is_empty() => match &write.object.namespace[..] {
            "" => words::kind(&write.object),
            namespace => format!("{} in {namespace}", words::kind(&write.object)),
        },
        true => format!("{} {}", words::kind(&write.object), words::name(&write.object)),
        false => words::one_object(&write.object),
    };
    if let Some(effect) = write.admitted() {
        let detail = format!(" (not confirmed){}", fields::after_colon(effect, most_changes));
        return Deed { verb: format!("{} ", words::asked(write)), object, detail };
    }
    let changes =
        write.effect().filter(|_| !write.action.is_deletion()).map(|effect| fields::in_a_line(effect, most_changes));
    let verb = match (write.action, changes.unwrap_or_default()) {
        _ if write.removed_finalizer() => "took the last finalizer off",
        (Action::DeletionAsked, _) if write.outcome != Outcome::Stored => "asked to delete",
        (Action::DeletionAsked, _) => "deleted",
        (Action::Written, _) if write.creates() => "created",
        (Action::Written, _) if write.subresource() == "scale" => "asked to scale",
        (Action::Written, changes) if changes.is_empty() => "wrote to",
        (action, changes) if changes.is_empty() => action.word(),
        (_, changes) => return Deed { verb: String::new(), object, detail: format!(": {changes}") },
    };
    Deed { verb: format!("{verb} "), object, detail: String::new() }
}

/// Such as `upgrade of release shop to revision 2 (failed)`.
pub fn helm_operation(entry: &Entry) -> Option<String> {
    let lead = entry.lead();
    let (release, revision) = helm::revision_in(&lead.object)?;
    let operation = lead.stored_or_admitted().and_then(helm::operation);
    let last = entry.writes.iter().rfind(|write| write.object == lead.object).and_then(Event::stored_or_admitted);
    let status = last.map_or("", |effect| &effect.release_status);
    let status = if matches!(status, "" | "deployed") { String::new() } else { format!(" ({status})") };
    let doubt = |write: Option<&Event>| write.and_then(Event::admitted).map_or("", |_| " (not confirmed)");
    match operation {
        Some("uninstall") => Some(format!("helm uninstall {release}{}", doubt(entry.writes.last()))),
        _ if !helm::makes_revision(lead) => None,
        Some(operation) => {
            Some(format!("helm {operation} {release}, revision {revision}{status}{}", doubt(Some(lead))))
        }
        None => Some(format!("helm release {release}, revision {revision}{}", doubt(Some(lead)))),
    }
}

/// The entry's writes that are worth naming, those that say most first.
pub fn telling_writes(entry: &Entry) -> Vec<&Event> {
    let operation = helm_operation(entry);
    let mut writes: Vec<&Event> = vec![];
    for write in entry.writes.iter().filter(|write| operation.is_none() || helm::revision_in(&write.object).is_none()) {
        if !writes.iter().rev().take(8).any(|said| said.object == write.object && said.action == write.action) {
            writes.push(write);
        }
    }
    // A change with values says the most, and an object that came and went again, as a hook does, the least.
    let objects = |wanted: fn(&Event) -> bool| {
        entry.writes.iter().filter(|write| wanted(write)).map(|write| &write.object).collect::<HashSet<_>>()
    };
    let passing = &objects(|write| write.action == Action::Created) & &objects(|write| write.action.is_deletion());
    let has_values = |write: &Event| write.changes().iter().any(|change| change.from.is_some() && change.to.is_some());
    writes
        .sort_by_cached_key(|write| if has_values(write) { 0 } else { 1 + u8::from(passing.contains(&write.object)) });
    writes
}

/// What the entry did, in one line.
pub fn summary(entry: &Entry, with_namespace: bool, detail: Detail) -> String {
    let (operation, writes) = (helm_operation(entry), telling_writes(entry));
    let (most_writes, most_changes) = if detail.wide { (20, usize::MAX) } else { (2, 2) };
    let deeds = writes.iter().take(most_writes).map(|write| deed(write, with_namespace, most_changes));
    let mut parts: Vec<_> = deeds.map(|Deed { verb, object, detail }| format!("{verb}{object}{detail}")).collect();
    parts.extend(writes.len().checked_sub(most_writes).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    match operation {
        Some(operation) if parts.is_empty() => operation,
        Some(operation) => format!("{operation}: {}", parts.join("; ")),
        None => parts.join("; "),
    }
}

/// What began the entry, where that is not simply its caller.
pub fn origin(entry: &Entry) -> Option<String> {
    match &entry.end {
        End::Schedule(Some(job)) => Some(format!("schedule of {}", causes::owner(job))),
        End::Autoscaler => Some("autoscaler".into()),
        End::Expiry => Some("time to live".into()),
        End::NotSeen(_) => Some(format!("{} (cause not seen)", words::short_caller(&entry.lead().record))),
        End::Schedule(None) | End::Origin => None,
    }
}

fn who(entry: &Entry) -> Cell {
    origin(entry).map_or_else(|| Caller::of(&entry.lead().record, false).who, Cell::from)
}

pub fn columns(changes: &Changes, entries: &[Entry], detail: Detail) -> Vec<Column> {
    let with_namespace = !changes.is_of_one_namespace;
    let followed = entries.iter().map(|entry| match entry.followed.len() {
        0 => Cell::default(),
        count => Cell::from(words::count(count as u64, "object")).or_shorter(&count.to_string()),
    });
    let change = |entry: &Entry| {
        let cell = Cell::from(summary(entry, with_namespace, detail));
        // Where room is short, an operation and how it went matter more than its first object.
        helm_operation(entry).into_iter().fold(cell, |cell, operation| cell.or_shorter(&operation))
    };
    let callers: Vec<_> = entries.iter().map(|entry| Caller::of(&entry.lead().record, false)).collect();
    let columns = [
        Some(Column::of_times(&entries.iter().map(|entry| entry.writes[0].time).collect::<Vec<_>>())),
        Some(Column::new("WHO", entries.iter().map(who)).shortened_at(1)),
        Some(Column::new("CHANGE", entries.iter().map(change)).shortened_at(3)),
        Column::new("FOLLOWED", followed).shortened_at(1).if_any(),
        detail.wide.then(|| Column::new("FROM", callers.iter().map(|caller| &caller.from))),
        Column::new("CLIENT", callers.iter().map(|caller| &caller.client)).dropped_at(2).if_any(),
    ];
    columns.into_iter().flatten().collect()
}
