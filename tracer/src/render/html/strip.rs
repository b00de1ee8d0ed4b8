//! A small picture of some events, with a row for each writer. It needs no script, so a report can have it.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::{
    Page, coverage,
    marks::{Glyph, Palette},
    millis, time,
};
use crate::query::{coverage::Coverage, event::Event, span::Writer};

const MOST_ROWS: usize = 12;
/// A row has at most one mark in each of this many steps.
const STEPS: f64 = 200.0;

impl Page<'_> {
    /// It is empty unless the events are spread over a second or more.
    pub(super) fn strip(&self, events: &[&Event], coverage: &Coverage) -> Markup {
        let times = || events.iter().map(|event| event.time);
        let Some((from, to)) =
            times().min().zip(times().max()).filter(|(from, to)| to.since(*from).as_secs() > 0 && events.len() > 2)
        else {
            return html! {};
        };
        let share = |at: f64| ((at - millis(from)) / (millis(to) - millis(from))).clamp(0.0, 1.0);
        let percent = |share: f64| format!("{:.2}%", share * 100.0);
        let mut marks = BTreeMap::<Writer, BTreeMap<u16, Glyph>>::new();
        for event in events {
            let step = (share(millis(event.time)) * STEPS).round() as u16;
            let glyph = marks.entry(Writer::of(&event.record)).or_default().entry(step).or_insert(Glyph::Updated);
            // An update is the least telling.
            if *glyph == Glyph::Updated {
                *glyph = Glyph::of(event.plain_action());
            }
        }
        let Palette(writers) =
            Palette::new(marks.iter().map(|(writer, own)| (writer.clone(), own.len() as u64)).collect());
        let glyphs: BTreeSet<_> = marks.values().flat_map(BTreeMap::values).collect();
        let mut blind = coverage::blind_spots(coverage);
        blind.retain(|spot| spot.to > millis(from) && spot.from < millis(to));
        html! {
            figure.strip {
                @for (writer, colour) in writers.iter().take(MOST_ROWS) {
                    .label { (self.writer(writer)) }
                    svg class=(colour) aria-hidden="true" {
                        line x1="0" x2="100%" y1="50%" y2="50%" {}
                        @for spot in &blind {
                            rect.blind x=(percent(share(spot.from))) height="100%"
                                width=(percent((share(spot.to) - share(spot.from)).max(1.0 / STEPS))) { title { (spot.text) } }
                        }
                        @for (step, glyph) in &marks[writer] {
                            svg x=(percent(f64::from(*step) / STEPS)) y="50%" { path d=(glyph.path()) {} }
                        }
                    }
                }
                .label { @if writers.len() > MOST_ROWS { "and " (writers.len() - MOST_ROWS) " more writers" } }
                .ends { (time(from)) (time(to)) }
                figcaption {
                    @for glyph in glyphs { span { (glyph.icon()) (glyph.meaning()) } }
                    @if !blind.is_empty() { span { "Shaded: records may be missing" } }
                }
            }
        }
    }
}
