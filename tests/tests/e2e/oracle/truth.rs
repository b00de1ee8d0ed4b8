//! Who did what: etcd's changes, joined with the requests that made them.

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;

use super::{
    etcd::{Change, Op},
    workload::{NAMESPACES, Request},
};

/// How far the agent's times, which it converts from the kernel's clock, may be from the test's.
pub const CLOCK_ERROR: SignedDuration = SignedDuration::from_millis(2);

/// A request, and all that it stored.
#[derive(Debug)]
pub struct Deed {
    pub request: Request,
    pub changes: Vec<Change>,
}

impl Deed {
    pub fn asks_deletion(&self) -> bool {
        self.request.verb.starts_with("delete")
    }

    /// The values of `--action` that select one of its changes.
    pub fn actions(&self, change: &Change) -> &'static [&'static str] {
        match change.op {
            Op::Created => &["created"],
            Op::Updated if self.asks_deletion() => &["deletion-asked", "deleted"],
            Op::Updated => &["updated"],
            Op::Deleted => &["deleted"],
        }
    }
}

/// Fails unless every change in the workload's namespaces has a request that explains it.
pub fn join(requests: Vec<Request>, changes: Vec<Change>) -> Result<Vec<Deed>> {
    let mut deeds: Vec<_> = requests.into_iter().map(|request| Deed { request, changes: vec![] }).collect();
    for change in changes.into_iter().filter(|change| NAMESPACES.contains(&change.namespace.as_str())) {
        let made_it = |deed: &&mut Deed| {
            deed.request.namespace == change.namespace && deed.request.revisions.contains(&change.revision)
        };
        let deed = deeds.iter_mut().find(made_it).with_context(|| format!("nobody made {change:?}"))?;
        let request = &deed.request;
        ensure!(
            request.status < 300
                && request.resource == change.resource
                && request.name.is_none_or(|name| name == change.name),
            "{request:?} cannot have made {change:?}"
        );
        deed.changes.push(change);
    }
    Ok(deeds)
}
