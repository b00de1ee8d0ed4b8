//! Matching records as a stream: those that are stored, and then those that come.

use anyhow::Result;

use super::order;
use crate::{
    archive::{Archives, Filter, News},
    record::{Record, Time},
};

/// Records are put into etcd's order within a window of this many, or of this weight.
const WINDOW: usize = 10_000;
const WINDOW_WEIGHT: usize = 12 << 20;

/// Visits every stored match, oldest first.
pub fn stored(archives: &mut Archives, filter: &Filter, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let mut window = vec![];
    let mut weight = 0;
    archives.scan(filter, |record| {
        weight += record.weight();
        window.push(record);
        if window.len() < WINDOW && weight < WINDOW_WEIGHT {
            return Ok(());
        }
        order::by_version_of_each(&mut window, filter);
        window.drain(..window.len().div_ceil(2)).try_for_each(|record| {
            weight -= record.weight();
            visit(record)
        })
    })?;
    order::by_version_of_each(&mut window, filter);
    window.into_iter().try_for_each(visit)
}

/// The coverage records that overlap the period, oldest first.
pub fn coverage_records(archives: &Archives, filter: &Filter) -> Vec<Record> {
    let stretches = archives.members.iter().flat_map(|member| &member.extent.stretches);
    let overlapping = stretches.filter(|stretch| {
        stretch.from <= filter.until.unwrap_or(Time::MAX) && stretch.to >= filter.since.unwrap_or(Time::MIN)
    });
    let mut records: Vec<_> = overlapping.cloned().map(Record::Coverage).collect();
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
