//! One caller: what they did, from where, and with which credentials.

use maud::{Markup, html};

use super::{
    Key, Page, View, counted, coverage, number,
    overview::{short_list, value},
    records::{certificate_facts, fact, user_facts},
};
use crate::{
    archive::{By, Row},
    k8s::actor::Actor,
    query::{
        caller::{CREDENTIALS_BY, Caller, Credential, DEEDS_BY, PLACES_BY},
        overview::Overview,
    },
    render::words,
};

fn kind_of(name: &str) -> &'static str {
    match Actor::named(name) {
        _ if name.contains('*') => "All users that match",
        Actor::Person => "User",
        Actor::ServiceAccount => "Service account",
        Actor::Node => "Node",
        Actor::Controller(_) => "Controller",
        Actor::ControlPlane | Actor::Server => "Control plane",
    }
}

impl Page<'_> {
    fn deed_count(&self, row: &Row) -> Markup {
        let [action, resource, namespace] = DEEDS_BY.map(|by| value(row, by));
        let requests = self.address.in_view(View::Requests).with(Key::Action, &action.replace(' ', "-"));
        let requests = requests.with(Key::Resource, resource).with(Key::Namespace, namespace);
        html! {
            div {
                a href=(requests.href()) { (action) ": " @if resource.is_empty() { "other paths" } (resource) }
                @if !namespace.is_empty() { span.muted { " in " (namespace) } }
            }
            span.count { (number(row.count)) }
        }
    }

    fn place(&self, row: &Row) -> Markup {
        let [address, agent] = PLACES_BY.map(|by| value(row, by));
        let requests = self.address.in_view(View::Requests).with(Key::SourceIp, address).with(Key::UserAgent, agent);
        html! {
            div {
                a href=(requests.href()) { @if address.is_empty() { "Address not seen" } (address) }
                p.muted { (agent) }
            }
            span.count { (number(row.count)) }
        }
    }

    /// Only the first is unfolded.
    fn credential(&self, index: usize, credential: &Credential) -> Markup {
        let Credential { row, user, impersonated, certificate, workload } = credential;
        let title = match (value(row, By::Cert), value(row, By::Pod)) {
            ("", "") => "No client certificate seen".into(),
            ("", pod) => format!("Token of the pod {pod}"),
            (fingerprint, _) => format!("Client certificate {fingerprint:.8}"),
        };
        let acting = match value(row, By::Impersonated) {
            "" => String::new(),
            other => format!(", as {}", words::short_user(other)),
        };
        let owner = workload.as_ref().and_then(|workload| Some((workload.owners.last()?, &workload.namespace)));
        html! {
            details.credential id={ "credential-" (index) } open[index == 0] {
                summary { span.count { (counted(row.count, "request")) } (title) (acting) }
                dl.facts {
                    @match user {
                        Some(user) => (user_facts("User", user, certificate.as_deref())),
                        None => (fact("User", value(row, By::User))),
                    }
                    @if let Some(user) = impersonated { (user_facts("Acted as", user, None)) }
                    @if let Some((owner, namespace)) = owner { dt { "Workload" } dd { (self.owner(owner, namespace)) } }
                    @if let Some(certificate) = certificate { (certificate_facts(certificate)) }
                }
            }
        }
    }

    pub fn caller_view(&self, caller: &Caller, overview: &Overview) -> String {
        let names: Vec<_> = self.address.values().filter(|(key, _)| *key == Key::User).map(|(_, name)| name).collect();
        let coverages = [overview.coverages(), vec![&caller.coverage]].concat();
        self.answer(html! {
            header.title {
                div {
                    p.kind { (if let [only] = names[..] { kind_of(only) } else { "Users" }) }
                    h1 { (words::all_of(&names)) }
                }
                p.ways {
                    a.button href=(self.address.in_view(View::Timeline).href()) { "Their timeline" }
                    a.button href=(self.address.in_view(View::Requests).href()) { "Their requests" }
                }
            }
            (coverage::warning(&coverages))
            (self.activity(overview))
            @if !caller.credentials.is_empty() {
                .thirds {
                    section.card #deeds {
                        header { h2 { "What" } span.muted { "All recorded requests" } }
                        (short_list("more-deeds", caller.deeds.rows.iter().map(|row| self.deed_count(row))))
                        (self.top_command(&DEEDS_BY, self.address))
                    }
                    section.card #places {
                        header { h2 { "From where" } span.muted { "Requests" } }
                        (short_list("more-places", caller.places.rows.iter().map(|row| self.place(row))))
                        (self.top_command(&PLACES_BY, self.address))
                    }
                    section.card #credentials {
                        header { h2 { "Credentials" } span.muted { "As last seen" } }
                        div { @for (index, credential) in caller.credentials.iter().enumerate() { (self.credential(index, credential)) } }
                        @if caller.other_credentials > 0 {
                            p.note { (number(caller.other_credentials as u64)) " less used ones are left out; the command lists all with -o json." }
                        }
                        (self.top_command(&CREDENTIALS_BY, self.address))
                    }
                }
            }
            @if names.iter().any(|name| Actor::named(name).is_built_in()) {
                p.hint { "A write that followed another is listed under whoever began that. “Their requests” has all of this caller’s own." }
            }
            (self.latest_changes(overview.latest.as_ref()))
            (self.refusals(&overview.refusals))
            (coverage::footer(&coverages))
        })
    }
}
