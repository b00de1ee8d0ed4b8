//! The time that a picture of an answer shows, and counts over it.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;

use super::top;
use crate::{
    archive::{Archives, By, Filter, GroupKey, Grouping, Row, Slices},
    k8s::actor::Actor,
    record::{Action, Record, Time},
};

/// Past this many groups, further ones are counted together.
const MOST_GROUPS: usize = 100_000;

/// What a picture shows unless the question names actions: all that changed an object or was kept from it, and exec.
pub const DEEDS: [Action; 10] = [
    Action::Created,
    Action::Updated,
    Action::Scaled,
    Action::Written,
    Action::Deleted,
    Action::DeletionAsked,
    Action::Evicted,
    Action::Refused,
    Action::Unknown,
    Action::Connected,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: Time,
    pub to: Time,
}

/// Matching requests, grouped, and counted in slices of time.
#[derive(Default)]
pub struct Counts {
    /// The largest first.
    pub rows: Vec<Row>,
    /// How many requests are in groups for which there was no room.
    pub ungrouped: u64,
}

/// Who wrote, as far as pictures tell callers apart.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Writer {
    /// Who authenticated. It is empty if nobody did, or nobody knows.
    pub user: String,
    /// The person behind that name, or else the name again.
    pub person: String,
    /// Whom they acted as, if anyone.
    pub impersonated: String,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum WriterKind {
    Person,
    Workload,
    Kubernetes,
    Unknown,
}

impl Writer {
    pub const KEYS: [By; 3] = [By::User, By::Person, By::Impersonated];

    pub fn in_key(key: &GroupKey) -> Self {
        let [user, person, impersonated] = Self::KEYS.map(|by| key.get(&by).cloned().unwrap_or_default());
        // The key's person may be the one who was acted as.
        Self { person: if person == impersonated { user.clone() } else { person }, user, impersonated }
    }

    pub fn of(record: &Record) -> Self {
        Self::in_key(&crate::archive::Tally::key(&Self::KEYS, record, None))
    }

    /// Without whom they acted as.
    pub fn authenticated(self) -> Self {
        Self { impersonated: String::new(), ..self }
    }

    /// The name by which a filter selects this writer most closely.
    pub fn closest_name(&self) -> &str {
        if self.impersonated.is_empty() { &self.person } else { &self.impersonated }
    }

    /// A gateway that acts as a person counts as that person, as it does for `--humans`.
    pub fn kind(&self) -> WriterKind {
        let acts_as_person = !self.impersonated.is_empty() && Actor::named(&self.impersonated) == Actor::Person;
        match Actor::named(&self.user) {
            _ if self.user.is_empty() => WriterKind::Unknown,
            _ if acts_as_person => WriterKind::Person,
            Actor::Person => WriterKind::Person,
            Actor::ServiceAccount => WriterKind::Workload,
            _ => WriterKind::Kubernetes,
        }
    }
}

/// The action in a group's key.
pub fn action_in(key: &GroupKey) -> Action {
    let is_named = |action: &&Action| key.get(&By::Action).is_some_and(|word| word == action.word());
    <Action as strum::VariantArray>::VARIANTS.iter().find(is_named).copied().unwrap_or(Action::Unknown)
}

/// The same question, about [`DEEDS`] unless it names actions, verbs or statuses.
pub fn about_deeds(asked: &Filter) -> Filter {
    let is_open = asked.actions.is_empty() && asked.verbs.is_empty() && asked.statuses.is_empty();
    if is_open { asked.clone().doing(&DEEDS) } else { asked.clone() }
}

impl Span {
    /// The period that was asked for, from the oldest kept data to the present where it is open. It is never empty.
    pub fn of(archives: &Archives, filter: &Filter) -> Self {
        let extents = archives.members.iter().map(|member| &member.extent);
        let beginnings = extents.filter_map(|extent| Some(extent.stretches.first()?.from.max(extent.kept_since)));
        let to = filter.until.unwrap_or(Time::MAX).min(archives.present());
        let from = filter.since.or(beginnings.min().filter(|begins| *begins < to));
        let from = from.unwrap_or(to.minus(Duration::from_secs(60)));
        Self { from, to: to.max(from.plus(Duration::from_millis(1))) }
    }

    /// When the slice with this number begins, if there are `slices`.
    pub fn start_of(&self, slice: u16, slices: u16) -> Time {
        self.from.plus(self.to.since(self.from).mul_f64(f64::from(slice) / f64::from(slices)))
    }

    pub fn grouping(&self, by: &[By], slices: u16) -> Grouping {
        Grouping { from: self.from, to: self.to, slices, ..Grouping::untimed(by.to_vec()) }
    }

    /// All matching requests, in so many slices.
    pub fn slices(&self, archives: &mut Archives, filter: &Filter, slices: u16) -> Result<Slices> {
        Ok(count(archives, filter, &self.grouping(&[], slices))?.rows.pop().unwrap_or_default().slices)
    }
}

pub fn count(archives: &mut Archives, filter: &Filter, grouping: &Grouping) -> Result<Counts> {
    let sums = Mutex::new((HashMap::<GroupKey, Row>::new(), 0));
    top::tally(archives, filter, grouping, |rows| {
        let (groups, ungrouped) = &mut *sums.lock();
        for mut row in rows {
            match groups.len() < MOST_GROUPS || groups.contains_key(&row.key) {
                true => groups.entry(std::mem::take(&mut row.key)).or_default().add(&row),
                false => *ungrouped += row.count,
            }
        }
    })?;
    let (groups, ungrouped) = sums.into_inner();
    let mut rows: Vec<_> = groups.into_iter().map(|(key, row)| Row { key, ..row }).collect();
    rows.sort_unstable_by(|a, b| b.count.cmp(&a.count).then_with(|| a.key.cmp(&b.key)));
    Ok(Counts { rows, ungrouped })
}

/// How many requests match. The sum of groups may be more, since a request can fall into several.
pub fn total(archives: &mut Archives, filter: &Filter) -> Result<u64> {
    Ok(count(archives, filter, &Grouping::untimed(vec![]))?.total())
}

/// How many requests `filter` leaves out as routine, if it selects `shown`.
pub fn routine(archives: &mut Archives, filter: &Filter, shown: u64) -> Result<u64> {
    // To count those that changed a field, every one would have to be read.
    if !filter.without_routine || !filter.fields.is_empty() {
        return Ok(0);
    }
    let with_routine = Filter { without_routine: false, ..filter.clone() };
    Ok(total(archives, &with_routine)?.saturating_sub(shown))
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.ungrouped + self.rows.iter().map(|row| row.count).sum::<u64>()
    }
}
