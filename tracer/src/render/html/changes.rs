//! The list of changes, with each intent's consequences folded under it.

use std::time::Duration;

use maud::{Markup, html};

use super::{Key, Page, View, counted, marks::Glyph, number, records, time};
use crate::{
    query::{changes::Entry, event::Event, helm, span::Writer},
    record::{Action, ObjectKey},
    render::{
        changes::{Deed, deed, helm_operation, origin, telling_writes},
        fields,
    },
};

/// So many of an entry's writes are always shown, and up to so many more, and followers, once it is unfolded.
const OPEN_WRITES: usize = 3;
const MOST_FOLDED: usize = 100;
const CHANGES_IN_LINE: usize = 3;
/// The timeline of an entry begins and ends this far from its writes.
const AROUND: Duration = Duration::from_secs(30);

impl Page<'_> {
    fn write(&self, write: &Event) -> Markup {
        let is_here = self.is_of_one_namespace() && self.filter.namespaces[0].matches(&write.object.namespace);
        let Deed { verb, object, detail } = deed(write, !is_here, CHANGES_IN_LINE);
        let glyph = Glyph::of(write.plain_action());
        html! {
            p {
                (glyph.in_line())
                (verb) (self.link(&self.event_address(write), object))
                @match detail.strip_prefix(": ") {
                    Some(changes) => { ": " span.change { (changes) } }
                    None => (detail),
                }
            }
        }
    }

    fn follower(&self, object: &ObjectKey, actions: &[Action]) -> Markup {
        // An update is the least telling.
        let glyph = actions.iter().map(|action| Glyph::of(*action)).rfind(|glyph| *glyph != Glyph::Updated);
        let words: Vec<_> = actions.iter().map(|action| action.word()).collect();
        html! { p { (glyph.unwrap_or(Glyph::Updated).in_line()) (self.object(object)) " " span.muted { (words.join(", ")) } } }
    }

    /// Where the rest of a large entry is.
    fn more_of(&self, entry: &Entry, count: usize) -> Markup {
        let times = || entry.writes.iter().map(|write| write.time);
        let around = self
            .address
            .anew(View::Timeline)
            .with(Key::Namespace, self.address.get(Key::Namespace).unwrap_or_default());
        let around = around.with_time(Key::Since, times().min().map(|first| first.minus(AROUND)));
        let around = around.with_time(Key::Until, times().max().map(|last| last.plus(AROUND)));
        html! {
            @if count > MOST_FOLDED { p.muted { "and " (number((count - MOST_FOLDED) as u64)) " more" } }
            @if !self.is_report { p { a href=(around.href()) { "See that moment in the timeline" } } }
        }
    }

    fn entry(&self, entry: &Entry) -> Markup {
        let lead = entry.lead();
        let id = lead.record.id().unwrap_or_default();
        let writes = telling_writes(entry);
        let (open, folded) = writes.split_at(writes.len().min(OPEN_WRITES));
        let phrases =
            |most| lead.stored_or_admitted().map(|effect| fields::of_effect(effect, most)).unwrap_or_default();
        let all_changes = Some(phrases(usize::MAX)).filter(|all| writes.len() == 1 && all.len() > CHANGES_IN_LINE);
        let release =
            helm::revision_in(&lead.object).map(|(name, _)| self.release_address(&lead.object.namespace, name));
        html! {
            li.row {
                (time(entry.writes[0].time))
                @match origin(entry) {
                    Some(origin) => (self.writer_as(&Writer::of(&lead.record).authenticated(), &origin, lead.user())),
                    None => (self.caller(&lead.record)),
                }
                .what {
                    @if let Some((operation, release)) = helm_operation(entry).zip(release) {
                        p.operation { (self.link(&release, operation)) }
                    }
                    @for write in open { (self.write(write)) }
                    @if !folded.is_empty() {
                        details id={ "writes-" (id) } {
                            summary { (counted(folded.len() as u64, "more write")) }
                            @for write in folded.iter().take(MOST_FOLDED) { (self.write(write)) }
                            (self.more_of(entry, folded.len()))
                        }
                    }
                    @if !entry.followed.is_empty() {
                        details.followed id={ "followed-" (id) } {
                            summary { (counted(entry.followed.len() as u64, "object")) " followed" }
                            @for (object, actions) in entry.followed.iter().take(MOST_FOLDED) { (self.follower(object, actions)) }
                            (self.more_of(entry, entry.followed.len()))
                        }
                    }
                }
                (records::details(&lead.record, &all_changes.unwrap_or_default()))
            }
        }
    }

    pub(super) fn entries<'e>(&self, entries: impl Iterator<Item = &'e Entry>) -> Markup {
        html! { ol.rows.changes { @for entry in entries { (self.entry(entry)) } } }
    }
}
