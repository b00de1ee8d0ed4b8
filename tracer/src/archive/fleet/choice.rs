//! Which of a database's clusters a question is about.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Fleet, Retention,
    names::{Clusters, Recorded, survey},
};
use crate::{
    archive::{Archives, Pattern, ServerCount},
    clickhouse::{Client, Endpoint, schema},
    record::Time,
};

/// How long the first statements may take, which show whether the database answers at all. And any later one.
const FIRST_TIMEOUT: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(600);
const MOST_LISTED: usize = 20;

/// How many clusters a question is about, where the user has named none.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Breadth {
    /// It joins records into stories, which would be false across clusters.
    #[default]
    One,
    /// The current context's, or all if the database has none such.
    OneOrAll,
    All,
}

/// What says which clusters are meant.
pub struct Wish<'a> {
    pub names: &'a [Pattern],
    /// Those of the kubeconfig's cluster.
    pub authorities: &'a [Arc<str>],
    /// The user chose that cluster with a flag.
    pub is_explicit: bool,
    pub breadth: Breadth,
}

type Names = BTreeSet<Arc<str>>;

fn list(names: &Names) -> String {
    let first = names.iter().take(MOST_LISTED).map(|name| &**name).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MOST_LISTED) {
        0 => first,
        more => format!("{first} and {more} more, which `whodid top --by cluster` lists"),
    }
}

fn those_with(clusters: &Clusters, test: impl Fn(&Recorded) -> bool) -> Names {
    clusters.iter().filter(|(_, names)| names.iter().any(&test)).map(|(name, _)| name.clone()).collect()
}

/// A log's name for a cluster begins with its account or project, which may be left out.
fn is_named(recorded: &Recorded, pattern: &Pattern) -> bool {
    let short = recorded.name.rsplit('/').next().filter(|_| recorded.is_of_logs);
    pattern.matches(&recorded.name) || short.is_some_and(|name| pattern.matches(name))
}

impl Wish<'_> {
    fn is_own(&self, recorded: &Recorded) -> bool {
        recorded.authorities.iter().any(|own| self.authorities.iter().any(|other| **other == **own))
    }

    fn by_name(&self, clusters: &Clusters, all: &Names) -> Result<Names> {
        let mut chosen = Names::new();
        for pattern in self.names {
            let is_whole_name = |name: &&str| clusters.contains_key(*name);
            let named = match pattern.exact().filter(is_whole_name) {
                Some(name) => [name.into()].into(),
                None => those_with(clusters, |recorded| is_named(recorded, pattern)),
            };
            ensure!(!named.is_empty(), "no cluster matches --cluster-name {pattern}; the records are of {}", list(all));
            let is_ambiguous = pattern.exact().is_some() && named.len() > 1;
            ensure!(!is_ambiguous, "--cluster-name {pattern} could mean {}; give the whole name", list(&named));
            chosen.extend(named);
        }
        Ok(chosen)
    }

    fn choose(&self, clusters: &Clusters) -> Result<Names> {
        let (all, own) = (those_with(clusters, |_| true), those_with(clusters, |recorded| self.is_own(recorded)));
        let breadth = if self.is_explicit { Breadth::One } else { self.breadth };
        let choose = "choose with --cluster-name, where '*' takes them all";
        match (breadth, own.len()) {
            _ if !self.names.is_empty() => self.by_name(clusters, &all),
            (Breadth::All, _) | (Breadth::OneOrAll, 0) => Ok(all),
            (_, 1) => Ok(own),
            (_, 2..) => bail!("several clusters have the kubeconfig's certificate authority: {}; {choose}", list(&own)),
            _ if all.len() == 1 => Ok(all),
            _ if self.authorities.is_empty() => bail!("the records are of several clusters: {}; {choose}", list(&all)),
            _ => bail!("none of the database's clusters is known to be the kubeconfig's: {}; {choose}", list(&all)),
        }
    }
}

/// `until` is the end of the period that will be asked about.
pub fn open(endpoint: &Endpoint, timeout: Option<Duration>, wish: &Wish, until: Option<Time>) -> Result<Archives> {
    let failed = || format!("cannot ask {endpoint}");
    let mut client = Client::new(endpoint, timeout.unwrap_or(FIRST_TIMEOUT)).with_context(failed)?;
    let ttl = schema::check(&mut client).with_context(failed)?.ttl;
    let (mut clusters, oldest) = survey(&mut client).with_context(failed)?;
    client.timeout = client.timeout.max(TIMEOUT);
    ensure!(!clusters.is_empty(), "{endpoint} has no records yet; give a capture or `whodid import` --clickhouse");

    let chosen = wish.choose(&clusters)?;
    let other_clusters = clusters.extract_if(.., |name, _| !chosen.contains(name)).map(|(name, _)| name).collect();
    let recorded = || clusters.iter().flat_map(|(latest, names)| names.iter().map(move |own| (own, latest)));
    // The only cluster was taken for want of another, and the user may think that it is the current one.
    let was_taken = wish.names.is_empty() && wish.breadth != Breadth::All && chosen.len() == 1;
    let is_foreign = !wish.authorities.is_empty()
        && recorded().any(|(own, _)| !own.authorities.is_empty())
        && !recorded().any(|(own, _)| wish.is_own(own));
    let server_count = match is_foreign && chosen.len() == 1 && (was_taken || wish.is_explicit) {
        true => ServerCount::OtherCluster,
        false => ServerCount::NotAskedFor,
    };
    let names = recorded().map(|(own, latest)| (own.name.clone(), latest.clone())).collect();
    let archives = Archives::open(vec![Box::new(Fleet::new(client, Retention { ttl, oldest }, names))], until)?;
    Ok(Archives { clusters: chosen, other_clusters, server_count, ..archives })
}
