//! The timeline: its lanes' labels, its legend, and the marks that timeline.js draws.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{Markup, html};
use serde::Serialize;
use strum::VariantArray;

use super::{
    Key, Page, View, counted,
    coverage::{self, Blind},
    hint_list,
    links::writer_name,
    marks::{Glyph, NO_COLOUR, Palette},
    millis, number,
};
use crate::{
    k8s::resources::BUILT_IN,
    query::{
        event::Event,
        span::Writer,
        timeline::{LANES_IN_PAGE, Lane, Pattern, Shape, Timeline},
    },
    record::{Action, ObjectKey, Time},
    render::{
        inferences,
        timeline::{self as rows, Detail},
        words::{self, escape},
    },
};

const OPEN_PATTERNS: usize = 3;

/// The style sheet indents this many levels.
const DEEPEST: usize = 5;

/// What timeline.js draws; types.d.ts describes the fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Picture {
    from: f64,
    to: f64,
    present: f64,
    tick: f64,
    is_counted: bool,
    writers: Vec<PictureWriter>,
    actions: Vec<PictureAction>,
    lanes: Vec<PictureLane>,
    blind: Vec<Blind>,
}

#[derive(Serialize)]
struct PictureWriter {
    label: String,
    colour: String,
}

#[derive(Serialize)]
struct PictureAction {
    word: &'static str,
    path: &'static str,
}

#[derive(Default, Serialize)]
struct PictureLane {
    /// Each is its tick, its writer, its action and its count, in order of time.
    marks: Vec<[u64; 4]>,
    /// One for each mark, unless requests are only counted.
    details: Vec<MarkDetail>,
    bands: Vec<[f64; 2]>,
}

#[derive(Serialize)]
struct MarkDetail {
    record: String,
    text: String,
}

fn action_number(action: Action) -> u64 {
    Action::VARIANTS.iter().position(|own| *own == action).unwrap_or_default() as u64
}

fn detail(event: &Event) -> MarkDetail {
    let deed = format!("{} by {}", rows::action(event), words::person(&event.record));
    let lines: Vec<_> = [deed]
        .into_iter()
        .chain(rows::change(event, Detail::default()))
        .map(|line| escape(&line).into_owned())
        .collect();
    MarkDetail { record: event.record.id().unwrap_or_default().to_string(), text: lines.join("\n") }
}

fn palette(lanes: &[Lane]) -> Palette {
    let mut counts = BTreeMap::<Writer, u64>::new();
    for lane in lanes {
        lane.events.iter().for_each(|event| *counts.entry(Writer::of(&event.record)).or_default() += 1);
        lane.tracks.iter().for_each(|track| *counts.entry(track.writer.clone()).or_default() += track.slices.total());
    }
    Palette::new(counts)
}

/// The names that several types have, here or among the built-in ones. Only its group tells such a type apart.
fn shared_type_names(lanes: &[Lane]) -> BTreeSet<&str> {
    let built_in = BUILT_IN.iter().map(|known| (known.plural.as_str(), known.group.as_str()));
    let own = lanes.iter().map(|lane| (lane.object.resource.as_str(), lane.object.group.as_str()));
    let types: Vec<_> = built_in.chain(own).collect::<BTreeSet<_>>().into_iter().collect();
    types.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].0).collect()
}

fn picture_lane(lane: &Lane, from: Time, writers: &HashMap<&Writer, u64>, patterns: &[&Pattern]) -> PictureLane {
    let writer = |writer: &Writer| writers.get(writer).copied().unwrap_or_default();
    let mut events: Vec<_> = lane.events.iter().collect();
    events.sort_by_key(|event| event.time);
    let exact = events.iter().map(|event| {
        let tick = event.time.since(from).as_micros() as u64;
        [tick, writer(&Writer::of(&event.record)), action_number(event.plain_action()), event.record.count()]
    });
    let counted = lane.tracks.iter().flat_map(|track| {
        let (writer, action) = (writer(&track.writer), action_number(track.action));
        track.slices.iter().map(move |(slice, count)| [slice.into(), writer, action, count])
    });
    let mut marks: Vec<_> = exact.chain(counted).collect();
    marks.sort_by_key(|[tick, ..]| *tick);
    let bands = patterns.iter().filter_map(|pattern| match &pattern.shape {
        Shape::Fight(fight) => Some([fight.from, fight.to].map(millis)),
        Shape::Burst(burst) => Some([burst.from, burst.to].map(millis)),
        Shape::Schedule(_) => None,
    });
    PictureLane { marks, details: events.into_iter().map(detail).collect(), bands: bands.collect() }
}

fn badge(shape: &Shape) -> Markup {
    match shape {
        Shape::Fight(_) => html! { span.badge.bad { "fight" } },
        Shape::Burst(_) => html! { span.badge.warn { "burst" } },
        Shape::Schedule(_) => html! { span.badge { "schedule" } },
    }
}

/// The buttons that move the period: what each does, its sign and its name.
const MOVES: [(&str, &str, &str); 4] =
    [("earlier", "←", "Earlier"), ("out", "−", "Zoom out"), ("in", "+", "Zoom in"), ("later", "→", "Later")];

impl Page<'_> {
    fn pattern(&self, pattern: &Pattern) -> Markup {
        let sentence = match &pattern.shape {
            Shape::Fight(fight) => inferences::fight(fight, None),
            Shape::Burst(burst) => inferences::burst(burst),
            Shape::Schedule(period) => inferences::schedule(period),
        };
        let sentence = sentence.trim_start_matches("a burst. ").trim_start_matches("a schedule. ");
        html! {
            p.pattern {
                (badge(&pattern.shape)) " "
                @if let (Some(only), 1) = (pattern.objects.first(), pattern.objects.len()) { (self.object(only)) ": " }
                (sentence)
            }
        }
    }

    fn patterns(&self, all: &[Pattern]) -> Markup {
        let (open, folded) = all.split_at(all.len().min(OPEN_PATTERNS));
        html! {
            @if !all.is_empty() {
                section.card #patterns {
                    header { h2 { "Patterns" } span.muted { "Inferred from timing and fields" } }
                    @for pattern in open { (self.pattern(pattern)) }
                    @if !folded.is_empty() {
                        details.rest #more-patterns {
                            summary { (folded.len()) " more" }
                            @for pattern in folded { (self.pattern(pattern)) }
                        }
                    }
                }
            }
        }
    }

    fn label(&self, lane: &Lane, patterns: &[&Pattern], shared_names: &BTreeSet<&str>) -> Markup {
        let object = &*lane.object;
        let kind = words::kind(object);
        let needs_group = shared_names.contains(object.resource.as_str());
        let is_unwritten = lane.events.is_empty() && lane.tracks.is_empty();
        html! {
            li class={ "depth-" (lane.depth.min(DEEPEST)) @if is_unwritten { " unwritten" } } {
                a href=(self.object_address(object).href()) title=(words::object(object)) {
                    span.kind { @if needs_group { (kind) } @else { (kind.split('.').next().unwrap_or_default()) } } " "
                    span.name {
                        bdi {
                            @if lane.depth == 0 && !object.namespace.is_empty() && !self.is_of_one_namespace() {
                                span.muted { (object.namespace) "/" }
                            }
                            @if object.name.is_empty() { em { "no name" } } (object.name)
                        }
                    }
                }
                @if let Some(pattern) = patterns.first() { (badge(&pattern.shape)) }
            }
        }
    }

    fn legend(&self, timeline: &Timeline, Palette(writers): &Palette) -> Markup {
        let actions = timeline.lanes.iter().flat_map(|lane| {
            lane.events.iter().map(Event::plain_action).chain(lane.tracks.iter().map(|track| track.action))
        });
        let glyphs: BTreeSet<_> = actions.map(Glyph::of).collect();
        let item = |(index, (writer, colour)): (usize, &(Writer, String))| {
            html! { li data-writer=(index) { span class={ "swatch " (colour) } {} (self.writer(writer)) } }
        };
        let (coloured, grey): (Vec<_>, Vec<_>) =
            writers.iter().enumerate().partition(|(_, (_, colour))| colour != NO_COLOUR);
        html! {
            .legend {
                ul.writers aria-label="Colours" { @for writer in coloured { (item(writer)) } }
                @if !grey.is_empty() {
                    details #more-writers {
                        summary { (counted(grey.len() as u64, "more writer")) " in grey" }
                        ul.writers { @for writer in grey { (item(writer)) } }
                    }
                }
                ul.glyphs aria-label="Shapes" {
                    @for glyph in glyphs { li { (glyph.icon()) (glyph.meaning()) } }
                    @if !coverage::blind_spots(&timeline.coverage).is_empty() { li { span.swatch.hatched {} "records may be missing" } }
                }
            }
        }
    }

    /// What is folded, in no lane, or on another page.
    fn limits(&self, timeline: &Timeline) -> Markup {
        let Timeline { lanes, all_lanes, earlier_lanes, without_object, ungrouped, .. } = timeline;
        let page = earlier_lanes / LANES_IN_PAGE + 1;
        let to_page = |page: usize| self.address.clone().with(Key::Page, &page.to_string()).href();
        html! {
            (self.folded(&[(timeline.routine, "routine request")]))
            @if *ungrouped > 0 {
                p.hint { (counted(*ungrouped, "request")) " are in no lane, since there are too many objects. Zoom in, or choose a namespace or a type." }
            }
            @if *without_object > 0 {
                p.note {
                    (counted(*without_object, "request")) " named no object. "
                    a href=(self.address.in_view(View::Requests).href()) { "List all requests" }
                }
            }
            @if lanes.len() < *all_lanes {
                nav.pager aria-label="Pages" {
                    @if page > 1 { a.button href=(to_page(page - 1)) rel="prev" { "Previous" } }
                    span { "Lanes " (number(*earlier_lanes as u64 + 1)) " to " (number((earlier_lanes + lanes.len()) as u64)) " of " (number(*all_lanes as u64)) }
                    @if earlier_lanes + lanes.len() < *all_lanes { a.button href=(to_page(page + 1)) rel="next" { "Next" } }
                }
            }
        }
    }

    pub fn timeline(&self, timeline: &Timeline) -> String {
        let Timeline { span, lanes, .. } = timeline;
        let (palette, shared_names) = (palette(lanes), shared_type_names(lanes));
        let numbers: HashMap<_, _> = palette.0.iter().map(|(writer, _)| writer).zip(0..).collect();
        let mut patterns = HashMap::<&ObjectKey, Vec<&Pattern>>::new();
        for pattern in &timeline.patterns {
            pattern.objects.iter().for_each(|object| patterns.entry(object).or_default().push(pattern));
        }
        let patterns_of = |lane: &Lane| patterns.get(&*lane.object).map_or(&[][..], Vec::as_slice);
        let writer = |(writer, colour): &(Writer, String)| PictureWriter {
            label: escape(&writer_name(writer)).into(),
            colour: colour.clone(),
        };
        let picture = Picture {
            from: millis(span.from),
            to: millis(span.to),
            present: millis(timeline.present),
            tick: timeline.slices.map_or(0.001, |slices| (millis(span.to) - millis(span.from)) / f64::from(slices)),
            is_counted: timeline.slices.is_some(),
            writers: palette.0.iter().map(writer).collect(),
            actions: Action::VARIANTS
                .iter()
                .map(|action| PictureAction { word: action.word(), path: Glyph::of(*action).path() })
                .collect(),
            lanes: lanes.iter().map(|lane| picture_lane(lane, span.from, &numbers, patterns_of(lane))).collect(),
            blind: coverage::blind_spots(&timeline.coverage),
        };
        self.answer(html! {
            h1.unseen { "Timeline" }
            (coverage::warning(&[&timeline.coverage]))
            section.card.timeline data-picture=(serde_json::to_string(&picture).unwrap_or_default()) {
                header {
                    h2 { (counted(timeline.all_lanes as u64, "object")) ", " (counted(timeline.requests, "request")) }
                    span.muted.help { "Drag to pan. Ctrl and the wheel zoom, as do + and −." }
                    .moves role="group" aria-label="Move the period" {
                        @for (name, sign, label) in MOVES {
                            button type="button" id={ "move-" (name) } data-move=(name) aria-label=(label) title=(label) { (sign) }
                        }
                    }
                }
                @if let Some(slices) = timeline.slices {
                    p.note {
                        "These are too many to draw each, so a bar stands for all like requests within "
                        (words::span(span.to.since(span.from) / u32::from(slices)))
                        ". Zoom in or filter to see single requests and their patterns."
                    }
                }
                (self.legend(timeline, &palette))
                canvas.axis aria-hidden="true" {}
                .lanes #lanes tabindex="0" role="group" aria-label="Lanes. The left and right arrow keys pan, and + and - zoom." {
                    ol.labels { @for lane in lanes { (self.label(lane, patterns_of(lane), &shared_names)) } }
                    canvas.marks role="img" aria-label="The requests of each lane. A lane's link lists them." {}
                }
                @if lanes.is_empty() { (self.nothing("No recorded request matches.")) }
                (hint_list(&timeline.hints))
                (self.limits(timeline))
                (self.command(&["log"], &self.about_deeds()))
            }
            (self.patterns(&timeline.patterns))
            (coverage::footer(&[&timeline.coverage]))
        })
    }
}
