//! What may be recorded of a Status. Its message can quote an object's values, so that is only
//! searched for the name of what refused, and only where the server's own words stand.

use crate::record::Refusal;

/// `StatusReason` in k8s.io/apimachinery/pkg/apis/meta/v1. A webhook may put any text in a reason's place.
const REASONS: &[&str] = &[
    "AlreadyExists",
    "BadRequest",
    "Conflict",
    "Expired",
    "Forbidden",
    "Gone",
    "InternalError",
    "Invalid",
    "MethodNotAllowed",
    "NotAcceptable",
    "NotFound",
    "RequestEntityTooLarge",
    "ServerTimeout",
    "ServiceUnavailable",
    "StorageReadError",
    "Timeout",
    "TooManyRequests",
    "Unauthorized",
    "UnsupportedMediaType",
];

/// How the built-in admission plugins begin to say why something is forbidden.
const PLUGINS: &[(&str, &str)] = &[
    ("exceeded quota: ", "ResourceQuota"),
    ("failed quota: ", "ResourceQuota"),
    ("status unknown for quota: ", "ResourceQuota"),
    ("violates PodSecurity ", "PodSecurity"),
    ("unable to create new content in namespace ", "NamespaceLifecycle"),
    ("this namespace may not be deleted", "NamespaceLifecycle"),
    ("error looking up service account ", "ServiceAccount"),
    ("no PriorityClass with name ", "Priority"),
];

/// The name that `text` begins with, up to `quote`.
fn name_before(text: &str, quote: char) -> Option<&str> {
    text.split_once(quote).map(|(name, _)| name).filter(|name| super::is_dns_subdomain(name))
}

/// What follows `pods "web" is forbidden: `. The name is the caller's, and is quoted as Go quotes.
fn after_subject(message: &str) -> Option<&str> {
    if let Some(rest) = message.strip_prefix("forbidden: ") {
        return Some(rest);
    }
    let (_, mut rest) = message.split_once(' ').filter(|(resource, _)| super::is_dns_subdomain(resource))?;
    if let Some(name) = rest.strip_prefix('"') {
        let mut is_escaped = false;
        let end = name.find(|sign| {
            let is_end = sign == '"' && !is_escaped;
            is_escaped = sign == '\\' && !is_escaped;
            is_end
        })?;
        rest = name[end + 1..].strip_prefix(' ')?;
    }
    rest.strip_prefix("is forbidden: ")
}

/// As in `maximum memory usage per Container is` and `cpu max limit to request ratio per Pod is`.
fn is_about_limits(why: &str) -> bool {
    let words: Vec<_> = why.trim_start_matches('[').splitn(7, ' ').collect();
    matches!(
        words[..],
        ["minimum" | "maximum", _, "usage", "per", ..] | [_, "max", "limit", "to", "request", "ratio", _]
    )
}

fn refuser(message: &str) -> Option<&str> {
    let webhooks = ["admission webhook \"", "Internal error occurred: failed calling webhook \""];
    if let Some(rest) = webhooks.iter().find_map(|start| message.strip_prefix(start)) {
        return name_before(rest, '"');
    }
    if message.starts_with("Cannot evict pod as it would violate the pod's disruption budget") {
        return Some("PodDisruptionBudget");
    }
    let why = after_subject(message)?;
    if let Some(rest) = why.strip_prefix("ValidatingAdmissionPolicy '") {
        name_before(rest, '\'')
    } else if why.starts_with("User \"") || why.starts_with("user \"") {
        Some(Refusal::AUTHORIZATION)
    } else if is_about_limits(why) {
        Some("LimitRanger")
    } else {
        PLUGINS.iter().find(|(start, _)| why.starts_with(start)).map(|(_, plugin)| *plugin)
    }
}

/// `message` may be only the beginning of the Status's, or empty if it was not read.
pub fn refusal(reason: &str, message: &str) -> Refusal {
    Refusal {
        reason: if REASONS.contains(&reason) { reason.into() } else { String::new() },
        by: refuser(message).unwrap_or_default().into(),
        credential: None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_servers_own_words_name_what_refused() {
        for (message, by) in [
            (r#"admission webhook "policy.example.com" denied the request: exceeded quota: x"#, "policy.example.com"),
            (r#"Internal error occurred: failed calling webhook "a.b.c": EOF"#, "a.b.c"),
            (r#"pods "web-" is forbidden: maximum memory usage per Container is 1Gi"#, "LimitRanger"),
            (r#"pods "web" is forbidden: [minimum cpu usage per Pod is 1, x]"#, "LimitRanger"),
            (r#"pods "web" is forbidden: exceeded quota: compute, requested: pods=1"#, "ResourceQuota"),
            (r#"deployments.apps "a" is forbidden: ValidatingAdmissionPolicy 'two' with binding 'b' denied"#, "two"),
            (r#"secrets is forbidden: User "bob" cannot list resource "secrets""#, "authorization"),
            (r#"forbidden: User "bob" cannot get path "/logs""#, "authorization"),
            (r#"pods "x\" is forbidden: exceeded quota: y" is forbidden: User "bob" cannot get"#, "authorization"),
            (r#"Pod "x" is invalid: spec: Invalid value: "pods is forbidden: exceeded quota: y""#, ""),
            (r#"admission webhook "Hunter 2" denied the request"#, ""),
            (r#"pods "cut off"#, ""),
        ] {
            assert_eq!(refusal("Forbidden", message).by, by, "{message}");
        }
        assert_eq!(refusal("the password is hunter2", "").if_any(), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_that_a_caller_chooses_changes_the_verdict(name in "(\"|\\\\| is forbidden: |exceeded quota: |\\PC){0,8}") {
            let message = format!("pods {name:?} is forbidden: violates PodSecurity \"restricted\"");
            prop_assert_eq!(refusal("", &message).by, "PodSecurity");
        }
    }
}
