//! The overview: activity over time, what changed, who was at work, and who was refused.

use maud::{Markup, html};
use serde::Serialize;

use super::{
    Key, Page, View, counted,
    coverage::{self, Blind},
    hint_list, millis, number,
};
use crate::{
    archive::{By, Row},
    query::{
        overview::{ACTIVITY_BY, LatestChanges, Layer, Overview, REFUSALS_BY, SLICES},
        span::{Writer, WriterKind},
    },
};

/// Lists beside the changes have this many lines, and unfold to at most this many.
const OPEN_LINES: usize = 10;
const MOST_LINES: usize = 200;

/// What activity.js draws.
#[derive(Serialize)]
struct Chart {
    from: f64,
    to: f64,
    layers: Vec<ChartLayer>,
    blind: Vec<Blind>,
}

#[derive(Serialize)]
struct ChartLayer {
    label: &'static str,
    colour: &'static str,
    counts: Vec<u64>,
}

fn label_and_colour(layer: Layer) -> (&'static str, &'static str) {
    match layer {
        Layer::By(WriterKind::Person) => ("People", "people"),
        Layer::By(WriterKind::Workload) => ("Workloads", "workloads"),
        Layer::By(WriterKind::Kubernetes) => ("Kubernetes", "kubernetes"),
        Layer::By(WriterKind::Unknown) => ("No caller", "other"),
        Layer::Refused => ("Refused", "refusals"),
    }
}

/// The first lines, the next ones folded, and the number of the rest.
pub fn short_list(id: &str, lines: impl ExactSizeIterator<Item = Markup>) -> Markup {
    let count = lines.len();
    let lines: Vec<_> = lines.take(MOST_LINES).collect();
    let (open, folded) = lines.split_at(count.min(OPEN_LINES));
    html! {
        ul.tally { @for line in open { li { (line) } } }
        @if !folded.is_empty() {
            details.rest id=(id) {
                summary { (number((count - OPEN_LINES) as u64)) " more" }
                ul.tally { @for line in folded { li { (line) } } }
                @if count > MOST_LINES {
                    p.note { (number((count - MOST_LINES) as u64)) " smaller ones are left out; the command lists all with -o json." }
                }
            }
        }
    }
}

pub fn value(row: &Row, by: By) -> &str {
    row.key.get(&by).map_or("", String::as_str)
}

impl Page<'_> {
    pub(super) fn activity(&self, overview: &Overview) -> Markup {
        let activity = &overview.activity;
        let layers = activity.layers.iter().map(|(layer, slices)| {
            let (label, colour) = label_and_colour(*layer);
            let mut counts = vec![0; SLICES.into()];
            slices.iter().for_each(|(slice, count)| counts[usize::from(slice.min(SLICES - 1))] += count);
            ChartLayer { label, colour, counts }
        });
        let chart = Chart {
            from: millis(activity.span.from),
            to: millis(activity.span.to),
            layers: layers.collect(),
            blind: coverage::blind_spots(&overview.coverage),
        };
        html! {
            section.card #activity {
                header {
                    h2 { "Activity" }
                    span.muted {
                        (counted(overview.requests, "request"))
                        @if self.about_deeds() != *self.address { " that wrote, connected or got refused" }
                        ". Drag to select a period."
                    }
                }
                canvas.activity #activity-chart tabindex="0" role="img" data-chart=(serde_json::to_string(&chart).unwrap_or_default())
                    aria-label="Requests over time. The arrow keys move, Shift extends the selection, and Enter takes it as the period." {}
                @if activity.ungrouped > 0 {
                    p.note { (counted(activity.ungrouped, "more request")) " of too many callers are not drawn; select a shorter period." }
                }
                (self.folded(&[(overview.routine, "routine request")]))
                (self.top_command(&ACTIVITY_BY, &self.about_deeds()))
            }
        }
    }

    pub(super) fn latest_changes(&self, latest: Option<&LatestChanges>) -> Markup {
        let requests = self.address.in_view(View::Requests);
        let Some(LatestChanges { changes, tail, is_only_of_matches }) = latest else {
            return html! {
                section.card #changes {
                    header { h2 { "Changes" } }
                    .empty {
                        p { "These filters match only requests that changed nothing." }
                        p.ways { a.button href=(requests.href()) { "List the requests" } }
                    }
                }
            };
        };
        let page = self.of_page(tail.since);
        html! {
            section.card #changes {
                header { h2 { "Changes" } span.muted { "One for each command or request, newest first" } }
                @if *is_only_of_matches {
                    p.hint {
                        "This period has too many writes to follow each back, so only the matching ones are listed, "
                        "and not what followed them. Select a shorter period or a namespace to see that too."
                    }
                }
                @if changes.entries.is_empty() {
                    (self.nothing(if tail.since.is_some() { "No change on this page matches." } else { "No recorded change matches." }))
                }
                (hint_list(&changes.hints))
                (self.entries(changes.entries.iter().rev()))
                @if changes.earlier_writes > 0 {
                    p.hint { (counted(changes.earlier_writes, "earlier write")) " in this page's time are not listed; select a shorter period or a namespace." }
                }
                (self.folded(&[(changes.folded.routine, "more routine write"), (changes.folded.unexplained, "other control-plane write")]))
                (self.pager(tail.since, &counted(tail.earlier, "earlier write")))
                @if *is_only_of_matches {
                    (self.command(&["log"], &if page.has(Key::Action) { page } else { page.with(Key::Action, "created,updated,deleted") }))
                } @else {
                    (self.command(&["changes", self.all_flag()], &page))
                }
            }
        }
    }

    fn refusal(&self, row: &Row) -> Markup {
        let [.., agent, status, refusal] = REFUSALS_BY.map(|by| value(row, by));
        let writer = Writer::in_key(&row.key);
        let requests = self.address.in_view(View::Requests).with(Key::Action, "refused").with(Key::Status, status);
        let requests = requests.with(Key::User, writer.closest_name()).with(Key::UserAgent, agent);
        html! {
            div {
                @if writer.user.is_empty() && status == "401" { span.who { "unauthenticated" } } @else { (self.writer(&writer)) }
                p.muted title=(agent) { (agent.split(' ').next().unwrap_or_default()) }
                p { a href=(requests.href()) { @if status.is_empty() && refusal.is_empty() { "not stored" } (status) " " (refusal) } }
            }
            span.count { (number(row.count)) }
        }
    }

    pub(super) fn refusals(&self, rows: &[Row]) -> Markup {
        html! {
            @if !rows.is_empty() {
                section.card #refusals {
                    header { h2 { "Refused" } }
                    (short_list("more-refusals", rows.iter().map(|row| self.refusal(row))))
                    (self.top_command(&REFUSALS_BY, &self.address.clone().with(Key::Action, "refused")))
                }
            }
        }
    }

    pub fn overview(&self, overview: &Overview) -> String {
        let writers = &overview.activity.writers;
        let line = |(writer, count): &(Writer, u64)| html! { (self.writer(writer)) span.count { (number(*count)) } };
        self.answer(html! {
            h1.unseen { "Overview" }
            (coverage::warning(&overview.coverages()))
            (self.activity(overview))
            .columns {
                (self.latest_changes(overview.latest.as_ref()))
                .side {
                    (self.refusals(&overview.refusals))
                    @if !writers.is_empty() {
                        section.card #callers {
                            header { h2 { "Callers" } span.muted { "Requests" } }
                            (short_list("more-callers", writers.iter().map(line)))
                            (self.top_command(&Writer::KEYS, &self.about_deeds()))
                        }
                    }
                }
            }
            (coverage::footer(&overview.coverages()))
        })
    }
}
