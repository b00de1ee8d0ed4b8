//! One object: its headline, the chain of causes, and its history.

use std::time::Duration;

use maud::{Markup, html};

use super::{
    Key, Page, View, counted, coverage, marks::Glyph, number, overview::short_list, records::RecordRow, sentences, time,
};
use crate::{
    k8s,
    query::{
        causes::{Basis, Chain},
        event::Event,
        helm,
        history::History,
        span::Writer,
    },
    record::{Action, ObjectKey, Owner},
    render::{
        fields, summary,
        timeline::{self, Detail},
        words,
    },
};

const ROWS_IN_PAGE: usize = 100;
const ROWS_IN_REPORT: usize = 1000;
/// The timeline of a burst begins and ends this far from it.
const AROUND: Duration = Duration::from_secs(5);

/// How the step before it in a chain led to this one.
fn tie(basis: Basis) -> &'static str {
    match basis {
        Basis::Owner => "after that write to its owner",
        Basis::Sibling => "to replace it",
        Basis::Namespace => "with its namespace",
        Basis::Definition => "with its definition",
        Basis::Service => "with its Service",
        Basis::Object => "after that write",
    }
}

impl Page<'_> {
    /// A link to the object that an owner reference in `namespace` names.
    pub(super) fn owner(&self, owner: &Owner, namespace: &str) -> Markup {
        let ty = k8s::qualified(owner.group(), &owner.kind.to_lowercase());
        let address = self.address.anew(View::Object).without(&[Key::Since]).with(Key::Resource, &ty);
        self.link(
            &address.with(Key::Namespace, namespace).with(Key::Name, &owner.name),
            format!("{} {}", owner.kind, owner.name),
        )
    }

    fn step(&self, event: &Event, basis: Option<Basis>) -> Markup {
        let effect = event.effect().filter(|_| !event.action.is_deletion());
        let glyph = Glyph::of(event.plain_action());
        let verb = match event.action {
            Action::DeletionAsked if event.admitted().is_none() => words::asked(event).into(),
            _ => timeline::action(event),
        };
        html! {
            li {
                (glyph.in_line())
                div {
                    p {
                        (self.caller(&event.record)) " " (verb) " "
                        (self.link(&self.event_address(event), self.object_name(&event.object)))
                    }
                    @for change in effect.map(|effect| fields::of_effect(effect, 2)).unwrap_or_default() { p.change { (change) } }
                    p.muted { (time(event.time)) @if let Some(basis) = basis { ", " (tie(basis)) } }
                }
            }
        }
    }

    /// From whoever started it down to the subject.
    fn chain(&self, chain: &Chain, title: &str) -> Markup {
        let events = chain.links.iter().rev().map(|link| &link.event).chain([&chain.subject]);
        let ties = [None].into_iter().chain(chain.links.iter().rev().map(|link| Some(link.basis)));
        html! {
            section.card.causes {
                header { h2 { (title) } span.muted { "From the first known cause down" } }
                ol.chain { @for (event, basis) in events.zip(ties) { (self.step(event, basis)) } }
            }
        }
    }

    /// Links to what the sentences name, and the table does not have.
    fn related(&self, history: &History) -> Markup {
        let (object, inferences) = (&history.object, &history.inferences);
        let mut links = vec![];
        if let Some((release, _)) = helm::revision_in(object) {
            links.push(self.link(&self.release_address(&object.namespace, release), format!("Helm release {release}")));
        }
        let owners = history.events.iter().rev().find_map(Event::effect).filter(|_| history.matched.is_none());
        let owners = owners.into_iter().flat_map(|effect| &effect.owners).filter(|owner| !owner.name.is_empty());
        links.extend(owners.map(|owner| html! { "its owner " (self.owner(owner, &object.namespace)) }));
        links.extend(inferences.related_fights.iter().map(|related| self.object(&related.object)));
        let workloads =
            history.workloads.iter().filter_map(|workload| Some((workload.owners.last()?, &workload.namespace)));
        links.extend(workloads.map(|(owner, namespace)| self.owner(owner, namespace)));
        if let Some(burst) = &inferences.burst {
            let address =
                self.address.anew(View::Timeline).with(Key::User, Writer::of(&burst.event.record).closest_name());
            let address = address.with_time(Key::Since, Some(burst.from.minus(AROUND)));
            links.push(
                self.link(&address.with_time(Key::Until, Some(burst.to.plus(AROUND))), "the burst in the timeline"),
            );
        }
        html! {
            @if !links.is_empty() && !self.is_report {
                p.related { "See also " @for (index, link) in links.iter().enumerate() { @if index > 0 { ", " } (link) } "." }
            }
        }
    }

    fn event_row(&self, event: &Event, names_object: bool) -> Markup {
        let changes = timeline::change(event, Detail::default());
        let all = timeline::change(event, Detail { wide: true, ..Detail::default() });
        let status = event.request().and_then(|request| request.status).filter(|status| *status >= 300);
        self.record_row(&RecordRow {
            record: &event.record,
            time: event.time,
            glyph: Glyph::of(event.plain_action()),
            deed: html! {
                (timeline::action(event))
                @if names_object { " " (self.object(&event.object)) }
                @if let Some(status) = status { span.muted { " · " (status) } }
            },
            all_changes: if all == changes { vec![] } else { all },
            changes,
        })
    }

    /// One page of `events`, newest first. Without a number, it is the page that has the record to point out.
    fn paged_events(&self, history: &History, events: &[&Event]) -> Markup {
        let is_pointed_out =
            |event: &&&Event| event.record.id().map(|id| id.to_string()).as_deref() == self.address.get(Key::Record);
        let pointed_out =
            events.iter().rev().position(|event| is_pointed_out(&event)).filter(|_| !self.address.has(Key::Page));
        let last = events.len().saturating_sub(1) / ROWS_IN_PAGE;
        let page = pointed_out.map_or(self.address.page(), |index| index / ROWS_IN_PAGE).min(last);
        let to_page = |page: usize| self.address.clone().with(Key::Page, &(page + 1).to_string()).href();
        let oldest = history.events.first().filter(|_| page == last && history.earlier_events > 0);
        let before_these =
            oldest.map(|oldest| self.address.in_view(View::Object).with_time(Key::Until, Some(oldest.time)));
        html! {
            ol.rows {
                @for event in events.iter().rev().skip(page * ROWS_IN_PAGE).take(ROWS_IN_PAGE) {
                    (self.event_row(event, history.matched.is_some()))
                }
            }
            @if last > 0 || before_these.is_some() {
                nav.pager aria-label="Pages" {
                    @if page > 0 { a.button href=(to_page(page - 1)) rel="prev" { "Later" } }
                    span {
                        "Page " (page + 1) " of " (last + 1)
                        @if history.earlier_events > 0 { ", after " (counted(history.earlier_events, "earlier record")) }
                    }
                    @if page < last { a.button href=(to_page(page + 1)) rel="next" { "Earlier" } }
                    @if let Some(address) = before_these { a.button href=(address.href()) rel="next" { "Earlier" } }
                }
            }
        }
    }

    /// The latest of `events`, oldest first, as a story is told.
    fn reported_events(&self, history: &History, events: &[&Event], tail: Option<usize>) -> Markup {
        let hidden = events.len().saturating_sub(tail.unwrap_or(ROWS_IN_REPORT));
        let earlier = history.earlier_events + hidden as u64;
        html! {
            @if earlier > 0 { p.hint { (counted(earlier, "earlier record")) " left out; use --tail, --until or -o json." } }
            ol.rows { @for event in &events[hidden..] { (self.event_row(event, history.matched.is_some())) } }
        }
    }

    fn history_command(&self, object: &ObjectKey) -> Markup {
        let ty = k8s::qualified(&object.group, &object.resource);
        let has_subresource = self.filter.types.iter().any(|ty| ty.is_narrow());
        let address =
            self.address.clone().without(if has_subresource { &[Key::Name] } else { &[Key::Name, Key::Resource] });
        self.command(
            &["history", &format!("{ty}/{}", object.name), self.all_flag()],
            &address.with(Key::Namespace, &object.namespace),
        )
    }

    /// With `tail`, a report has only so many of the latest rows.
    pub(super) fn history(&self, history: &History, tail: Option<usize>) -> Markup {
        let object = &history.object;
        let detail = Detail { all: self.address.has(Key::All), ..Detail::default() };
        let (events, statuses, conflicts) = timeline::unfolded(history, detail);
        let story = history.stories.first().filter(|_| history.matched.is_none());
        let has_links = |chain: &&Chain| !chain.links.is_empty();
        let chain = story.and_then(|story| story.chain.as_ref()).filter(has_links);
        let is_another = |other: &&Chain| chain.is_none_or(|chain| !chain.subject.is(&other.subject));
        let deletion = story.and_then(|story| story.deletion_chain.as_ref()).filter(has_links).filter(is_another);
        let has_period = self.address.has(Key::Since) || self.address.has(Key::Until);
        html! {
            header.title {
                div {
                    p.kind { (words::kind(object)) @if !object.namespace.is_empty() { " in " (object.namespace) } }
                    h1 { (object.name) }
                }
                @if has_period && !self.is_report {
                    p.ways { a.button href=(self.address.clone().without(&[Key::Since, Key::Until, Key::Page]).href()) { "Its whole history" } }
                }
            }
            (coverage::warning(&[&history.coverage]))
            section.card.summary { (sentences(&summary::sentences(history))) (self.hints_of_name(&history.hints)) (self.related(history)) }
            @if let Some(chain) = chain { (self.chain(chain, "Why")) }
            @if let Some(chain) = deletion { (self.chain(chain, "Why it was deleted")) }
            @if let Some(matched) = history.matched.as_ref().filter(|matched| !matched.objects.is_empty()) {
                section.card {
                    header { h2 { "Objects" } span.muted { (number(matched.objects.len() as u64)) } }
                    (short_list("more-objects", matched.objects.iter().map(|object| self.object(object))))
                }
            }
            section.card.history {
                header { h2 { "History" } span.muted { @if self.is_report { "Oldest first" } @else { "Newest first" } } }
                @if events.is_empty() { (self.nothing("No recorded request matches.")) }
                (self.strip(&events, &history.coverage))
                @if self.is_report { (self.reported_events(history, &events, tail)) } @else { (self.paged_events(history, &events)) }
                (self.folded(&[(statuses as u64, "status update"), (conflicts as u64, "conflict")]))
                (self.history_command(object))
            }
            @for (title, records) in [("Possible attempts, whose object's name is unknown", &history.possible_attempts), ("Writes nearby", &history.nearby)] {
                @if !records.is_empty() {
                    section.card { header { h2 { (title) } } ol.rows { @for record in records { (self.request_row(record)) } } }
                }
            }
            (coverage::footer(&[&history.coverage]))
        }
    }

    pub fn object_view(&self, history: &History) -> String {
        self.answer(self.history(history, None))
    }
}
