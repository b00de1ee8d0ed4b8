//! Matching records as a stream: those that are stored, and then those that come.

use anyhow::Result;

use super::{no_ops::NoOps, order, relay::Joiner, twins::Twins};
use crate::{
    archive::{Archives, Filter, Lookup, News},
    pipeline::policy::Policy,
    record::{Gap, GapCause, Record, Stretch, Time},
};

/// Records are put into etcd's order within a window of this many, or of this weight.
const WINDOW: usize = 10_000;
const WINDOW_WEIGHT: usize = 12 << 20;

/// Visits every stored match, oldest first. A request that two servers recorded comes once.
pub fn stored(archives: &mut Archives, filter: &Filter, visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let mut joiner = Joiner::new(archives, filter);
    let mut no_ops = NoOps::new(archives);
    let read = joiner.filter.clone();
    let prepare = |records: &mut Vec<Record>, lookup: &mut Lookup| {
        joiner.join(records, lookup);
        no_ops.settle(records, filter);
    };
    in_order(archives, &read, prepare, visit)
}

/// Visits every stored match as its capture wrote it, oldest first. What an audit log has too comes once.
pub fn as_written(archives: &mut Archives, filter: &Filter, visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
    in_order(archives, filter, |_, _| {}, visit)
}

/// `prepare` gets each record once, in batches, and may change them.
fn in_order(
    archives: &mut Archives,
    filter: &Filter,
    mut prepare: impl FnMut(&mut Vec<Record>, &mut Lookup),
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let (mut window, mut fresh) = (vec![], vec![]);
    let mut weight = 0;
    let mut twins = Twins::new(archives);
    let mut prepare = |records: &mut Vec<Record>, lookup: &mut Lookup| {
        twins.join(records, filter, lookup);
        prepare(records, lookup);
    };
    archives.scan_with_lookup(filter, |record, lookup| {
        weight += record.weight();
        fresh.push(record);
        if window.len() + fresh.len() < WINDOW && weight < WINDOW_WEIGHT {
            return Ok(());
        }
        prepare(&mut fresh, lookup);
        window.extend(std::mem::take(&mut fresh));
        order::by_version_of_each(&mut window, filter);
        window.drain(..window.len().div_ceil(2)).try_for_each(&mut visit)?;
        weight = window.iter().map(Record::weight).sum();
        Ok(())
    })?;
    prepare(&mut fresh, &mut archives.lookup());
    window.extend(fresh);
    order::by_version_of_each(&mut window, filter);
    window.into_iter().try_for_each(visit)
}

/// The coverage records and gaps of the period, oldest first. They vouch for no more than was printed, since an
/// import takes their word. `printed` records came before, and `is_partial` says that something other than `filter` left some out.
pub fn coverage_records(archives: &Archives, filter: &Filter, printed: u64, is_partial: bool) -> Vec<Record> {
    let is_narrowed = is_partial || *filter != Filter::default().between(filter.since, filter.until);
    let until = filter.until.unwrap_or(Time::MAX);
    let mut records = vec![];
    for member in &archives.members {
        let extent = &member.extent;
        let since = filter.since.unwrap_or(Time::MIN).max(extent.kept_since);
        let is_whole = !is_narrowed && member.unreadable.max(extent.unreadable) == 0;
        for stretch in extent.stretches.iter().filter(|stretch| stretch.from <= until && stretch.to >= since) {
            let mut shown = Stretch { from: stretch.from.max(since), to: stretch.to.min(until), ..stretch.clone() };
            if let Some(policy) = Policy::of(stretch).filter(|_| !is_whole) {
                shown.policy = policy.after_unknown().to_json();
            }
            records.push(Record::Coverage(shown));
        }
        let dropped = extent.dropped.iter().map(|dropped| dropped.until).max().zip(extent.node()).map(|(to, node)| {
            let reason = "the store was full, and had dropped routine records";
            Gap::new(node, extent.kept_since, to, GapCause::Pruned, reason)
        });
        let gaps = extent.gaps.iter().cloned().chain(dropped);
        records.extend(gaps.filter(|gap| gap.from <= until && gap.to >= since).map(Record::Gap));
    }
    let gaps = records.iter().filter(|record| matches!(record, Record::Gap(_))).count() as u64;
    for record in &mut records {
        if let Record::Coverage(stretch) = record {
            stretch.printed_with = Some(printed + gaps);
        }
    }
    records.sort_by_key(Record::time);
    records
}

/// Visits what comes, several times a second, until `visit` fails.
pub fn follow(
    archives: Archives,
    filter: &Filter,
    with_coverage: bool,
    mut visit: impl FnMut(News) -> Result<()>,
) -> Result<()> {
    archives.follow(filter, with_coverage, |mut news| {
        order::by_version_of_each(&mut news.records, filter);
        visit(news)
    })
}
