//! Matching requests, grouped and counted.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{archive::Archives, coverage::Coverage, filter::Filter};
use crate::{
    k8s,
    record::{ObjectKey, Op, Record, Time},
};

pub const BUCKETS: usize = 20;
/// Groups past this many are counted together.
const MOST_GROUPS: usize = 200_000;
const OTHERS: &str = "(others)";

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    User,
    Verb,
    Resource,
    Namespace,
    Name,
    NamePrefix,
    Status,
    UserAgent,
    SourceIp,
    Cert,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Grouping {
    pub by: Vec<By>,
    /// The period that the buckets divide.
    pub from: Time,
    pub to: Time,
}

type GroupKey = BTreeMap<By, String>;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// A value that is unknown or does not apply is empty.
    pub key: GroupKey,
    /// Requests.
    pub count: u64,
    /// Objects.
    pub created: u64,
    pub deleted: u64,
    /// Requests, over the whole period.
    pub per_minute: f64,
    /// Requests in equal parts of the period.
    pub buckets: [u64; BUCKETS],
}

#[derive(Serialize)]
pub struct Top {
    pub rows: Vec<Row>,
    pub coverage: Coverage,
}

#[derive(Default)]
pub struct Tally(HashMap<GroupKey, Row>);

/// What is left of a name without the suffix that the server or a counter added.
fn name_prefix(name: &str) -> &str {
    // The alphabet of k8s.io/apimachinery/pkg/util/rand.
    let is_generated = |suffix: &str| suffix.bytes().all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte));
    match name.split_at_checked(name.len().saturating_sub(5)) {
        Some((prefix, suffix)) if !prefix.is_empty() && is_generated(suffix) => prefix,
        _ => name.trim_end_matches(|c: char| c.is_ascii_digit()),
    }
}

fn value(by: By, record: &Record, object: Option<&ObjectKey>) -> Option<String> {
    let request = record.request();
    Some(match by {
        By::User => request?.user.as_ref()?.name.clone(),
        By::Verb => request?.verb.clone(),
        By::Resource => k8s::qualified(&object?.group, &object?.resource),
        By::Namespace => object?.namespace.clone(),
        By::Name => object?.name.clone(),
        By::NamePrefix if object?.name.is_empty() => request?.object.as_ref()?.generate_name.clone(),
        By::NamePrefix => name_prefix(&object?.name).into(),
        By::Status => request?.status?.to_string(),
        By::UserAgent => request?.client.user_agent.clone(),
        By::SourceIp => request?.client.address?.to_string(),
        By::Cert => request?.client_cert.as_ref()?.sha256.clone(),
    })
}

impl Tally {
    /// A request that changed several objects counts once in each group that they fall into.
    pub fn count(&mut self, record: &Record, filter: &Filter, grouping: &Grouping) {
        let key = |object: Option<&ObjectKey>| {
            grouping.by.iter().map(|by| (*by, value(*by, record, object).unwrap_or_default())).collect::<GroupKey>()
        };
        let mut groups = BTreeMap::<GroupKey, Row>::new();
        for effect in record.effects().iter().filter(|effect| filter.selects(effect)) {
            let row = groups.entry(key(Some(&effect.object))).or_default();
            row.created += u64::from(effect.op == Op::Created);
            row.deleted += u64::from(effect.op == Op::Deleted);
        }
        if groups.is_empty() {
            groups.insert(
                key(record.request().and_then(|request| Some(request.object.as_ref()?.key())).as_ref()),
                Row::default(),
            );
        }
        let share = record.time().since(grouping.from).as_secs_f64() / grouping.to.since(grouping.from).as_secs_f64();
        for (key, mut row) in groups {
            (row.count, row.buckets[((share * BUCKETS as f64) as usize).min(BUCKETS - 1)]) = (1, 1);
            self.add(key, &row);
        }
    }

    fn add(&mut self, mut key: GroupKey, row: &Row) {
        if self.0.len() >= MOST_GROUPS && !self.0.contains_key(&key) {
            key.values_mut().for_each(|value| *value = OTHERS.into());
        }
        let sum = self.0.entry(key).or_default();
        (sum.count, sum.created, sum.deleted) =
            (sum.count + row.count, sum.created + row.created, sum.deleted + row.deleted);
        sum.buckets.iter_mut().zip(row.buckets).for_each(|(sum, count)| *sum += count);
    }

    pub fn groups(&self) -> usize {
        self.0.len()
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.0.into_iter().map(|(key, row)| Row { key, ..row }).collect()
    }
}

impl Extend<Row> for Tally {
    fn extend<T: IntoIterator<Item = Row>>(&mut self, rows: T) {
        rows.into_iter().for_each(|mut row| self.add(std::mem::take(&mut row.key), &row));
    }
}

pub fn top(archives: &mut Archives, filter: &Filter, by: &[By]) -> Result<Top> {
    let period = Coverage::of(archives, filter);
    let grouping = Grouping { by: by.to_vec(), from: period.from.max(period.kept_since), to: period.to };
    let tallies = archives.each(|member| {
        let (mut tally, mut after) = (Tally::default(), None);
        loop {
            let page = member.archive.tally(filter, &grouping, after, member.extent.last_seq)?;
            tally.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(tally);
            }
        }
    })?;
    let mut sum = Tally::default();
    sum.extend(tallies.into_iter().flat_map(Tally::into_rows));
    let mut rows = sum.into_rows();
    rows.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.key.cmp(&b.key)));
    let minutes = grouping.to.since(grouping.from).as_secs_f64().max(1.0) / 60.0;
    rows.iter_mut().for_each(|row| row.per_minute = row.count as f64 / minutes);
    Ok(Top { rows, coverage: Coverage::of(archives, filter) })
}
