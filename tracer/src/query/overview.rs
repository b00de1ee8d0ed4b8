//! What went on in a period: how much and when, who asked for which changes, and who was refused.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    causes::Budget,
    changes::{self, Changes},
    coverage::{Claim, Coverage},
    latest::{self, Tail},
    span::{self, Span, Writer, WriterKind},
};
use crate::{
    archive::{Archives, By, Filter, Row, Slices, allows},
    record::{Action, Time},
};

pub const SLICES: u16 = 120;
/// Each write in a page is followed back to its cause, which takes lookups.
const WRITES_IN_PAGE: u64 = 1000;
const PAGE_BUDGET: Budget = Budget { fetches: 250, records: 60_000 };
/// To find what followed from some callers' writes, everybody's are followed back. That is done for about this many.
const MOST_WRITES_TO_SEARCH: u64 = 3000;
const SEARCH_BUDGET: Budget = Budget { fetches: 1000, records: 120_000 };

/// One layer of the chart of activity.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Layer {
    By(WriterKind),
    Refused,
}

pub struct Activity {
    pub span: Span,
    pub layers: BTreeMap<Layer, Slices>,
    /// Each with its number of requests: people first, and then the busiest.
    pub writers: Vec<(Writer, u64)>,
    /// How many requests are in none of these, since there were too many callers to tell apart.
    pub ungrouped: u64,
}

/// One page of what changed.
pub struct LatestChanges {
    pub changes: Changes,
    pub tail: Tail,
    /// The period has too many writes to search, so only the matching ones were read, and none that followed them.
    pub is_only_of_matches: bool,
}

pub struct Overview {
    pub activity: Activity,
    /// `None` if the question can match no change.
    pub latest: Option<LatestChanges>,
    /// The largest first, by [`REFUSALS_BY`].
    pub refusals: Vec<Row>,
    /// How many requests the activity is of, and how many the question leaves out as routine.
    pub requests: u64,
    pub routine: u64,
    pub coverage: Coverage,
}

pub const ACTIVITY_BY: [By; 4] = [By::User, By::Person, By::Impersonated, By::Action];
pub const REFUSALS_BY: [By; 6] = [By::User, By::Person, By::Impersonated, By::UserAgent, By::Status, By::Refusal];

impl Overview {
    /// Its own, and that of its changes.
    pub fn coverages(&self) -> Vec<&Coverage> {
        [&self.coverage].into_iter().chain(self.latest.as_ref().map(|latest| &latest.changes.coverage)).collect()
    }
}

fn activity(archives: &mut Archives, filter: &Filter) -> Result<Activity> {
    let span = Span::of(archives, filter);
    let counts = span::count(archives, filter, &span.grouping(&ACTIVITY_BY, SLICES))?;
    let mut layers = BTreeMap::<Layer, Slices>::new();
    let mut writers = BTreeMap::<Writer, u64>::new();
    for row in &counts.rows {
        let writer = Writer::in_key(&row.key);
        let is_refused = span::action_in(&row.key) == Action::Refused;
        let layer = if is_refused { Layer::Refused } else { Layer::By(writer.kind()) };
        layers.entry(layer).or_default().merge(&row.slices);
        *writers.entry(writer).or_default() += row.count;
    }
    let mut writers: Vec<_> = writers.into_iter().collect();
    writers.sort_by_key(|(writer, count)| (writer.kind(), std::cmp::Reverse(*count)));
    Ok(Activity { span, layers, writers, ungrouped: counts.ungrouped })
}

/// `before` is where the page after this one began.
fn latest_changes(archives: &mut Archives, asked: &Filter, before: Option<Time>, all: bool) -> Result<LatestChanges> {
    let asked = asked.clone().between(asked.since, before.or(asked.until));
    let all_writes = changes::looked_at(&asked);
    let mut matching = asked.clone().doing(&Action::CHANGES);
    matching.actions.retain(|action| allows(&asked.actions, |own| own == action));
    let page = |archives: &mut Archives, read: Filter, mut tail: Tail, budget| {
        let is_only_of_matches = read != all_writes;
        let since = tail.since.or(asked.since);
        let (read, asked) = (Filter { since, ..read }, Filter { since, ..asked.clone() });
        let mut changes = changes::among(archives, &read, &asked, &[], all, Some(budget))?;
        if changes.cut_at.is_some() {
            tail.since = changes.cut_at;
            tail.earlier += std::mem::take(&mut changes.earlier_writes);
        }
        anyhow::Ok(LatestChanges { changes, tail, is_only_of_matches })
    };
    if matching != all_writes {
        let tail = latest::tail(archives, &all_writes, MOST_WRITES_TO_SEARCH)?;
        let searched =
            tail.since.is_none().then(|| page(archives, all_writes.clone(), tail, SEARCH_BUDGET)).transpose()?;
        if let Some(whole) = searched.filter(|latest| latest.tail.since.is_none()) {
            return Ok(whole);
        }
    }
    let tail = latest::tail(archives, &matching, WRITES_IN_PAGE)?;
    page(archives, matching, tail, PAGE_BUDGET)
}

pub fn overview(archives: &mut Archives, asked: &Filter, before: Option<Time>, all: bool) -> Result<Overview> {
    let deeds = span::about_deeds(asked);
    let activity = activity(archives, &deeds)?;
    let refusals = match activity.layers.contains_key(&Layer::Refused) {
        true => {
            let refused = asked.clone().doing(&[Action::Refused]);
            span::count(archives, &refused, &activity.span.grouping(&REFUSALS_BY, 0))?.rows
        }
        false => vec![],
    };
    let latest = asked.may_match_a_change().then(|| latest_changes(archives, asked, before, all)).transpose()?;
    let requests = span::total(archives, &deeds)?;
    Ok(Overview {
        requests,
        routine: span::routine(archives, &deeds, requests)?,
        coverage: Coverage::with_fields(archives, &deeds, Claim::Requests)?,
        activity,
        latest,
        refusals,
    })
}
