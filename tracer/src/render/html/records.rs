//! One request with all that is known of it, and the view that lists requests.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::{Address, Key, Page, counted, coverage, hint_list, marks::Glyph, time};
use crate::{
    query::latest::Requests,
    record::{Action, Certificate, Outcome, Record, Request, Time, User, Verdict},
    render::{fields, line, timeline::Caller, words, zone},
};

/// A term and its description, or nothing if that is empty.
pub fn fact(term: &str, description: impl AsRef<str>) -> Markup {
    html! { @if !description.as_ref().is_empty() { dt { (term) } dd { (description.as_ref()) } } }
}

pub fn user_facts(term: &str, user: &User, certificate: Option<&Certificate>) -> Markup {
    // The certificate's own facts have it.
    let is_fingerprint =
        |values: &[String]| certificate.is_some_and(|own| values == [format!("X509SHA256={}", own.sha256)]);
    html! {
        (fact(term, &user.name))
        (fact("Groups", user.groups.join(", ")))
        @for (key, values) in user.extra.iter().filter(|(_, values)| !is_fingerprint(values)) {
            (fact(key.strip_prefix("authentication.kubernetes.io/").unwrap_or(key), values.join(", ")))
        }
    }
}

pub fn certificate_facts(certificate: &Certificate) -> Markup {
    html! {
        (fact("Certificate", &certificate.subject))
        (fact("Issuer", &certificate.issuer))
        (fact("Expires", certificate.not_after.map(|end| zone::stamp(end.into(), 0)).unwrap_or_default()))
        (fact("SHA-256", &certificate.sha256))
    }
}

fn request_facts(request: &Request) -> Markup {
    let client = &request.client;
    let query = if request.query.is_empty() { String::new() } else { format!("?{}", request.query) };
    let forwarded: Vec<_> = client.forwarded_for.iter().map(ToString::to_string).collect();
    html! {
        (fact("Request", format!("{} {}{query}", request.method, request.path).trim()))
        (fact("Status", request.status.map(|status| status.to_string()).unwrap_or_default()))
        @if let Some(user) = &request.user { (user_facts("User", user, request.client_cert.as_deref())) }
        @if let Some(user) = &request.impersonated { (user_facts("Acted as", user, None)) }
        @if let Some(certificate) = &request.client_cert { (certificate_facts(certificate)) }
        (fact("Address", client.address.map(|address| address.to_string()).unwrap_or_default()))
        (fact("Forwarded for, by its own word", forwarded.join(", ")))
        (fact("User agent", &client.user_agent))
        (fact("Field manager", &client.field_manager))
        (fact("Audit ID", &request.audit_id))
        (fact("Seen on", &request.origin.node))
        (fact("Cut or not read", request.truncated.join(", ")))
    }
}

/// The request's client, which unfolds to all else. `all_changes` is for where its row leaves some out.
pub fn details(record: &Record, all_changes: &[String]) -> Markup {
    let Some(request) = record.request() else { return html! {} };
    let Caller { client, from, .. } = Caller::of(record, false);
    html! {
        details.request id={ "request-" (request.id) } {
            summary title=(request.client.user_agent) {
                @if client.is_empty() { "Details" } @else { (client) }
                @if !from.is_empty() { span.from { " · " (from) } }
            }
            dl.facts {
                (fact("Arrived", zone::stamp(request.time, 3)))
                (request_facts(request))
                @if !all_changes.is_empty() {
                    dt { "All changes" }
                    dd { @for change in all_changes { p.change { (change) } } }
                }
            }
        }
    }
}

/// One line of a list of records.
pub struct RecordRow<'a> {
    pub record: &'a Record,
    pub time: Time,
    pub glyph: Glyph,
    /// What it did, and to what.
    pub deed: Markup,
    /// What it changed, and what altered or refused it. `all_changes` is given where that leaves some out.
    pub changes: Vec<String>,
    pub all_changes: Vec<String>,
}

impl Page<'_> {
    pub(super) fn record_row(&self, row: &RecordRow) -> Markup {
        let id = row.record.id().unwrap_or_default().to_string();
        html! {
            li.row.pointed-out[self.address.get(Key::Record) == Some(&id)] {
                (time(row.time))
                (self.caller(row.record))
                .what {
                    p { (row.glyph.in_line()) (row.deed) }
                    @for change in &row.changes { p.change { (change) } }
                }
                (details(row.record, &row.all_changes))
            }
        }
    }

    /// A record that may be of any object.
    pub(super) fn request_row(&self, record: &Record) -> Markup {
        let Verdict { action, outcome } = record.verdict();
        let is_stored = outcome == Outcome::Stored;
        let Some(request) = record.request() else {
            let deed = html! { (line::untimed(record).trim_start_matches("internal").trim_start()) };
            let (changes, all_changes) = Default::default();
            return self.record_row(&RecordRow {
                record,
                time: record.time(),
                glyph: Glyph::of(action),
                deed,
                changes,
                all_changes,
            });
        };
        let deed = html! {
            @match action {
                _ if !is_stored => (request.verb),
                Action::DeletionAsked => "asked to delete",
                Action::Written => "wrote to",
                _ => (action.word()),
            }
            " "
            @match &request.object {
                Some(object) => {
                    (self.object(&object.key()))
                    @if object.name.is_empty() && !object.generate_name.is_empty() { " (" (object.generate_name) "…)" }
                    @if !object.subresource.is_empty() { " (" (object.subresource) ")" }
                }
                None if request.folded.is_some() => "any path",
                None => (request.path),
            }
            span.muted {
                @if let Some(status) = request.status { " · " (status) }
                @if let Some(result) = line::result(record, request).filter(|result| !is_stored || result.contains(' ')) { " · " (result) }
                @if let Some(folded) = request.folded { " · " (counted(folded.count, "request")) " until " (time(folded.until)) }
            }
        };
        let only = request.stored().last().filter(|_| request.stored().len() == 1 && !action.is_deletion());
        let phrases = |most| only.map(|effect| fields::of_effect(effect, most)).unwrap_or_default();
        let (few, all) = (phrases(fields::IN_A_SENTENCE), phrases(usize::MAX));
        let all_changes = if all == few { vec![] } else { all };
        // A collection's row names only its first few objects, and those may not be the ones that were asked about.
        let asked_about = (!self.filter.names.is_empty() && request.stored().len() > 1).then(|| {
            let names: BTreeSet<_> = self.filter.selected_effects(record).map(|effect| &effect.object.name).collect();
            (!names.is_empty()).then(|| format!("among them {}", words::few(names)))
        });
        let changes = few.into_iter().chain(asked_about.flatten()).chain(words::admission(request)).collect();
        let claims_creation = action == Action::Written && request.claimed_action() == Some(Action::Created);
        self.record_row(&RecordRow {
            record,
            time: record.time(),
            glyph: if claims_creation { Glyph::Created } else { Glyph::of(action) },
            deed,
            changes,
            all_changes,
        })
    }

    pub fn requests(&self, answer: &Requests) -> String {
        let Requests { records, tail, routine, hints, coverage } = answer;
        self.answer(html! {
            h1.unseen { "Requests" }
            (coverage::warning(&[coverage]))
            section.card {
                header { h2 { (counted(tail.total, "request")) } span.muted { "Newest first" } }
                @if records.is_empty() { (self.nothing("No recorded request matches.")) }
                (hint_list(hints))
                ol.rows { @for record in records.iter().rev() { (self.request_row(record)) } }
                (self.folded(&[(*routine, "routine request")]))
                (self.pager(tail.since, &counted(tail.earlier, "earlier request")))
                (self.command(&["log"], &self.of_page(tail.since)))
            }
            (coverage::footer(&[coverage]))
        })
    }

    /// This view's address, with the period of a page that begins at `since`.
    pub(super) fn of_page(&self, since: Option<Time>) -> Address {
        let mut address = self.address.clone();
        if let Some(before) = self.address.get(Key::Before) {
            address = address.with(Key::Until, before);
        }
        if since.is_some() { address.with_time(Key::Since, since) } else { address }
    }
}
