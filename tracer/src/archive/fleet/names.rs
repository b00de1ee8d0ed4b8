//! The clusters of a database, and which of the recorded names stand for the same one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;

use super::nodes::SILENCE;
use crate::{
    clickhouse::{Client, Parameters, Rows},
    record::Time,
};

/// A cluster's captures all get their new name within this time.
const ROLLOUT: Duration = Duration::from_secs(3600);

/// What the coverage records under one name say.
pub struct Recorded {
    pub name: Arc<str>,
    pub authorities: Vec<String>,
    pub is_of_logs: bool,
    stores: Vec<i64>,
    since: Time,
    until: Time,
    is_in_use: bool,
}

/// Each cluster by its latest name, with all its names.
pub type Clusters = BTreeMap<Arc<str>, Vec<Recorded>>;

impl Recorded {
    /// Clusters may share an authority, and a name may be given by mistake. So one store must have had both names
    /// for the same authority, and the earlier name must have ended then.
    fn became(&self, later: &Self) -> bool {
        let has_ended = !self.is_in_use && self.since < later.since && self.until <= later.since.plus(ROLLOUT);
        has_ended
            && !self.authorities.is_empty()
            && self.authorities.iter().all(|own| later.authorities.contains(own))
            && self.stores.iter().any(|own| later.stores.contains(own))
    }
}

fn join(mut names: Vec<Recorded>) -> Clusters {
    names.sort_by_key(|recorded| recorded.since);
    let mut clusters = Vec::<Vec<Recorded>>::new();
    for recorded in names {
        match clusters.iter_mut().find(|names| names.last().is_some_and(|last| last.became(&recorded))) {
            Some(names) => names.push(recorded),
            None => clusters.push(vec![recorded]),
        }
    }
    clusters.into_iter().filter_map(|names| Some((names.last()?.name.clone(), names))).collect()
}

/// Also gives the time of the oldest record, of any cluster.
pub fn survey(client: &mut Client) -> Result<(Clusters, Option<Time>)> {
    let sql = format!(
        "SELECT cluster, groupUniqArrayIf(authority, authority != ''), max(position(record, '\"end-of-log\"') > 0),
             groupUniqArray(store), min(since), max(until), max(is_open AND received > now64(6) - {})
         FROM coverage FINAL WHERE kind = 'coverage' GROUP BY cluster",
        SILENCE.as_secs()
    );
    let names = client.select(&sql, &Parameters::default())?.all(|row| {
        Ok(Recorded {
            name: row.text()?.into(),
            authorities: row.array(Rows::text)?,
            is_of_logs: row.flag()?,
            stores: row.array(Rows::int64)?,
            since: row.time()?,
            until: row.time()?,
            is_in_use: row.flag()?,
        })
    })?;
    let mut row = client.select("SELECT min(time), count() FROM records", &Parameters::default())?;
    let (oldest, count) = (row.time()?, row.int64()?);
    Ok((join(names), (count > 0).then_some(oldest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `text` is `NAME:AUTHORITY:STORE:SINCE:UNTIL` in hours, with no end for one that is in use.
    fn clusters(text: &str) -> String {
        let recorded = |text: &str| {
            let [name, authority, store, since, until] = text.split(':').collect::<Vec<_>>()[..] else {
                panic!("{text}")
            };
            let time = |hours: &str| Time(hours.parse::<i64>().unwrap_or(99) * 3_600_000_000);
            Recorded {
                name: name.into(),
                authorities: authority.split_terminator(',').map(String::from).collect(),
                is_of_logs: false,
                stores: store.split(',').map(|store| store.parse().unwrap()).collect(),
                since: time(since),
                until: time(until),
                is_in_use: until.is_empty(),
            }
        };
        let names = |names: &Vec<Recorded>| names.iter().map(|own| &*own.name).collect::<Vec<_>>().join(">");
        join(text.split(' ').map(recorded).collect()).values().map(names).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_a_store_that_went_on_under_another_name_joins_two() {
        for (names, expected) in [
            ("ca:x:1:0:5 a:x:1:5:9 b:x:1,2:9:", "ca>a>b"),
            // Two clusters share an authority.
            ("ca:x:1:0:5 a:x:2:5:", "a ca"),
            ("ca:x:1,2:0:20 a:x:2:5:", "a ca"),
            ("ca:x:1,2:0: a:x:2:99:", "a ca"),
            // One cluster's agent had another's name by mistake.
            ("a:x,y:1,2:0:5 b:y:2:5:", "a b"),
            // The node went to a new cluster. Or one store has the logs of two.
            ("a:x:1:0:5 b:y:1:5:", "a b"),
            ("a::1:0:5 b::1:5:9", "a b"),
        ] {
            assert_eq!(clusters(names), expected, "{names}");
        }
    }
}
