//! The API server's conventions.

pub mod actor;
pub mod audit;
pub mod authority;
pub mod deletion;
pub mod request_info;
pub mod resources;
pub mod routine;
pub mod status;
pub mod storage_key;
pub mod uri;

use crate::record::{Intent, Request};

/// As most objects' names and all API groups are.
pub fn is_dns_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// Splits `shop.v12`, as Helm names a revision, into `shop` and 12.
pub fn split_revision(name: &str) -> Option<(&str, u32)> {
    let (stem, number) = name.rsplit_once(".v")?;
    Some((stem, number.parse().ok().filter(|_| !number.starts_with('+'))?))
}

/// The namespace and name, if this is the user name of a service account.
pub fn split_service_account(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix("system:serviceaccount:")?.split_once(':')
}

/// Such as `deployments.apps`.
pub fn qualified(group: &str, resource: &str) -> String {
    if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") }
}

/// The name under which the server notes a write in `managedFields`: the one in the query, or else the
/// start of the user agent (`managerOrUserAgent` in k8s.io/apiserver/pkg/endpoints/handlers). Other requests have none.
/// The store leaves out a name that follows from this, so it is part of the store's format.
pub fn field_manager(request: &Request) -> String {
    const LONGEST: usize = 128;
    if request.object.is_none() || request.intent() != Intent::Write {
        return String::new();
    }
    let named = request.query.contains("fieldManager").then(|| uri::parameter(&request.query, "fieldManager"));
    match named.flatten() {
        Some(name) if !name.is_empty() => name.into(),
        // The name may be in the part that was cut off.
        _ if request.is_truncated("query") => String::new(),
        _ => {
            let program = request.client.user_agent.split('/').next().unwrap_or_default();
            program[..program.floor_char_boundary(LONGEST)].replace(char::is_control, "")
        }
    }
}
