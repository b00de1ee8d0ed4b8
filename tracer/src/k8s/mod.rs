//! The API server's conventions.

pub mod audit;
pub mod authority;
pub mod request_info;
pub mod resources;
pub mod storage_key;
pub mod uri;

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
