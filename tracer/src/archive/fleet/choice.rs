//! Which of a database's clusters a question is about.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use super::Fleet;
use crate::{
    archive::{
        Archives, Extent, Member, Pattern,
        clusters::{Choice, Kinship},
    },
    clickhouse::{Client, Endpoint, Parameters, Rows, schema},
    record::{Record, Stretch, Time},
};

/// How long the first statement may take, which shows whether the database answers at all. And any later one.
const FIRST_TIMEOUT: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(600);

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

/// The latest coverage record of each name and authority.
fn survey(client: &mut Client) -> Result<Vec<Stretch>> {
    let sql = "SELECT argMax(record, until) FROM coverage WHERE kind = 'coverage' GROUP BY cluster, authority";
    let texts = client.select(sql, &Parameters::default())?.all(Rows::bytes)?;
    let stretch = |json: &Vec<u8>| match serde_json::from_slice(json) {
        Ok(Record::Coverage(stretch)) => Some(stretch),
        _ => None,
    };
    Ok(texts.iter().filter_map(stretch).collect())
}

impl Wish<'_> {
    /// The names to choose by, and whether they may come to several clusters. With none, there must be only one.
    fn patterns(&self, stretches: &[Stretch]) -> (Vec<Pattern>, bool) {
        let is_own = |stretch: &&Stretch| stretch.authority.as_ref().is_some_and(|own| self.authorities.contains(own));
        let names = stretches.iter().filter(is_own).filter_map(|stretch| stretch.origin.cluster.as_deref());
        let own: Vec<_> = names.map(|name| Pattern::Is(name.into())).collect();
        match self.breadth {
            _ if !self.names.is_empty() => (self.names.into(), true),
            _ if self.is_explicit => (own, false),
            Breadth::All => (vec![Pattern::parse("*")], true),
            Breadth::OneOrAll if own.is_empty() => (vec![Pattern::parse("*")], true),
            Breadth::OneOrAll | Breadth::One => (own, false),
        }
    }
}

/// `until` is the end of the period that will be asked about.
pub fn open(endpoint: &Endpoint, timeout: Option<Duration>, wish: &Wish, until: Option<Time>) -> Result<Archives> {
    let failed = || format!("cannot ask {endpoint}");
    let mut client = Client::new(endpoint, timeout.unwrap_or(FIRST_TIMEOUT)).with_context(failed)?;
    let ttl = schema::check(&mut client).with_context(failed)?.ttl;
    let stretches = survey(&mut client).with_context(failed)?;
    client.timeout = client.timeout.max(TIMEOUT);

    let (patterns, may_be_several) = wish.patterns(&stretches);
    let choice = if patterns.is_empty() || stretches.is_empty() { Choice::Only } else { Choice::Named(&patterns) };
    let all = Box::new(Fleet::new(client.clone(), ttl, vec![]));
    let members = vec![Member::new(all, Extent { stretches, ..Extent::default() })];
    let mut chosen = Archives { members, ..Archives::default() };
    chosen.choose_clusters(choice, Kinship::Unknown)?;
    let names = chosen.clusters.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
    ensure!(
        may_be_several || chosen.clusters.len() <= 1,
        "several clusters have the kubeconfig's certificate authority: {names}; choose with --cluster-name"
    );
    // Also where there is only one, since another's records may have come before its first coverage record.
    let recorded: BTreeSet<_> = chosen.stretches().filter_map(|stretch| stretch.origin.cluster.as_deref()).collect();
    let recorded: Vec<String> = recorded.into_iter().map(String::from).collect();
    ensure!(!recorded.is_empty(), "{endpoint} has no records yet; give a capture or `whodid import` --clickhouse");
    let archives = Archives::open(vec![Box::new(Fleet::new(client, ttl, recorded))], until)?;
    Ok(Archives { clusters: chosen.clusters, other_clusters: chosen.other_clusters, ..archives })
}
