//! Who made each revision of a Helm release: whoever created the object that holds it.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::{
    coverage::{Claim, Coverage},
    event::Event,
    hints::{self, Hint},
    log, order,
};
use crate::{
    archive::{Archives, By, Filter, Name, Pattern, Type},
    k8s::split_revision,
    record::{Action, Effect, ObjectKey, Op, Record, Request},
};

/// Helm 3 puts this before a release's name, and Helm 2 nothing.
const PREFIX: &str = "sh.helm.release.v1.";

#[derive(Serialize)]
pub struct Revision {
    pub revision: u32,
    /// Counts the times that a release of this name was seen to be installed, from 1.
    pub install: usize,
    pub record: Record,
    /// The last status that its labels were seen to have, such as `deployed`, `failed` or `superseded`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub status: String,
    /// What made it, by the status that it began with: `install`, `upgrade` or `rollback`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operation: String,
    /// Its status has been `failed`, whatever it is now.
    pub failed: bool,
    /// The write that made it, or that gave it its status, is only known to have been admitted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
    /// With Helm 2 the caller is Tiller, and the person is not visible.
    pub tiller: bool,
}

/// The removal of the last revision that a release had.
pub struct Uninstall {
    pub install: usize,
    /// It marked the revision as uninstalled, as `--keep-history` does, and removed none.
    kept_history: bool,
    pub record: Record,
}

pub struct Release {
    pub name: String,
    pub revisions: Vec<Revision>,
    pub uninstalls: Vec<Uninstall>,
    /// Nothing was installed after the last of `uninstalls`.
    pub is_uninstalled: bool,
    /// Filters beyond the period hid some records.
    pub is_narrowed: bool,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

/// Follows a release's revisions as they come and go.
#[derive(Default)]
struct Lives {
    revisions: Vec<Revision>,
    uninstalls: Vec<Uninstall>,
    /// How many installs came before the current one.
    earlier_installs: usize,
    /// The current install's revisions that are known to exist, and the highest that it has had.
    alive: BTreeSet<u32>,
    highest: Option<u32>,
}

impl Lives {
    fn is_uninstalled(&self) -> bool {
        self.uninstalls.last().is_some_and(|last| last.install == self.earlier_installs + 1)
    }

    fn add(&mut self, record: &Record, effect: &Effect, revision: u32, tiller: bool) {
        let op = effect.op;
        let status = &effect.release_status;
        let unconfirmed = record.request().and_then(Request::admitted).is_some();
        let has_kept_history = self.is_uninstalled() && self.uninstalls.last().is_some_and(|last| last.kept_history);
        if has_kept_history && op == Op::Created && revision > 1 {
            self.earlier_installs += 1;
        } else if !has_kept_history && op != Op::Deleted && revision > 1 && self.is_uninstalled() {
            // The release goes on, so what looked like its end was Helm pruning a revision older than the recording.
            self.uninstalls.pop();
        }
        if op == Op::Created && revision == 1 && self.highest.take().is_some() {
            self.earlier_installs += 1;
            self.alive.clear();
        }
        self.highest = self.highest.max(Some(revision));
        let install = self.earlier_installs + 1;
        match op {
            Op::Created => self.revisions.push(Revision {
                revision,
                install,
                record: record.clone(),
                status: status.clone(),
                operation: operation(effect).unwrap_or_default().into(),
                failed: status == "failed",
                unconfirmed,
                tiller,
            }),
            Op::Updated => {
                if status == "uninstalled" && !self.is_uninstalled() {
                    self.uninstalls.push(Uninstall { install, kept_history: true, record: record.clone() });
                }
                if let Some(made) =
                    self.revisions.iter_mut().rfind(|made| (made.install, made.revision) == (install, revision))
                {
                    // If this write's labels were not read, the status is no longer known.
                    made.status.clone_from(status);
                    made.unconfirmed = unconfirmed;
                    made.failed |= status == "failed";
                }
            }
            Op::Deleted => {
                self.alive.remove(&revision);
                if self.alive.is_empty() && !self.is_uninstalled() {
                    self.uninstalls.push(Uninstall { install, kept_history: false, record: record.clone() });
                }
                return;
            }
        }
        self.alive.insert(revision);
    }
}

/// What a request that has no effects was admitted to do, or did by the word of its answer.
fn unproven_write(request: &Request) -> Option<Effect> {
    // kubectl asks for a delete's dry run in the body, which was not seen.
    let is_doubtful = request.verb.is_delete() && request.client.user_agent.starts_with("kubectl");
    let claimed = || Some(Effect::new(request.claimed().filter(|_| !is_doubtful)?, request.object.as_ref()?.key()));
    request.admitted().or(request.accepted()).cloned().or_else(claimed)
}

/// The release and the revision that an object holds, if it is one of Helm 3's or later.
pub fn revision_in(object: &ObjectKey) -> Option<(&str, u32)> {
    let is_storage = object.has_type("", "secrets") || object.has_type("", "configmaps");
    split_revision(object.name.strip_prefix(PREFIX).filter(|_| is_storage)?)
}

/// The operation that a revision's status says is under way.
pub fn operation(effect: &Effect) -> Option<&str> {
    match effect.release_status.as_str() {
        "uninstalling" => Some("uninstall"),
        status => status.strip_prefix("pending-"),
    }
}

pub fn makes_revision(write: &Event) -> bool {
    write.creates() && revision_in(&write.object).is_some()
}

pub fn is_uninstall(write: &Event) -> bool {
    revision_in(&write.object).is_some() && write.stored_or_admitted().and_then(operation) == Some("uninstall")
}

fn stored_as(stem: String, namespaces: Vec<Pattern>, asked: &Filter) -> Filter {
    let types = vec![Type::new("", "secrets"), Type::new("", "configmaps")];
    Filter { types, names: vec![Name::RevisionOf(stem)], namespaces, ..asked.clone() }
}

fn release_names(object_names: Vec<String>) -> BTreeSet<String> {
    let release = |name: &String| split_revision(name.strip_prefix(PREFIX)?).map(|(release, _)| release.to_owned());
    object_names.iter().filter_map(release).collect()
}

/// All releases that have records in the namespace. This reads all of the period.
pub fn releases(archives: &mut Archives, asked: &Filter) -> Result<BTreeSet<String>> {
    let names = vec![Pattern::parse(&format!("{PREFIX}*")).into()];
    let filter = Filter { names, ..stored_as(String::new(), asked.namespaces.clone(), asked) };
    hints::distinct(archives, &filter, By::Name).map(release_names)
}

/// `asked` has the namespace, and may narrow the answer further.
pub fn helm(archives: &mut Archives, name: &str, asked: &Filter) -> Result<Release> {
    let own = stored_as(format!("{PREFIX}{name}"), asked.namespaces.clone(), asked);
    // Tiller keeps every release in its own namespace.
    let of_tiller =
        stored_as(name.into(), [asked.namespaces.as_slice(), &[Pattern::parse("kube-system")]].concat(), asked);
    let mut lives = Lives::default();
    for (filter, tiller) in [(&of_tiller, true), (&own, false)] {
        // What came before the period, and what other callers did, decides what a removal meant.
        let whole = filter.without_callers().between(None, filter.until).doing(&Action::CHANGES);
        let mut records = vec![];
        log::as_written(archives, &whole, |record| {
            records.push(record);
            Ok(())
        })?;
        order::by_version(&mut records, &whole);
        for record in &records {
            let unproven = record.request().and_then(unproven_write);
            for effect in whole.selected_effects(record).chain(&unproven) {
                if let Some((_, revision)) = split_revision(&effect.object.name) {
                    lives.add(record, effect, revision, tiller);
                }
            }
        }
    }

    let is_unknown = lives.highest.is_none();
    let matches = |record: &Record| own.matches(record) || of_tiller.matches(record);
    let is_uninstalled = lives.is_uninstalled() && lives.uninstalls.last().is_some_and(|last| matches(&last.record));
    let Lives { mut revisions, mut uninstalls, .. } = lives;
    revisions.retain(|revision| matches(&revision.record));
    uninstalls.retain(|uninstall| matches(&uninstall.record));
    let mut hints = vec![];
    if is_unknown {
        hints.extend(hints::elsewhere(archives, &own)?);
        let near = hints::near(name, release_names(hints::recent_names(archives, &own)?));
        hints.extend((!near.is_empty()).then_some(Hint::NearNames(near)));
    } else if revisions.is_empty() {
        hints.extend(hints::near_users(archives, asked)?);
    }
    let is_narrowed = own != own.without_callers();
    let coverage = Coverage::of(archives, &own.doing(&[Action::Created, Action::Deleted]), Claim::Attempts);
    Ok(Release { name: name.into(), revisions, uninstalls, is_uninstalled, is_narrowed, hints, coverage })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is `+N` for a create, `~N` for an update or `-N` for a delete.
    fn lives(steps: &str) -> String {
        let mut lives = Lives::default();
        for step in steps.split(' ') {
            let (op, revision) = step.split_at(1);
            let op = [("+", Op::Created), ("~", Op::Updated), ("-", Op::Deleted)]
                .iter()
                .find(|(sign, _)| *sign == op)
                .unwrap()
                .1;
            lives.add(
                &Record::Gap(Default::default()),
                &Effect::new(op, ObjectKey::default()),
                revision.parse().unwrap(),
                false,
            );
        }
        let made = lives.revisions.iter().map(|made| format!("{}.{}", made.install, made.revision));
        made.chain(lives.uninstalls.iter().map(|end| format!("end-{}", end.install))).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_the_removal_of_the_last_revision_is_an_uninstall() {
        assert_eq!(lives("+1 +2 -1 -2 +1"), "1.1 1.2 2.1 end-1");
        assert_eq!(lives("+1 +2 -2 +2"), "1.1 1.2 1.2");
        // The release is older than the recording: Helm prunes its history, or it is uninstalled.
        assert_eq!(lives("-1 +11 ~10"), "1.11");
        assert_eq!(lives("~3 -1 -2 -3 +1"), "2.1 end-1");
    }
}
