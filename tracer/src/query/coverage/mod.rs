//! How much of a question an answer can speak for. It goes only by what the captures declared.

mod census;
mod holes;
mod limit;
mod logs;
mod nodes;
mod overlap;
mod passed_on;
mod reach;
mod scope;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;

pub use self::{
    limit::{LeftOut, Limit, Note},
    scope::Claim,
};
use self::{reach::Outside, scope::Scope};
use crate::{
    archive::{Archives, Extent, Filter, Grouping, Name, ServerCount},
    pipeline::policy::Policy,
    record::{Gap, Proof, Reach, Source, Stretch, TEXT_BYTES, Time},
};

/// Agents that are installed together, or prune by one retention, begin within this of each other.
const TOGETHER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct Coverage {
    pub view: View,
    pub from: Time,
    /// It is no later than where every capture that goes on has vouched.
    pub to: Time,
    /// The question gave the period an end, and that is before the present.
    pub is_bounded: bool,
    /// When the oldest kept data begins.
    pub kept_since: Time,
    pub gaps: Vec<Gap>,
    pub limits: Vec<Limit>,
    pub notes: Vec<Note>,
}

/// Whose records an answer is from.
#[derive(Debug, Default)]
pub struct View {
    pub clusters: BTreeSet<Arc<str>>,
    pub servers: BTreeSet<Server>,
    /// The cluster was asked how many API servers it has.
    pub is_counted: bool,
}

#[derive(Debug, Eq, Ord, PartialEq, PartialOrd, serde::Serialize)]
pub struct Server {
    pub node: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Arc<str>>,
    pub source: Source,
}

impl View {
    pub fn nodes(&self) -> BTreeSet<&str> {
        self.servers.iter().map(|server| &*server.node).collect()
    }
}

fn begins(extent: &Extent) -> Option<Time> {
    Some(extent.stretches.first()?.from.max(extent.kept_since))
}

fn captured_since(extent: &Extent) -> Option<Time> {
    Some(extent.stretches.iter().find(|stretch| !stretch.is_of_log())?.from.max(extent.kept_since))
}

/// The present for an archive. Its clock may have been set back, and that must hide none of its gaps.
fn horizon(extent: &Extent) -> Time {
    let starts = extent.stretches.iter().map(|stretch| stretch.from);
    starts.chain(extent.gaps.iter().map(|gap| gap.to)).fold(extent.now, Time::max)
}

/// A coverage in the making.
struct Assessment<'a> {
    scope: Scope<'a>,
    coverage: Coverage,
    limiting: LeftOut,
    harmless: LeftOut,
    unconfirmed: BTreeSet<String>,
    /// When the first capture's records begin, if there are any beside logs.
    captured_since: Option<Time>,
}

impl Coverage {
    pub fn of(archives: &Archives, filter: &Filter, claim: Claim) -> Self {
        let mut extents = vec![];
        for Extent { nodes, .. } in archives.members.iter().map(|member| &member.extent) {
            // A node that joined later does not move the beginning of the history.
            extents.extend(nodes.iter().filter(|node| node.joined.is_none()).map(|node| &node.extent));
        }
        if extents.is_empty() {
            extents.extend(archives.members.iter().map(|member| &member.extent));
        }
        let mut assessment = Assessment::new(&extents, archives.now(), Scope { filter, claim });
        for silent in &archives.silent {
            assessment.limit(Limit::Silent { archive: silent.name.clone(), error: silent.error.clone() });
        }
        for member in &archives.members {
            match member.extent.nodes.as_slice() {
                [] => assessment.add_archive(member.name(), &member.extent),
                nodes => assessment.add_nodes(&member.name(), nodes),
            }
            if let rows @ 1.. = member.unreadable.max(member.extent.unreadable) {
                assessment.limit(Limit::Unreadable { archive: member.name(), rows });
            }
        }
        assessment.add_view(archives);
        assessment.add_overlap(archives);
        assessment.finish()
    }

    /// As [`Self::of`]. If the question goes by what was stored, this also counts the writes that may have matched unseen.
    pub fn with_fields(archives: &mut Archives, filter: &Filter, claim: Claim) -> Result<Self> {
        let writes = AtomicU64::new(0);
        if !filter.fields.is_empty() {
            let unread = Filter { fields: vec![], lacking_changes: true, ..filter.clone() };
            let grouping = Grouping::untimed(vec![]);
            archives.tally(&unread, &grouping, |rows| {
                writes.fetch_add(rows.iter().map(|row| row.count).sum(), Ordering::Relaxed);
            })?;
        }
        let mut coverage = Self::of(archives, filter, claim);
        let is_said = coverage.limits.iter().any(|limit| matches!(limit, Limit::UnknownFields { .. }));
        if let (writes @ 1.., false) = (writes.into_inner(), is_said) {
            coverage.limits.push(Limit::UnreadChanges { writes });
        }
        let is_said = is_said || coverage.limits.iter().any(|limit| matches!(limit, Limit::UnprovenWrites { .. }));
        if !is_said && let writes @ 1.. = passed_on::count(archives, filter, claim)? {
            coverage.limits.push(Limit::PassedOn { writes });
        }
        Ok(coverage)
    }

    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty() && self.limits.is_empty()
    }
}

impl<'a> Assessment<'a> {
    fn new(extents: &[&Extent], now: Time, scope: Scope<'a>) -> Self {
        let beginnings = extents.iter().filter_map(|extent| begins(extent));
        let oldest = beginnings.clone().min().unwrap_or(now);
        let kept_since = beginnings.filter(|begins| begins.since(oldest) <= TOGETHER).max().unwrap_or(now);
        let until = scope.filter.until.filter(|until| *until < now);
        let to = until.unwrap_or(now);
        let from = scope.filter.since.unwrap_or(kept_since.min(scope.filter.until.unwrap_or(Time::MAX)));
        let coverage = Coverage { from, to, is_bounded: until.is_some(), kept_since, ..Coverage::default() };
        Self {
            scope,
            coverage,
            limiting: LeftOut::default(),
            harmless: LeftOut::default(),
            unconfirmed: BTreeSet::new(),
            captured_since: extents.iter().filter_map(|extent| captured_since(extent)).min(),
        }
    }

    fn limit(&mut self, limit: Limit) {
        if !self.coverage.limits.contains(&limit) {
            self.coverage.limits.push(limit);
        }
    }

    fn add_archive(&mut self, name: String, extent: &Extent) {
        if !extent.stretches.iter().any(Stretch::is_of_log) {
            return self.add_captures(name, extent);
        }
        let mut captured = extent.clone();
        let logs: Vec<_> = captured.stretches.extract_if(.., |stretch| stretch.is_of_log()).collect();
        self.add_logs(&logs, extent.kept_since, horizon(extent));
        if !captured.stretches.is_empty() {
            return self.add_captures(name, &captured);
        }
        // Saved records bring the gaps of their capture.
        let until = self.scope.filter.until.unwrap_or(Time::MAX);
        let from = self.coverage.from;
        self.coverage.gaps.extend(captured.gaps.into_iter().filter(|gap| gap.to >= from && gap.from <= until));
    }

    fn add_captures(&mut self, name: String, extent: &Extent) {
        let (Some(begins), Some(last)) = (begins(extent), extent.stretches.last()) else {
            return self.limit(Limit::NothingRecorded { archive: name });
        };
        let node = &last.origin.node;
        let from = self.coverage.from;
        let to = self.scope.filter.until.unwrap_or(Time::MAX).min(horizon(extent));
        if from < begins {
            self.limit(Limit::BeginsLate { node: node.clone(), begins });
        } else if from > horizon(extent) && self.scope.filter.since.is_some() {
            self.limit(Limit::Clock { node: node.clone(), now: extent.now });
        }
        let gaps = holes::all_gaps(&extent.stretches, &extent.gaps, horizon(extent));
        self.coverage.gaps.extend(gaps.into_iter().filter(|gap| gap.to >= from && gap.to > begins && gap.from <= to));

        let vouched = extent.ongoing().map(|stretch| stretch.to).min();
        if let Some(until) = vouched.filter(|vouched| *vouched < to.min(extent.now)) {
            self.coverage.to = self.coverage.to.min(until);
            let node = node.clone();
            self.limit(if extent.is_first_release {
                Limit::OldAgent { node, until }
            } else {
                Limit::Behind { node, until }
            });
        }
        let overlaps = |stretch: &&Stretch| stretch.from <= to && (stretch.end.is_none() || stretch.to >= from);
        extent.stretches.iter().filter(overlaps).for_each(|stretch| self.add_stretch(stretch));
        if !extent.stretches.iter().any(|stretch| overlaps(&stretch)) {
            self.add_server(last);
        }

        let mut dropped = BTreeMap::new();
        for lost in extent.dropped.iter().filter(|lost| lost.until > from && self.scope.could_have_matched(&lost.kind))
        {
            let until = dropped.entry(lost.kind.shelf).or_insert(lost.until);
            *until = lost.until.max(*until);
        }
        dropped.into_iter().for_each(|(shelf, until)| self.limit(Limit::Dropped { node: node.clone(), shelf, until }));
        if let Some(wanted) = extent.retention_cut_short.map(Duration::from_secs) {
            self.coverage.notes.push(Note::CutBySize {
                node: node.clone(),
                kept: extent.now.since(extent.kept_since),
                wanted,
            });
        }
    }

    fn add_server(&mut self, stretch: &Stretch) {
        let origin = &stretch.origin;
        let server = Server { node: origin.node.clone(), server: origin.server.clone(), source: origin.source };
        self.coverage.view.servers.insert(server);
    }

    /// Adds what the stretch's guarantees and policy mean for the question.
    fn add_stretch(&mut self, stretch: &Stretch) {
        self.add_server(stretch);
        let Stretch { origin, guarantees, .. } = stretch;
        let node = || origin.node.clone();
        let filter = self.scope.filter;
        let limits = [
            matches!(Policy::of(stretch), Some(Policy::Unknown(_))).then_some(Limit::UnknownPolicy),
            (!guarantees.every_client).then_some(Limit::SomeClients { source: origin.source }),
            (!guarantees.refusals_and_reads && self.scope.needs_refusals_or_reads())
                .then(|| Limit::NoRefusals { node: node() }),
            (!guarantees.authenticated_user && !filter.users.is_empty())
                .then(|| Limit::UnknownCallers { node: node() }),
            (guarantees.stored_writes != Proof::Always && stretch.reach.is_none() && !filter.actions.is_empty())
                .then(|| Limit::UnprovenWrites { node: node() }),
            (!guarantees.changed_fields && (!filter.fields.is_empty() || filter.lacking_changes))
                .then(|| Limit::UnknownFields { node: node() }),
            (!guarantees.request_details && filter.needs_request_details())
                .then(|| Limit::NoRequestDetails { node: node() }),
        ];
        limits.into_iter().flatten().for_each(|limit| self.limit(limit));
        stretch.reach.iter().for_each(|reach| self.add_reach(reach));
        for omission in self.scope.omissions(stretch) {
            let left_out = if self.scope.is_limited_by(omission) { &mut self.limiting } else { &mut self.harmless };
            left_out.nodes.insert(node());
            left_out.omissions.insert(omission);
        }
    }

    fn add_reach(&mut self, reach: &Reach) {
        if self.scope.needs_stored_writes() {
            self.unconfirmed.extend(reach::unconfirmed(reach, self.scope.filter));
        }
        if reach.narrowed {
            self.limit(Limit::Narrowed);
        }
        let rules = Arc::new(Reach { unconfirmed: vec![], narrowed: false, ..reach.clone() });
        match reach::outside(reach, self.scope.filter) {
            Outside::Named => self.limit(Limit::OutsideRules(rules)),
            Outside::Some if !self.coverage.notes.contains(&Note::OutsideRules(rules.clone())) => {
                self.coverage.notes.push(Note::OutsideRules(rules));
            }
            Outside::Some | Outside::Nothing => {}
        }
    }

    fn add_view(&mut self, archives: &Archives) {
        let from = self.coverage.from;
        let sees_every_server = archives.members.iter().any(|member| {
            let mut stretches =
                member.extent.stretches.iter().filter(|stretch| stretch.end.is_none() || stretch.to >= from).peekable();
            stretches.peek().is_some() && stretches.all(|stretch| stretch.guarantees.every_server)
        });
        let limit = match &archives.server_count {
            ServerCount::OtherCluster => Some(Limit::OtherCluster),
            _ if sees_every_server => {
                self.coverage.view.is_counted = true;
                None
            }
            ServerCount::NotAskedFor => None,
            ServerCount::NoCluster => Some(Limit::ServersNotCounted { error: None }),
            ServerCount::Failed(error) => Some(Limit::ServersNotCounted { error: Some(error.clone()) }),
            ServerCount::Counted(census) => {
                self.coverage.view.is_counted = true;
                let ongoing = archives.members.iter().flat_map(|member| member.extent.ongoing());
                let main = ongoing.filter(|stretch| !stretch.aggregated);
                let tracing: Vec<_> = main.map(|stretch| &*stretch.origin.node).collect();
                census::shortfall(census, self.coverage.from, &tracing)
            }
        };
        self.coverage.limits.extend(limit);
        self.coverage.view.clusters.clone_from(&archives.clusters);
        if archives.clusters.len() > 1 {
            self.coverage.notes.push(Note::MixedClusters(archives.clusters.clone()));
        }
        if !archives.other_clusters.is_empty() {
            self.coverage.notes.push(Note::OtherClusters(archives.other_clusters.clone()));
        }
    }

    fn finish(self) -> Coverage {
        let Self { scope, mut coverage, mut limiting, harmless, unconfirmed, .. } = self;
        coverage.limits.extend((!unconfirmed.is_empty()).then_some(Limit::Unconfirmed { types: unconfirmed }));
        if !limiting.omissions.is_empty() {
            // One sentence then says all that is left out.
            limiting.nodes.extend(harmless.nodes);
            limiting.omissions.extend(harmless.omissions);
            coverage.limits.push(Limit::Policy(limiting));
        } else if !harmless.omissions.is_empty() {
            coverage.notes.push(Note::Policy(harmless));
        }
        let names =
            scope.filter.names.iter().filter_map(|name| if let Name::Is(name) = name { Some(&**name) } else { None });
        if names.chain(scope.filter.users.iter().filter_map(|user| user.exact())).any(|name| name.len() > TEXT_BYTES) {
            coverage.limits.push(Limit::LongName);
        }
        coverage.gaps.sort_by_key(|gap| gap.from);
        coverage.to = coverage.to.max(coverage.from);
        coverage
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Action, End, Guarantees, Origin};

    fn stretch(from: i64, to: i64, end: Option<End>) -> Stretch {
        Stretch::of_first_release(Origin::default(), r#""all""#, Time(from), Time(to), end)
    }

    fn extent(now: i64, stretches: Vec<Stretch>) -> Extent {
        Extent { now: Time(now), kept_since: Time(15), stretches, ..Extent::default() }
    }

    /// The period, the gaps and the codes of the limits.
    fn cover(extents: &[Extent], filter: &Filter) -> String {
        let mut assessment = Assessment::new(
            &extents.iter().collect::<Vec<_>>(),
            extents[0].now,
            Scope { filter, claim: Claim::Requests },
        );
        extents.iter().for_each(|extent| assessment.add_archive(String::new(), extent));
        let Coverage { from, to, gaps, limits, .. } = assessment.finish();
        let gaps = gaps.iter().map(|gap| format!(" gap {}-{}", gap.from.0, gap.to.0));
        let limits = limits.iter().map(|limit| format!(" {}", <&str>::from(limit)));
        format!("{}-{}{}", from.0, to.0, gaps.chain(limits).collect::<String>())
    }

    fn period(since: i64, until: i64) -> Filter {
        Filter::default().between(Some(Time(since)), Some(Time(until)))
    }

    #[test]
    fn coverage_ends_where_the_capture_has_vouched() {
        let behind = [extent(100, vec![stretch(10, 80, None)])];
        assert_eq!(cover(&behind, &Filter::default()), "15-80 behind");
        assert_eq!(cover(&behind, &period(20, 70)), "20-70");
        assert_eq!(cover(&behind, &period(12, 70)), "12-70 begins-late");
        assert_eq!(cover(&[extent(100, vec![stretch(10, 101, None)])], &period(20, 500)), "20-100");
        assert_eq!(cover(&[extent(100, vec![stretch(10, 101, None)])], &period(200, 500)), "200-200 clock");
    }

    #[test]
    fn time_without_a_stretch_is_a_gap() {
        let killed_twice =
            [extent(100, vec![stretch(10, 30, Some(End::Stopped)), stretch(40, 90, Some(End::Stopped))])];
        assert_eq!(cover(&killed_twice, &Filter::default()), "15-100 gap 30-40 gap 90-100");
        assert_eq!(cover(&killed_twice, &period(45, 80)), "45-80");
    }

    #[test]
    fn a_gap_shows_when_the_clock_has_been_set_back() {
        let restarted = extent(100, vec![stretch(10, 130, Some(End::Stopped)), stretch(140, 140, None)]);
        assert_eq!(cover(&[restarted], &Filter::default()), "15-100 gap 130-140");
    }

    #[test]
    fn nodes_that_began_together_are_complete_from_the_last_one_on() {
        let minute = 60_000_000;
        let cover = |second| {
            cover(
                &[15, second].map(|from| extent(60 * minute, vec![stretch(from, 60 * minute, None)])),
                &Filter::default(),
            )
        };
        assert_eq!([cover(minute), cover(30 * minute)], ["60000000-3600000000", "15-3600000000 begins-late"]);
    }

    #[test]
    fn each_missing_guarantee_limits_the_questions_that_need_it() {
        let guarantees = Guarantees {
            every_client: true,
            refusals_and_reads: false,
            authenticated_user: false,
            stored_writes: Proof::Sometimes,
            changed_fields: true,
            every_server: false,
            request_details: true,
        };
        let weak = [extent(100, vec![Stretch { guarantees, ..stretch(10, 100, None) }])];
        assert_eq!(cover(&weak, &Filter::default()), "15-100 no-refusals");
        let by_user = Filter { users: vec![crate::archive::Pattern::parse("u")], ..Filter::default() };
        assert_eq!(cover(&weak, &by_user.doing(&[Action::Deleted])), "15-100 unknown-callers unproven-writes");
    }
}
