//! Who did what to which object when: a lane for each object, under its owner.

mod nesting;
mod patterns;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;

pub use self::patterns::{Pattern, Shape};
use super::{
    coverage::{Claim, Coverage},
    event::Event,
    hints::{self, Hint},
    log,
    span::{self, Span, Writer},
};
use crate::{
    archive::{Archives, By, Filter, GroupKey, Grouping, Lineage, Row, Slices},
    record::{Action, ObjectKey, Time},
};

/// Up to this many writes are read, and each gets a mark of its own. More are only counted.
const MOST_EXACT: u64 = 10_000;
const SLICES: u16 = 480;
/// Slices are joined until a page has no more counts than this.
const MOST_COUNTS: usize = 150_000;
pub const LANES_IN_PAGE: usize = 2500;

pub struct Timeline {
    /// The latest time that the records can reach.
    pub present: Time,
    pub span: Span,
    /// One page of them. An owner comes before what it owns.
    pub lanes: Vec<Lane>,
    /// How many lanes all pages have, and how many are on earlier pages.
    pub all_lanes: usize,
    pub earlier_lanes: usize,
    /// Into how many slices the span is divided, if requests are only counted.
    pub slices: Option<u16>,
    /// They are looked for only if the requests were read.
    pub patterns: Vec<Pattern>,
    pub requests: u64,
    /// Those that are in no lane: for paths such as /healthz, and for objects past the most that are told apart.
    pub without_object: u64,
    pub ungrouped: u64,
    /// How many the question leaves out as routine.
    pub routine: u64,
    pub hints: Vec<Hint>,
    pub coverage: Coverage,
}

#[derive(Default)]
pub struct Lane {
    /// It has no name for the requests that named a type alone.
    pub object: Arc<ObjectKey>,
    /// How many owners are above it.
    pub depth: usize,
    /// Both are empty for an owner that only its objects' writes name.
    pub events: Vec<Event>,
    pub tracks: Vec<Track>,
    lineages: Vec<Lineage>,
}

/// How often one writer did one thing to an object.
pub struct Track {
    pub writer: Writer,
    pub action: Action,
    pub slices: Slices,
}

type Lanes = BTreeMap<Arc<ObjectKey>, Lane>;

fn lane_of(lanes: &mut Lanes, object: Arc<ObjectKey>) -> &mut Lane {
    lanes.entry(object).or_insert_with_key(|object| Lane { object: object.clone(), ..Lane::default() })
}

/// `None` for requests that are of no type.
fn object_in(key: &GroupKey) -> Option<ObjectKey> {
    let [ty, namespace, name] =
        [By::Resource, By::Namespace, By::Name].map(|by| key.get(&by).map_or("", String::as_str));
    let (resource, group) = ty.split_once('.').unwrap_or((ty, ""));
    let object =
        ObjectKey { group: group.into(), resource: resource.into(), namespace: namespace.into(), name: name.into() };
    (!ty.is_empty()).then_some(object)
}

fn counted(rows: Vec<Row>) -> Lanes {
    let mut lanes = Lanes::new();
    for Row { key, slices, lineage, .. } in rows {
        let Some(object) = object_in(&key) else { continue };
        let lane = lane_of(&mut lanes, object.into());
        lane.tracks.push(Track { writer: Writer::in_key(&key), action: span::action_in(&key), slices });
        lane.lineages.extend(lineage.map(|lineage| *lineage));
    }
    lanes
}

fn read(archives: &mut Archives, filter: &Filter) -> Result<Lanes> {
    let mut lanes = Lanes::new();
    log::stored(archives, filter, |record| {
        for event in Event::all_in(&Arc::new(record), filter) {
            let lane = lane_of(&mut lanes, event.object.clone());
            lane.lineages.extend(event.stored_or_admitted().and_then(|effect| Lineage::of(&event.record, effect)));
            lane.events.push(event);
        }
        Ok(())
    })?;
    Ok(lanes)
}

/// Joins slices until the lanes are light enough to draw, and gives how many slices are left.
fn coarsen(lanes: &mut [Lane]) -> u16 {
    let mut slices = SLICES;
    while slices.is_multiple_of(2) {
        let tracks = lanes.iter().flat_map(|lane| &lane.tracks);
        if tracks.map(|track| track.slices.iter().len()).sum::<usize>() <= MOST_COUNTS {
            break;
        }
        slices /= 2;
        lanes.iter_mut().flat_map(|lane| &mut lane.tracks).for_each(|track| track.slices = track.slices.coarser(2));
    }
    slices
}

/// `page` counts from zero. Past the last one, it is the last.
pub fn timeline(archives: &mut Archives, asked: &Filter, page: usize) -> Result<Timeline> {
    let filter = span::about_deeds(asked);
    let span = Span::of(archives, &filter);
    let by = [By::Resource, By::Namespace, By::Name, By::User, By::Person, By::Impersonated, By::Action];
    let counts = span::count(archives, &filter, &Grouping { with_lineage: true, ..span.grouping(&by, SLICES) })?;
    let (requests, ungrouped) = (span::total(archives, &filter)?, counts.ungrouped);
    let without_object = counts.rows.iter().filter(|row| object_in(&row.key).is_none()).map(|row| row.count).sum();
    let is_exact = counts.total() - without_object <= MOST_EXACT;
    let lanes = if is_exact { read(archives, &filter)? } else { counted(counts.rows) };
    let patterns = patterns::among(&lanes);

    let mut lanes = nesting::nested(archives, lanes, filter.until)?;
    let all_lanes = lanes.len();
    let earlier_lanes = page.min(all_lanes.saturating_sub(1) / LANES_IN_PAGE) * LANES_IN_PAGE;
    lanes.drain(..earlier_lanes);
    lanes.truncate(LANES_IN_PAGE);
    Ok(Timeline {
        slices: (!is_exact).then(|| coarsen(&mut lanes)),
        routine: span::routine(archives, &filter, requests)?,
        hints: hints::for_requests(archives, asked, lanes.is_empty())?,
        coverage: Coverage::with_fields(archives, &filter, Claim::Requests)?,
        present: archives.present(),
        span,
        lanes,
        all_lanes,
        earlier_lanes,
        patterns,
        requests,
        without_object,
        ungrouped,
    })
}
