//! Grouping and counting, which an archive does where its records are.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Filter, Slices};
use crate::{
    k8s,
    record::{Effect, ObjectKey, Op, Owner, Record, Request, Time, User},
};

pub const BUCKETS: usize = 20;
/// That of k8s.io/apimachinery/pkg/util/rand, with which the server completes a name.
pub(super) const GENERATED_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";

#[derive(
    Clone,
    Copy,
    Debug,
    Deserialize,
    Eq,
    Hash,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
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
    Cluster,
    Version,
    Pod,
    FieldManager,
    Refusal,
    Person,
    Impersonated,
    Action,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grouping {
    pub by: Vec<By>,
    /// The period that the buckets divide.
    pub from: Time,
    pub to: Time,
    /// With more than zero, each row is also counted in this many slices of the period.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub slices: u16,
    /// Each row says whose its object is. That needs the object's type and name among `by`.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub with_lineage: bool,
}

/// An object's uid and its managing owner, as one write showed them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Lineage {
    /// When that write arrived.
    pub time: Time,
    pub uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

/// A value that is unknown or does not apply is empty.
pub type GroupKey = BTreeMap<By, String>;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub key: GroupKey,
    /// How many requests there were.
    pub count: u64,
    /// How many objects they created, and how many they deleted or asked to. Whoever only finishes a deletion gets none.
    pub created: u64,
    pub deleted: u64,
    /// How many more creates and deletes were admitted or accepted, with no proof that they were stored.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub admitted_creates: u64,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub admitted_deletes: u64,
    /// The rate of requests over the whole period.
    pub per_minute: f64,
    /// The requests in equal parts of the period.
    pub buckets: [u64; BUCKETS],
    /// The topmost owner of the pod in its key, such as `Deployment/web`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// These two are given only if the grouping asks for them.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub slices: Slices,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<Lineage>>,
}

#[derive(Default)]
pub struct Tally(HashMap<GroupKey, Row>);

/// What is left of a name without the suffix that the server or a counter added.
pub(super) fn name_prefix(name: &str) -> &str {
    let is_generated = |suffix: &str| suffix.bytes().all(|byte| GENERATED_ALPHABET.as_bytes().contains(&byte));
    match name.split_at_checked(name.len().saturating_sub(5)) {
        Some((prefix, suffix)) if !prefix.is_empty() && is_generated(suffix) => prefix,
        _ => name.trim_end_matches(|c: char| c.is_ascii_digit()),
    }
}

fn value(by: By, record: &Record, object: Option<&ObjectKey>) -> Option<String> {
    let request = record.request();
    Some(match by {
        By::User => request?.user.as_ref()?.name.clone(),
        By::Person => {
            let named = request?.users().filter_map(User::person).last();
            named.or(request?.user.as_ref().map(|user| user.name.as_str()))?.into()
        }
        By::Impersonated => request?.impersonated.as_ref()?.person_or_name().into(),
        By::Action => object.map_or_else(|| record.verdict(), |key| record.verdict_on(key)).action.word().into(),
        By::Verb => request?.verb.to_string(),
        By::Resource => {
            object.map(|key| k8s::qualified(ObjectKey::stored_group(&key.group, &key.resource), &key.resource))?
        }
        By::Namespace => object?.namespace.clone(),
        By::Name => object?.name.clone(),
        By::NamePrefix if object?.name.is_empty() => request?.object.as_ref()?.generate_name.clone(),
        By::NamePrefix => name_prefix(&object?.name).into(),
        By::Status => request?.status?.to_string(),
        By::UserAgent => request?.client.user_agent.clone(),
        By::SourceIp => request?.client.address?.to_string(),
        By::Cert => request?.client_cert.as_ref()?.sha256.clone(),
        By::Cluster => record.cluster()?.to_string(),
        By::Version => request?.object.as_ref()?.version.clone(),
        By::Pod => request?.user.as_ref()?.pod()?.into(),
        // A record from before managers were noted has all that the name follows from.
        By::FieldManager if request?.client.field_manager.is_empty() => k8s::field_manager(request?),
        By::FieldManager => request?.client.field_manager.clone(),
        By::Refusal => {
            let refusal = request?.refusal.as_ref()?;
            let named = [&refusal.by, &refusal.reason].into_iter().find(|text| !text.is_empty());
            refusal.credential.map(<&str>::from).or(named.map(String::as_str))?.into()
        }
    })
}

impl Grouping {
    /// For a question that does not ask when.
    pub fn untimed(by: Vec<By>) -> Self {
        Self { by, from: Time(0), to: Time(0), slices: 0, with_lineage: false }
    }

    /// Which of so many equal parts of the period a time is in. A later time never has an earlier one.
    fn part(&self, time: Time, parts: usize) -> usize {
        let share = time.since(self.from).as_secs_f64() / self.to.since(self.from).as_secs_f64();
        ((share * parts as f64) as usize).min(parts - 1)
    }

    pub(super) fn bucket(&self, time: Time) -> usize {
        self.part(time, BUCKETS)
    }

    /// `None` unless slices are asked for.
    pub(super) fn slice(&self, time: Time) -> Option<u16> {
        (self.slices > 0).then(|| self.part(time, self.slices.into()) as u16)
    }
}

impl Lineage {
    /// `None` if the write did not show the object's owners.
    pub fn of(record: &Record, effect: &Effect) -> Option<Self> {
        let owner = effect.manager().cloned();
        (!effect.lacks_owners()).then(|| Self { time: record.time(), uid: effect.uid.clone(), owner })
    }

    /// That of the object of the group with this key, by one of the group's records.
    pub(super) fn in_group(record: &Record, key: &GroupKey) -> Option<Box<Self>> {
        let is_own = |effect: &&Effect| {
            [By::Name, By::Resource].iter().all(|by| value(*by, record, Some(&effect.object)).as_ref() == key.get(by))
        };
        Self::of(record, record.all_effects().filter(is_own).last()?).map(Box::new)
    }
}

impl Row {
    /// Adds the numbers of another row.
    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.created += other.created;
        self.deleted += other.deleted;
        self.admitted_creates += other.admitted_creates;
        self.admitted_deletes += other.admitted_deletes;
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, count)| *sum += count);
        if other.slices.iter().len() > 0 {
            self.slices.merge(&other.slices);
        }
        if other.lineage.as_ref().map(|own| own.time) > self.lineage.as_ref().map(|own| own.time) {
            self.lineage.clone_from(&other.lineage);
        }
    }
}

impl Tally {
    /// The group of what the record did to `object`.
    pub fn key(by: &[By], record: &Record, object: Option<&ObjectKey>) -> GroupKey {
        by.iter().map(|by| (*by, value(*by, record, object).unwrap_or_default())).collect()
    }

    /// A request that changed several objects counts once in each group that they fall into.
    pub fn count(&mut self, record: &Record, filter: &Filter, grouping: &Grouping) {
        let key = |object: Option<&ObjectKey>| Self::key(&grouping.by, record, object);
        let mut groups = BTreeMap::<GroupKey, Row>::new();
        // One request may mark a pod and then remove it.
        let mut deleted = HashSet::new();
        for (index, effect) in record.effects().iter().enumerate().filter(|(_, effect)| filter.selects(record, effect))
        {
            let row = groups.entry(key(Some(&effect.object))).or_default();
            row.created += u64::from(effect.op == Op::Created);
            row.deleted += u64::from(k8s::deletion::is_chosen(record, index) && deleted.insert(&effect.object));
            if grouping.with_lineage {
                row.lineage = Lineage::of(record, effect).map(Box::new);
            }
        }
        if groups.is_empty() {
            let asked = record.request().and_then(|request| Some(request.object.as_ref()?.key()));
            let admitted = record.request().and_then(Request::admitted).filter(|effect| !effect.was_terminating);
            let is_again = record.possible_effects().iter().any(|effect| effect.was_terminating);
            let claimed = record.request().and_then(Request::claimed).filter(|_| !is_again);
            let count = |op| u64::from(admitted.map(|effect| effect.op).or(claimed) == Some(op));
            let row =
                Row { admitted_creates: count(Op::Created), admitted_deletes: count(Op::Deleted), ..Row::default() };
            let key = key(asked.as_ref());
            let lineage = if grouping.with_lineage { Lineage::in_group(record, &key) } else { None };
            groups.insert(key, Row { lineage, ..row });
        }
        let bucket = grouping.bucket(record.time());
        for (key, mut row) in groups {
            row.count = record.count();
            row.buckets[bucket] = row.count;
            let sum = self.0.entry(key).or_default();
            sum.add(&row);
            if let Some(slice) = grouping.slice(record.time()) {
                sum.slices.add(slice, row.count);
            }
        }
    }

    pub fn groups(&self) -> usize {
        self.0.len()
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.0.into_iter().map(|(key, row)| Row { key, ..row }).collect()
    }
}
