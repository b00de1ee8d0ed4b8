//! Who created, changed and deleted one object, or each of those that a wildcard matches.

pub mod burst;
mod context;
mod period;
mod story;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;

use self::{burst::Burst, story::Teller};
pub use self::{
    period::{Period, Repeated, period},
    story::{Attempt, Doubt, Headline, Story},
};
use super::{
    causes::{Causes, End, Workload},
    coverage::{Claim, Coverage, Limit},
    event::Event,
    fight::{Fight, fight},
    hints::{self, Hint},
    log,
    minting::{self, RelatedFight},
    question::Asked,
    window::Window,
};
use crate::{
    archive::{Archives, Filter, LiveMetadata, Pattern},
    k8s::actor::Actor,
    record::{Action, ObjectKey, Record},
};

/// The workloads of this many of the latest callers' pods are looked up.
const MOST_PODS: usize = 10;
/// With a wildcard, this many objects are listed, and the latest few have their stories told.
const MOST_OBJECTS: usize = 10_000;
const MOST_STORIES: usize = 10;

/// The objects that a history is about.
pub struct Subject {
    pub group: String,
    pub resource: String,
    /// It is the empty name for a type that has no namespaces.
    pub namespace: Pattern,
    pub name: Pattern,
}

pub struct History {
    /// As it was asked for, with any wildcards.
    pub object: ObjectKey,
    /// The objects that match. `None` if there was no wildcard.
    pub matched: Option<Matched>,
    /// The one object's story, or those of the latest that match.
    pub stories: Vec<Story>,
    /// The latest events, oldest first, and how many came before them.
    pub events: Vec<Event>,
    pub earlier_events: u64,
    /// Filters beyond the period hid some records.
    pub is_narrowed: bool,
    /// Some request that matches changed an object or set out to.
    pub has_attempts: bool,
    /// The question names status writes or conflicts.
    pub asks_for_routine: bool,
    pub inferences: Inferences,
    /// Where the latest callers' pods belong.
    pub workloads: Vec<Workload>,
    /// What the object itself says, if its creation was not recorded.
    pub live: Option<LiveMetadata>,
    /// The later deletions of its namespace and its definition, where a log may not show that it went with them.
    pub gone_parents: Vec<Event>,
    /// Writes to this type and namespace that may have been meant for the object.
    pub possible_attempts: Vec<Record>,
    /// It is given if nobody tried in the period.
    pub last_write: Option<LastWrite>,
    /// These are given then too, and for a Secret or a ConfigMap that was never written again.
    pub nearby: Vec<Record>,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

pub struct Matched {
    pub objects: BTreeSet<Arc<ObjectKey>>,
    /// There were more than are listed.
    pub has_more: bool,
}

/// What the records suggest, and do not prove.
#[derive(Default)]
pub struct Inferences {
    pub period: Option<Period>,
    pub fight: Option<Fight>,
    pub burst: Option<Burst>,
    pub related_fights: Vec<RelatedFight>,
}

/// The last change before the period.
pub struct LastWrite {
    pub event: Event,
    /// No later one before the period can have been missed.
    pub is_surely_last: bool,
}

impl Subject {
    fn key(&self) -> ObjectKey {
        let Self { group, resource, namespace, name } = self;
        ObjectKey {
            group: group.clone(),
            resource: resource.clone(),
            namespace: namespace.to_string(),
            name: name.to_string(),
        }
    }

    fn is_one_object(&self) -> bool {
        self.namespace.exact().and(self.name.exact()).is_some()
    }
}

/// Reads one object's matching events, and hands each to `visit`.
fn tell(
    archives: &mut Archives,
    object: &Arc<ObjectKey>,
    filter: &Filter,
    mut visit: impl FnMut(Event) -> Result<()>,
) -> Result<Teller> {
    let mut teller = Teller::default();
    log::stored(archives, filter, |record| {
        let event = Event::new(Arc::new(record), object.clone());
        if !event.has_action_of(filter) {
            return Ok(());
        }
        teller.add(&event);
        visit(event)
    })?;
    Ok(teller)
}

fn last_write(archives: &mut Archives, object: &Arc<ObjectKey>, filter: &Filter) -> Result<Option<LastWrite>> {
    let Some(since) = filter.since else { return Ok(None) };
    let changes = Filter::object(object).doing(&Action::CHANGES);
    let Some(event) = tell(archives, object, &changes.clone().between(None, Some(since)), |_| Ok(()))?.last_change
    else {
        return Ok(None);
    };
    let between = Coverage::of(archives, &changes.between(Some(event.time.min(since)), Some(since)), Claim::Attempts);
    // Where writes are left out as a rule, the last one that was kept says nothing.
    let is_misleading = between.limits.iter().any(|limit| matches!(limit, Limit::Policy(_) | Limit::Dropped { .. }));
    Ok((!is_misleading).then_some(LastWrite { event, is_surely_last: between.is_complete() }))
}

/// The objects that match a wildcard, with their events.
fn gather(
    archives: &mut Archives,
    filter: &Filter,
    mut visit: impl FnMut(Vec<Event>) -> Result<()>,
) -> Result<Matched> {
    let mut matched = Matched { objects: BTreeSet::new(), has_more: false };
    log::stored(archives, filter, |record| {
        let events = Event::all_in(&Arc::new(record), filter);
        for event in &events {
            if matched.objects.len() < MOST_OBJECTS || matched.objects.contains(&event.object) {
                matched.objects.insert(event.object.clone());
            } else {
                matched.has_more = true;
            }
        }
        visit(events)
    })?;
    Ok(matched)
}

/// The stories of the objects that the latest `events` are of, oldest first.
fn latest_stories(causes: &mut Causes, events: &[Event], filter: &Filter) -> Result<Vec<Story>> {
    let mut latest: Vec<&Arc<ObjectKey>> = vec![];
    for event in events.iter().rev() {
        if latest.len() < MOST_STORIES && !event.object.name.is_empty() && !latest.contains(&&event.object) {
            latest.push(&event.object);
        }
    }
    let story = |object: &Arc<ObjectKey>| {
        let own = Filter::object(object);
        let own = Filter { namespaces: own.namespaces, names: own.names, ..filter.clone() };
        tell(causes.archives(), object, &own, |_| Ok(()))?.finish(causes, object.clone(), &own)
    };
    latest.into_iter().rev().map(story).collect()
}

fn workloads(causes: &mut Causes, stories: &[Story], events: &[Event]) -> Result<Vec<Workload>> {
    let origins = stories.iter().filter_map(|story| Some(story.chain.as_ref()?.first()));
    let callers = origins.chain(events.iter().rev()).filter_map(|event| event.request()?.user.as_ref());
    let mut seen = BTreeSet::new();
    let pods = callers.filter(|user| user.pod().is_some() && seen.insert((&user.name, user.pod())));
    pods.take(MOST_PODS).filter_map(|user| causes.workload(user).transpose()).collect()
}

impl Story {
    /// Whether it is of a Secret or a ConfigMap that somebody made, and that nobody has written since.
    /// Whoever asks about one of those expected a write, which may have gone to another object.
    fn awaits_rotation(&self) -> bool {
        let is_data = self.object.has_type("", "secrets") || self.object.has_type("", "configmaps");
        let is_nobodys =
            self.chain.as_ref().is_some_and(|chain| chain.links.is_empty() && matches!(chain.end, End::Origin));
        let is_first = matches!(&self.headline, Headline::Written { is_untouched: true, previous, .. } if previous.first().is_none());
        is_data && is_nobodys && is_first && self.attempts.is_empty()
    }

    /// Whether the object may still be there, from before the records.
    fn may_be_older(&self) -> bool {
        match &self.headline {
            Headline::None | Headline::Written { created: None, .. } => true,
            Headline::Written { .. } | Headline::Deleted { .. } => false,
        }
    }
}

/// `filter` selects the subject's records, and may narrow them. `visit` gets each record once, oldest first.
pub fn history(
    asked: &mut Asked,
    subject: &Subject,
    filter: &Filter,
    mut visit: impl FnMut(&Event) -> Result<()>,
) -> Result<History> {
    let key = Arc::new(subject.key());
    let mut causes = Causes::new(&mut asked.archives, filter.until);
    let mut window = Window::default();
    let mut has_attempts = false;
    let mut keep = |events: Vec<Event>| {
        events.last().map(&mut visit).transpose()?;
        has_attempts |= events.iter().any(Event::is_attempt);
        window.extend(events);
        Ok(())
    };
    let mut matched = None;
    let mut teller = None;
    match subject.is_one_object() {
        true => teller = Some(tell(causes.archives(), &key, filter, |event| keep(vec![event]))?),
        false => matched = Some(gather(causes.archives(), filter, keep)?),
    }
    let earlier_events = window.earlier;
    let events = window.into_events();

    let mut inferences = Inferences::default();
    let stories = match teller {
        Some(teller) => {
            inferences.period = period(&events);
            inferences.fight = fight(&events);
            inferences.burst = burst::burst(&mut causes, &events)?;
            vec![teller.finish(&mut causes, key.clone(), filter)?]
        }
        None => latest_stories(&mut causes, &events, filter)?,
    };
    let workloads = workloads(&mut causes, &stories, &events)?;

    let archives = &mut asked.archives;
    if let Some(created) =
        events.iter().rfind(|event| event.action == Action::Created && event.actor() != Actor::Person)
    {
        inferences.related_fights = minting::fights(archives, filter, created.time)?;
    }
    let is_narrowed = *filter != filter.without_callers();
    let only_story = stories.first().filter(|_| subject.is_one_object());
    let is_untried = only_story.is_some() && !has_attempts;
    let last_write = if is_untried { last_write(archives, &key, filter)? } else { None };
    let wants_nearby = is_untried || only_story.is_some_and(Story::awaits_rotation);
    let coverage = Coverage::with_fields(archives, filter, Claim::Attempts)?;
    let may_be_older = only_story.is_some_and(Story::may_be_older) && filter.until.is_none();
    let live = asked.context.as_ref().filter(|_| may_be_older).and_then(|context| context.metadata(&key));
    let may_have_gone_unseen = |story: &&Story| {
        coverage.limits.contains(&Limit::UnknownPolicy)
            && !is_narrowed
            && !matches!(story.headline, Headline::Deleted { .. })
    };
    let gone_parents = match only_story.filter(may_have_gone_unseen) {
        Some(story) => context::gone_parents(
            archives,
            &key,
            story.headline.event().map(|last| last.time).or(filter.since),
            filter.until,
        )?,
        None => vec![],
    };
    let is_unfiltered = !is_narrowed && filter.since.is_none();
    Ok(History {
        object: subject.key(),
        nearby: if wants_nearby { context::nearby(archives, filter)? } else { vec![] },
        possible_attempts: context::possible_attempts(archives, filter, &subject.name)?,
        hints: hints::for_requests(
            archives,
            filter,
            events.is_empty() && live.is_none() && (last_write.is_none() || is_narrowed),
        )?,
        // A filter may only have hidden the creation.
        live: live.filter(|live| is_unfiltered || live.created < coverage.kept_since),
        asks_for_routine: filter.asks_for_routine(),
        coverage,
        matched,
        stories,
        events,
        earlier_events,
        is_narrowed,
        has_attempts,
        inferences,
        workloads,
        gone_parents,
        last_write,
    })
}
