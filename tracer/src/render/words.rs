//! Short phrases for the parts of a record.

use std::borrow::Cow;

use crate::record::{Client, ObjectKey, Request, User};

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

fn user(user: &User) -> String {
    match (user.service_account(), user.pod()) {
        (Some((namespace, name)), Some(pod)) => format!("sa {namespace}/{name} (pod {pod})"),
        (Some((namespace, name)), None) => format!("sa {namespace}/{name}"),
        (None, _) => user.name.clone(),
    }
}

/// Such as `kubernetes-admin (cert 3f9a) as deployer`.
pub fn who(request: &Request) -> String {
    let mut text = match &request.user {
        Some(known) => user(known),
        None if request.status == Some(401) => "unauthenticated".into(),
        None => "unknown".into(),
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

/// The kubectl command, or else the first word of the user agent.
pub fn client(client: &Client) -> &str {
    if client.kubectl_command.is_empty() {
        client.user_agent.split(' ').next().unwrap_or_default()
    } else {
        &client.kubectl_command
    }
}

/// Such as `deployments.apps`.
pub fn resource(group: &str, resource: &str) -> String {
    if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") }
}

/// Such as `secrets default/app-secret`.
pub fn object(key: &ObjectKey) -> String {
    let resource = resource(&key.group, &key.resource);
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
