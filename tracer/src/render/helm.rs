//! A Helm release's answer, in sentences and as a table.

use super::{
    table::Column,
    timeline::Caller,
    words::{self, clock},
};
use crate::{
    query::helm::{Release, Revision},
    record::{Op, Record},
};

/// Such as `superseded, had failed`.
pub fn status(revision: &Revision) -> String {
    let had_failed = (revision.failed && revision.status != "failed").then_some("had failed");
    [revision.status.as_str()]
        .into_iter()
        .filter(|status| !status.is_empty())
        .chain(had_failed)
        .chain(revision.unconfirmed.then_some("not confirmed"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn sentences(release: &Release) -> Vec<String> {
    let name = &release.name;
    let by_and_at = |record: &Record| {
        let doubt = match record.request() {
            Some(request) if request.admitted().is_some() => " (admitted, not confirmed)",
            Some(request) if request.claimed() == Some(Op::Deleted) => " (accepted, not confirmed)",
            _ => "",
        };
        format!("by {} at {}{doubt}", words::person(record), clock(record.time()))
    };
    let among = if release.is_narrowed { "Among matching requests: " } else { "" };
    let mut text = vec![match release.revisions.last() {
        Some(newest) => {
            let how = if newest.operation == "rollback" { ", as a rollback" } else { "" };
            format!("{among}Revision {} of {name} was made {}{how}.", newest.revision, by_and_at(&newest.record))
        }
        None => format!(
            "{among}No revision of {name} was seen being made. Check its name and namespace with `helm list -A`."
        ),
    }];
    text.extend(match &release.revisions[..] {
        [.., newest] if newest.failed => Some("It failed.".into()),
        [.., newest] if newest.status.starts_with("pending") => Some(format!("It was last seen as {}.", newest.status)),
        [.., before, newest] if before.failed && before.install == newest.install => {
            Some(format!("Revision {}, made {}, had failed.", before.revision, by_and_at(&before.record)))
        }
        _ => None,
    });
    text.extend(release.uninstalls.last().map(|last| match release.is_uninstalled {
        true => format!("It was removed {}.", by_and_at(&last.record)),
        false => format!("An earlier install was removed {}.", by_and_at(&last.record)),
    }));
    if release.revisions.iter().any(|revision| revision.tiller) {
        text.push(
            "With Helm 2 the author is Tiller. The person who asked Tiller is not visible to the API server.".into(),
        );
    }
    text
}

pub struct Row<'a> {
    install: usize,
    /// `None` for an uninstall.
    pub revision: Option<&'a Revision>,
    pub record: &'a Record,
}

/// Oldest first.
pub fn rows(release: &Release) -> Vec<Row<'_>> {
    let made =
        release.revisions.iter().map(|made| Row { install: made.install, revision: Some(made), record: &made.record });
    let ended = release.uninstalls.iter().map(|end| Row { install: end.install, revision: None, record: &end.record });
    // The sort is stable, so each install's end comes after its revisions.
    let mut rows: Vec<_> = made.chain(ended).collect();
    rows.sort_by_key(|row| row.install);
    rows
}

/// Empty if there are no rows. With `tail`, only so many of the latest are given.
pub fn columns(release: &Release, tail: Option<usize>) -> Vec<Column> {
    let mut rows = rows(release);
    rows.drain(..rows.len().saturating_sub(tail.unwrap_or(usize::MAX)));
    let callers: Vec<_> = rows.iter().map(|row| Caller::of(row.record, false)).collect();
    let numbers = rows.iter().map(|row| row.revision.map_or("uninstalled".into(), |made| made.revision.to_string()));
    let columns = [
        Some(Column::new("REVISION", numbers)),
        Some(Column::of_times(&rows.iter().map(|row| row.record.time()).collect::<Vec<_>>())),
        Column::new("OPERATION", rows.iter().map(|row| row.revision.map_or("", |made| &made.operation))).if_any(),
        Column::new("STATUS", rows.iter().map(|row| row.revision.map(status).unwrap_or_default())).if_any(),
        Some(Column::new("AUTHOR", callers.iter().map(|caller| caller.who.clone())).shortened_at(3)),
        Column::new("FROM", callers.iter().map(|caller| &caller.from)).dropped_at(1).if_any(),
        Some(Column::new("CLIENT", callers.iter().map(|caller| &caller.client)).dropped_at(2)),
    ];
    columns.into_iter().flatten().filter(|_| !rows.is_empty()).collect()
}
