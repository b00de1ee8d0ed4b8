//! The end of a result that may have millions of records, found by counting and not by reading them.

use std::collections::VecDeque;

use anyhow::Result;

use super::{
    coverage::{Claim, Coverage},
    hints::{self, Hint},
    log,
    span::{self, Span},
};
use crate::{
    archive::{Archives, Filter},
    record::{Record, Time},
};

const SLICES: u16 = 1000;
/// How often a slice that has too many records is divided again. A thousandth, three times over, is no time at all.
const MOST_DIVISIONS: usize = 3;
const REQUESTS_IN_PAGE: u64 = 100;

/// Where the latest matches begin.
pub struct Tail {
    /// `None` if the whole period has no more than were wanted.
    pub since: Option<Time>,
    /// How many matches came before that, and how many there are in all.
    pub earlier: u64,
    pub total: u64,
}

/// The latest matching requests.
pub struct Requests {
    /// Oldest first.
    pub records: Vec<Record>,
    pub tail: Tail,
    /// How many the question leaves out as routine.
    pub routine: u64,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

/// Finds the time since which there are `wanted` matches, or up to half as many again.
pub fn tail(archives: &mut Archives, filter: &Filter, wanted: u64) -> Result<Tail> {
    let most = wanted + wanted / 2;
    let mut span = Span::of(archives, filter);
    let mut slices = span.slices(archives, filter, SLICES)?;
    let total = slices.total();
    if total <= most {
        return Ok(Tail { since: None, earlier: 0, total });
    }
    let mut later = 0;
    for division in 1.. {
        let fills_the_page = |(_, count): &(u16, u64)| {
            let is_enough = later + count >= wanted;
            later += if is_enough { 0 } else { *count };
            is_enough
        };
        let (slice, count) = slices.iter().rfind(fills_the_page).unwrap_or_default();
        span = Span { from: span.start_of(slice, SLICES), to: span.start_of(slice + 1, SLICES) };
        if later + count <= most || division > MOST_DIVISIONS || span.from == span.to {
            later += count;
            break;
        }
        slices = span.slices(archives, &filter.clone().between(Some(span.from), Some(span.to)), SLICES)?;
    }
    let earlier = total.saturating_sub(later);
    Ok(Tail { since: (earlier > 0).then_some(span.from), earlier, total })
}

/// `before` is where the page after this one began.
pub fn requests(archives: &mut Archives, filter: &Filter, before: Option<Time>) -> Result<Requests> {
    let up_to = filter.clone().between(filter.since, before.or(filter.until));
    let mut tail = tail(archives, &up_to, REQUESTS_IN_PAGE)?;
    let mut records = VecDeque::new();
    log::as_written(archives, &Filter { since: tail.since.or(filter.since), ..up_to.clone() }, |record| {
        // One that began earlier and was still open is on the page before.
        if tail.since.is_none_or(|since| since <= record.time()) {
            records.push_back(record);
        }
        // Only if very many have the same microsecond can there be this many.
        if records.len() as u64 > 10 * REQUESTS_IN_PAGE {
            tail.earlier += records.pop_front().map_or(0, |record| record.count());
        }
        Ok(())
    })?;
    let claim = if records.is_empty() { Claim::NoRequests } else { Claim::Requests };
    Ok(Requests {
        routine: span::routine(archives, &up_to, tail.total)?,
        hints: hints::for_requests(archives, filter, records.is_empty())?,
        coverage: Coverage::with_fields(archives, filter, claim)?,
        records: records.into(),
        tail,
    })
}
