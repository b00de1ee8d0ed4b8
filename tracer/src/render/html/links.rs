//! Links from objects and callers to their own views. In a report they are only text.

use maud::{Markup, Render, html};

use super::{Address, Key, Page, View};
use crate::{
    k8s,
    query::{
        event::Event,
        span::{Writer, WriterKind},
    },
    record::{ObjectKey, Record},
    render::words,
};

/// Such as `alice` or `sa shop/ci`.
fn own_name(writer: &Writer) -> String {
    if writer.user.is_empty() { "no known caller".into() } else { words::short_user(&writer.person) }
}

/// With whom they acted as.
pub fn writer_name(writer: &Writer) -> String {
    match writer.impersonated.as_str() {
        "" => own_name(writer),
        other => format!("{} as {}", own_name(writer), words::short_user(other)),
    }
}

impl Page<'_> {
    pub(super) fn link(&self, target: &Address, text: impl Render) -> Markup {
        html! { @if self.is_report { (text) } @else { a href=(target.href()) { (text) } } }
    }

    /// An object's history, or for a type alone its requests.
    pub(super) fn object_address(&self, object: &ObjectKey) -> Address {
        self.address
            .anew(if object.name.is_empty() { View::Requests } else { View::Object })
            .with(Key::Resource, &k8s::qualified(&object.group, &object.resource))
            .with(Key::Namespace, &object.namespace)
            .with(Key::Name, &object.name)
    }

    /// The history of the event's object, which points the event out. The period is widened to have it.
    pub(super) fn event_address(&self, event: &Event) -> Address {
        let address =
            self.object_address(&event.object).with(Key::Record, &event.record.id().unwrap_or_default().to_string());
        let is_earlier = self.filter.since.is_some_and(|since| event.time < since);
        if is_earlier { address.without(&[Key::Since]) } else { address }
    }

    pub(super) fn release_address(&self, namespace: &str, release: &str) -> Address {
        self.address.anew(View::Release).with(Key::Namespace, namespace).with(Key::Name, release)
    }

    pub(super) fn caller_address(&self, name: &str) -> Address {
        self.address.anew(View::Caller).with(Key::User, name)
    }

    pub(super) fn is_of_one_namespace(&self) -> bool {
        matches!(&self.filter.namespaces[..], [only] if only.exact().is_some())
    }

    /// Such as `deployment web`, with its namespace unless the view is of that one alone.
    pub(super) fn object_name(&self, object: &ObjectKey) -> String {
        let is_here = self.is_of_one_namespace() && self.filter.namespaces[0].matches(&object.namespace);
        match is_here {
            _ if object.name.is_empty() => words::object(object),
            true => words::one_object(object),
            false => format!("{} {}", words::kind(object), words::name(object)),
        }
    }

    pub(super) fn object(&self, object: &ObjectKey) -> Markup {
        self.link(&self.object_address(object), self.object_name(object))
    }

    /// `text` as a link to who authenticated, and a link to whom they acted as. People stand out from programs.
    pub(super) fn writer_as(&self, writer: &Writer, text: &str, title: Option<&str>) -> Markup {
        html! {
            span.who.person[writer.kind() == WriterKind::Person] title=[title] {
                @if writer.user.is_empty() { (text) } @else { (self.link(&self.caller_address(&writer.person), text)) }
                @if !writer.impersonated.is_empty() {
                    " as " (self.link(&self.caller_address(&writer.impersonated), words::short_user(&writer.impersonated)))
                }
            }
        }
    }

    pub(super) fn writer(&self, writer: &Writer) -> Markup {
        self.writer_as(writer, &own_name(writer), Some(&writer.user))
    }

    /// A record's caller. Where nobody knows who that was, it names those whom it may have been.
    pub(super) fn caller(&self, record: &Record) -> Markup {
        let whole = record.request().map(words::who);
        let has_candidates =
            record.request().is_some_and(|request| request.user.is_none() && !request.candidates.is_empty());
        let writer = Writer::of(record);
        if !writer.impersonated.is_empty() && !has_candidates {
            return self.writer_as(&writer, &own_name(&writer), whole.as_deref());
        }
        let text = whole.clone().filter(|_| has_candidates).unwrap_or_else(|| words::short_caller(record));
        self.writer_as(&writer.authenticated(), &text, whole.as_deref())
    }
}
