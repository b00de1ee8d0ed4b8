//! Short phrases for the parts of a record.

use std::{borrow::Cow, time::Duration};

use crate::{
    k8s::{self, actor::Actor, split_service_account},
    query::event::Event,
    record::{Action, Client, CredentialFlaw, ObjectKey, Record, Request, Time, User},
};

/// Makes callers' text safe for a terminal: control characters, and those that hide or reorder
/// text, are spelled out.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Such as `alice@corp.example (kubernetes-admin)`, where the extras say who is behind a name.
fn with_person(user: &User, name: String) -> String {
    match user.person() {
        Some(person) => format!("{person} ({name})"),
        None => name,
    }
}

/// Such as `alice or bob`, or `perhaps alice`. `None` unless the request has candidates in place of a user.
fn candidates(request: &Request, name: impl Fn(&User) -> String) -> Option<String> {
    let mut names: Vec<_> = request.candidates.iter().map(|user| name(user)).collect();
    names.sort_unstable();
    names.dedup();
    match &names[..] {
        _ if request.user.is_some() => None,
        [] => None,
        [only] => Some(format!("perhaps {only}")),
        _ => Some(names.join(" or ")),
    }
}

fn user(user: &User) -> String {
    match (split_service_account(&user.name), user.pod()) {
        (Some((namespace, name)), Some(pod)) => format!("sa {namespace}/{name} (pod {pod})"),
        (Some((namespace, name)), None) => format!("sa {namespace}/{name}"),
        (None, _) => with_person(user, user.name.clone()),
    }
}

/// Such as `kubernetes-admin (cert 3f9a) as deployer`.
pub fn who(request: &Request) -> String {
    let mut text = match &request.user {
        Some(known) => user(known),
        None if request.status == Some(401) => "unauthenticated".into(),
        None => candidates(request, user).map_or("unknown".into(), |names| format!("unknown ({names})")),
    };
    if let Some(certificate) = &request.client_cert {
        text += &format!(" (cert {:.4}", certificate.sha256);
        if request.user.is_none() {
            text += &format!(" presented as {}", certificate.subject);
        }
        if let Some(end) = certificate.not_after.filter(|end| *end < request.time.timestamp()) {
            text += &format!(", expired {end}");
        }
        text += ")";
    }
    if let Some(impersonated) = &request.impersonated {
        text += &format!(" as {}", user(impersonated));
    }
    text
}

/// A user's name within a sentence.
pub fn user_name(name: &str) -> String {
    let account = split_service_account(name);
    account.map_or_else(|| name.into(), |(namespace, name)| format!("service account {namespace}/{name}"))
}

/// A record's caller within a sentence.
pub fn person(record: &Record) -> String {
    let Some(request) = record.request() else { return "the API server itself".into() };
    let named = |user: &User| with_person(user, user_name(&user.name));
    if let Some(names) = candidates(request, named) {
        return format!("an unknown caller ({names})");
    }
    let Some(user) = &request.user else {
        return format!("an {} caller", if request.status == Some(401) { "unauthenticated" } else { "unknown" });
    };
    let pod = user.pod().map(|pod| format!(" (pod {pod})")).unwrap_or_default();
    let acting = request.impersonated.as_ref().map(|other| format!(" as {}", named(other))).unwrap_or_default();
    format!("{}{pod}{acting}", named(user))
}

/// A user's name where room is short.
pub fn short_user(name: &str) -> String {
    match (Actor::named(name), split_service_account(name)) {
        (Actor::Controller(controller), _) => controller.into(),
        (_, Some((namespace, account))) => format!("sa {namespace}/{account}"),
        _ => name.into(),
    }
}

/// A record's caller where room is short.
pub fn short_caller(record: &Record) -> String {
    let Some(request) = record.request() else { return "the API server".into() };
    let short = |user: &User| user.person().map_or_else(|| short_user(&user.name), Into::into);
    match (Actor::of(record), &request.user, &request.impersonated) {
        (Actor::Controller(controller), ..) => controller.into(),
        (_, Some(user), Some(other)) => format!("{} as {}", short(user), short(other)),
        (_, Some(user), None) => short(user),
        (_, None, _) => if request.status == Some(401) { "unauthenticated" } else { "unknown" }.into(),
    }
}

/// What an event that was only admitted set out to do, such as `asked to delete`.
pub fn asked(event: &Event) -> &'static str {
    match event.action {
        Action::Evicted => "asked to evict",
        Action::DeletionAsked => "asked to delete",
        _ if event.creates() => "asked to create",
        _ => "asked to change",
    }
}

/// What altered the request's object, and what refused it or why.
pub fn admission(request: &Request) -> impl Iterator<Item = String> {
    let altered =
        (!request.mutated_by.is_empty()).then(|| format!("altered by webhook {}", all_of(&request.mutated_by)));
    let refused = request.refusal.as_ref().and_then(|refusal| match refusal.credential {
        Some(CredentialFlaw::TokenExpired) => Some("the token has expired".into()),
        Some(CredentialFlaw::TokenNotYetValid) => Some("the token is not valid yet".into()),
        Some(CredentialFlaw::TokenInvalidated) => {
            Some("the token has been invalidated: its account, pod or Secret is gone".into())
        }
        Some(CredentialFlaw::TokenAudience) => Some("the token is for another audience".into()),
        Some(CredentialFlaw::TokenSignature) => Some("the token's signature is from an unknown key".into()),
        Some(CredentialFlaw::CertificateInvalid) => Some("the certificate is not valid".into()),
        Some(CredentialFlaw::TokenUnknown) => Some("invalid bearer token".into()),
        _ if !refusal.by.is_empty() => Some(format!("refused by {}", refusal.by)),
        // These say no more than the status does.
        _ => Some(refusal.reason.clone())
            .filter(|reason| !matches!(reason.as_str(), "" | "Forbidden" | "Unauthorized" | "NotFound")),
    });
    altered.into_iter().chain(refused)
}

/// Such as `1 object` or `2 objects`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `2 status updates and 1 conflict are folded`, and the pronoun for those. Each kind is a count and a noun.
pub fn folded(kinds: &[(u64, &str)], count: fn(u64, &str) -> String) -> Option<(String, &'static str)> {
    let some: Vec<_> = kinds.iter().filter(|(number, _)| *number > 0).collect();
    let (verb, pronoun) = match some[..] {
        [] => return None,
        [(1, _)] => ("is", "it"),
        _ => ("are", "them"),
    };
    Some((format!("{} {verb} folded", all_of(some.iter().map(|(number, noun)| count(*number, noun)))), pronoun))
}

/// Such as `deployment`. A custom type's singular is not recorded, so it keeps its plural and its group.
pub fn kind(key: &ObjectKey) -> String {
    let built_in = k8s::resources::built_in(&key.group, &key.resource);
    built_in.map_or_else(|| k8s::qualified(&key.group, &key.resource), |known| known.kind.to_lowercase())
}

/// Such as `deployment web`.
pub fn one_object(key: &ObjectKey) -> String {
    format!("{} {}", kind(key), key.name)
}

/// It has its year only if it is so old that a reader could mistake that.
pub fn clock(time: Time) -> String {
    let is_old = Time::now().since(time) > Duration::from_secs(300 * 86_400);
    super::zone::local(time).strftime(if is_old { "%b %d %Y %H:%M:%S" } else { "%b %d %H:%M:%S" }).to_string()
}

/// Its two largest units, such as `9h06m`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, unit, small, subunit) = match seconds {
        0 => return format!("{}ms", duration.as_millis()),
        1..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..172_800 => (seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => (seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit}{small:02}{subunit}") }
}

/// In the shortest unit that makes it at least one.
pub fn rate(per_minute: f64) -> String {
    let units = [(per_minute / 60.0, "s"), (per_minute, "min"), (per_minute * 60.0, "h")];
    let (rate, unit) = units.into_iter().find(|(rate, _)| *rate >= 1.0).unwrap_or((per_minute * 1440.0, "day"));
    format!("{rate:.0$}/{unit}", usize::from(rate < 10.0))
}

/// The first few, and how many more there are.
pub fn few(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(8).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Such as `a, b and c`.
pub fn all_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// Such as `default/app-secret`.
pub fn name(key: &ObjectKey) -> String {
    if key.namespace.is_empty() { key.name.clone() } else { format!("{}/{}", key.namespace, key.name) }
}

/// The kubectl command, or else the first word of the user agent.
pub fn client(client: &Client) -> &str {
    if client.kubectl_command.is_empty() {
        client.user_agent.split(' ').next().unwrap_or_default()
    } else {
        &client.kubectl_command
    }
}

/// Such as `secrets default/app-secret`.
pub fn object(key: &ObjectKey) -> String {
    let resource = k8s::qualified(&key.group, &key.resource);
    match (key.namespace.as_str(), key.name.as_str()) {
        ("", "") => resource,
        (namespace, "") => format!("{resource} in {namespace}"),
        ("", name) => format!("{resource} {name}"),
        (namespace, name) => format!("{resource} {namespace}/{name}"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(super::escape("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
