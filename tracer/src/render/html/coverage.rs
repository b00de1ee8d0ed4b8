//! What an answer can speak for: a warning above it if it is incomplete, and else a line below it.

use maud::{Markup, html};
use serde::Serialize;

use super::millis;
use crate::{
    query::coverage::{Coverage, Limit},
    record::Time,
    render::{coverage as words, words::escape, zone},
};

const MOST_GAPS: usize = 3;

/// A time for which a picture may lack records.
#[derive(Serialize)]
pub struct Blind {
    pub from: f64,
    pub to: f64,
    pub text: String,
}

/// The gaps, and the times before and after what a node has vouched for.
pub fn blind_spots(coverage: &Coverage) -> Vec<Blind> {
    let blind = |from, to, text: String| Blind { from: millis(from), to: millis(to), text: escape(&text).into() };
    let of_limits = coverage.limits.iter().filter_map(|limit| match limit {
        Limit::BeginsLate { begins, .. } => Some(blind(Time(0), *begins, words::limit(limit))),
        Limit::Behind { until, .. } | Limit::OldAgent { until, .. } => {
            Some(blind(*until, Time::MAX, words::limit(limit)))
        }
        _ => None,
    });
    of_limits.chain(coverage.gaps.iter().map(|gap| blind(gap.from, gap.to, words::gap(gap, &coverage.view)))).collect()
}

fn includes(said: &Limit, other: &Limit) -> bool {
    match (said, other) {
        (Limit::Policy(said), Limit::Policy(other)) => {
            other.nodes.is_subset(&said.nodes) && other.omissions.is_subset(&said.omissions)
        }
        _ => said == other,
    }
}

/// The first of `all` is the answer's own, and the others are of its parts. The page asks again while it has `data-retry`.
pub fn warning(all: &[&Coverage]) -> Markup {
    let mut limits: Vec<&Limit> = vec![];
    for limit in all.iter().flat_map(|coverage| &coverage.limits) {
        if !limits.iter().any(|said| includes(said, limit)) {
            limits.retain(|said| !includes(limit, said));
            limits.push(limit);
        }
    }
    let Some(Coverage { gaps, view, .. }) = all.first() else { return html! {} };
    let (earlier, latest) = gaps.split_at(gaps.len().saturating_sub(MOST_GAPS));
    let may_pass = limits.iter().any(|limit| matches!(limit, Limit::Silent { .. } | Limit::Behind { .. }))
        || gaps.iter().any(|gap| gap.ongoing);
    html! {
        @if !limits.is_empty() || !gaps.is_empty() {
            aside.incomplete data-retry[may_pass] {
                strong { "This answer is incomplete:" }
                ul {
                    @for limit in limits { li { (words::limit(limit)) } }
                    @for gap in latest { li { (words::gap(gap, view)) } }
                }
                @if !earlier.is_empty() {
                    details #earlier-gaps {
                        summary { (super::counted(earlier.len() as u64, "earlier gap")) }
                        ul { @for gap in earlier { li { (words::gap(gap, view)) } } }
                    }
                }
            }
        }
    }
}

pub fn footer(all: &[&Coverage]) -> Markup {
    let Some(coverage) = all.iter().find(|coverage| !coverage.is_complete()).or(all.first()) else { return html! {} };
    let headline = words::headline(coverage);
    html! {
        footer.coverage {
            p {
                (headline.strip_suffix(':').map_or(headline.clone(), |start| format!("{start}, as said above.")))
                " It reaches to " (super::time(coverage.to)) ". Times are in " (zone::name()) "."
            }
            @for note in &coverage.notes { p { "Note: " (words::note(note)) "." } }
        }
    }
}
