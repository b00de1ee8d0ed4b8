//! Which of the archives' clusters a question is about. Two are never mixed unless the user names both.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, bail};

use super::{Archives, Member, Pattern};
use crate::record::Stretch;

/// Stands for the records that name no cluster, among those of several that do.
const UNNAMED: &str = "unnamed";

/// How to choose among several clusters.
#[derive(Clone, Copy)]
pub(super) enum Choice<'a> {
    /// Those that the user named.
    Named(&'a [Pattern]),
    /// Nothing says which, so there must be only one.
    Only,
    /// In each archive the cluster that it records or recorded last, among those of these authorities if it has any.
    Current(&'a [Arc<str>]),
}

/// What is known of how the archives belong together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kinship {
    /// They are the agents that one cluster runs.
    OneCluster,
    /// They are stores, which may be of different clusters even where those share an authority.
    Unknown,
}

/// Knows which names stand for the same cluster.
struct Aliases {
    /// Each authority with a name that a user gave its cluster.
    given: BTreeSet<(Arc<str>, Arc<str>)>,
}

impl Aliases {
    fn of<'a>(members: impl IntoIterator<Item = &'a Member>) -> Self {
        let stretches: Vec<_> = members.into_iter().flat_map(|member| &member.extent.stretches).collect();
        let pairs =
            stretches.iter().filter_map(|stretch| stretch.authority.clone().zip(stretch.origin.cluster.clone()));
        let mut given: BTreeSet<_> = pairs.filter(|(authority, name)| authority != name).collect();
        // A name that has passed from one cluster to its neighbour does not make them one.
        given.retain(|(authority, name)| {
            let mut unnamed = stretches.iter().filter(|stretch| stretch.is_named(authority));
            !unnamed.any(|own| stretches.iter().any(|other| other.is_named(name) && other.ran_beside(own)))
        });
        Self { given }
    }

    /// The cluster of a stretch in `member`, or `None` if that archive names none.
    ///
    /// A name made from an authority gives way to the one name that a user has given that cluster.
    /// A stretch with no name, such as one of the first release, goes with the archive's first cluster.
    /// Among the logs of several clusters, nothing says which it is of, so it stays apart.
    fn cluster(&self, member: &Member, stretch: &Stretch) -> Option<Arc<str>> {
        let (logs, captures): (Vec<_>, Vec<_>) = match stretch.origin.cluster {
            Some(_) => (vec![], vec![stretch]),
            None => member.extent.stretches.iter().partition(|stretch| stretch.is_of_log()),
        };
        let mut of_logs = logs.iter().filter_map(|log| log.origin.cluster.as_ref());
        let recorded =
            captures.iter().find_map(|stretch| stretch.origin.cluster.as_ref()).or_else(|| of_logs.next())?;
        if captures.iter().all(|capture| capture.origin.cluster.is_none()) && of_logs.any(|other| other != recorded) {
            return Some(UNNAMED.into());
        }
        let given: Vec<_> = self.given.iter().filter(|(authority, _)| authority == recorded).collect();
        Some(if let [(_, name)] = given[..] { name.clone() } else { recorded.clone() })
    }
}

fn has_authority(stretch: &Stretch, authorities: &[Arc<str>]) -> bool {
    stretch.authority.as_ref().is_some_and(|own| authorities.contains(own))
}

impl Member {
    /// Whether it holds the cluster of one of `authorities`. `None` if either side names no authority.
    pub(super) fn holds(&self, authorities: &[Arc<str>]) -> Option<bool> {
        let stretches = &self.extent.stretches;
        let is_known = !authorities.is_empty() && stretches.iter().any(|stretch| stretch.authority.is_some());
        is_known.then(|| stretches.iter().any(|stretch| has_authority(stretch, authorities)))
    }

    /// The clusters that `choice` takes from this archive.
    fn chosen(&self, aliases: &Aliases, choice: Choice) -> BTreeSet<Arc<str>> {
        let mut stretches: Vec<_> = self.extent.stretches.iter().collect();
        if let Choice::Current(authorities) = choice
            && self.holds(authorities) == Some(true)
        {
            stretches.retain(|stretch| has_authority(stretch, authorities));
        }
        let is_recording = stretches.iter().any(|stretch| stretch.end.is_none());
        let latest = stretches.iter().map(|stretch| stretch.to).max();
        let is_chosen = |stretch: &&Stretch| match choice {
            Choice::Only => true,
            Choice::Named(patterns) => {
                let names = [aliases.cluster(self, stretch), stretch.origin.cluster.clone()];
                // A log's name for a cluster begins with its account or project, which may be left out.
                let short =
                    names.iter().flatten().filter(|_| stretch.is_of_log()).filter_map(|name| name.rsplit('/').next());
                let mut names = names.iter().flatten().map(|name| &**name).chain(short);
                names.any(|name| patterns.iter().any(|pattern| pattern.matches(name)))
            }
            Choice::Current(_) if is_recording => stretch.end.is_none(),
            Choice::Current(_) => Some(stretch.to) == latest,
        };
        stretches.into_iter().filter(is_chosen).filter_map(|stretch| aliases.cluster(self, stretch)).collect()
    }

    /// Takes the other clusters out of its extent and of all that it will be asked, and gives their names.
    fn restrict(&mut self, aliases: &Aliases, chosen: &BTreeSet<Arc<str>>) -> BTreeSet<Arc<str>> {
        let clusters: Vec<_> = self.extent.stretches.iter().map(|stretch| aliases.cluster(self, stretch)).collect();
        let others: BTreeSet<_> = clusters.iter().flatten().filter(|name| !chosen.contains(*name)).cloned().collect();
        if !others.is_empty() {
            let mut clusters = clusters.iter();
            self.extent
                .stretches
                .retain(|_| clusters.next().and_then(Option::as_ref).is_some_and(|name| chosen.contains(name)));
            let recorded =
                self.extent.stretches.iter().map(|stretch| stretch.origin.cluster.as_deref().unwrap_or_default());
            self.clusters = recorded.collect::<BTreeSet<_>>().into_iter().map(String::from).collect();
            self.extent
                .gaps
                .retain(|gap| gap.cluster.as_deref().is_none_or(|name| self.clusters.iter().any(|own| own == name)));
        }
        others
    }

    /// For an archive that joins a question late.
    pub(super) fn restrict_to_current(&mut self) {
        let aliases = Aliases::of([&*self]);
        self.restrict(&aliases, &self.chosen(&aliases, Choice::Current(&[])));
    }
}

impl Archives {
    pub(super) fn choose_clusters(&mut self, choice: Choice, kinship: Kinship) -> Result<()> {
        let aliases_for = |member| match kinship {
            Kinship::OneCluster => Aliases::of(&self.members),
            Kinship::Unknown => Aliases::of([member]),
        };
        let aliases: Vec<_> = self.members.iter().map(aliases_for).collect();
        let each = |choice: Choice| -> Vec<_> {
            self.members.iter().zip(&aliases).map(|(member, aliases)| member.chosen(aliases, choice)).collect()
        };
        let together = |choice: Choice| -> BTreeSet<_> { each(choice).into_iter().flatten().collect() };
        let all = together(Choice::Only);
        let list = all.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
        if let Choice::Named(patterns) = choice {
            match patterns.iter().find(|pattern| together(Choice::Named(std::slice::from_ref(pattern))).is_empty()) {
                Some(_) if all.is_empty() => bail!("these records name no cluster; leave out --cluster-name"),
                Some(pattern) => bail!("no cluster matches --cluster-name {pattern}; the records are of {list}"),
                None => {}
            }
        } else {
            // One cluster's servers may each have an authority of their own, and so their agents a name of their own.
            let is_ambiguous = match kinship {
                Kinship::OneCluster => each(choice).iter().any(|chosen| chosen.len() > 1),
                Kinship::Unknown => together(choice).len() > 1,
            };
            if is_ambiguous {
                bail!(
                    "the records are of several clusters: {list}; choose with --cluster-name, where '*' takes them all"
                );
            }
        }
        for (mut member, aliases) in std::mem::take(&mut self.members).into_iter().zip(aliases) {
            let chosen = member.chosen(&aliases, choice);
            let was_empty = member.extent.stretches.is_empty();
            self.other_clusters.extend(member.restrict(&aliases, &chosen));
            self.clusters.extend(chosen);
            // An archive that names no cluster stays, since it may be this one's.
            if was_empty || !member.extent.stretches.is_empty() {
                self.members.push(member);
            }
        }
        self.other_clusters.retain(|name| !self.clusters.contains(name));
        Ok(())
    }
}
