//! The API server's conventions.

pub mod request_info;
pub mod resources;
pub mod storage_key;
pub mod uri;

/// Verbs that ask for a change.
pub fn is_write(verb: &str) -> bool {
    matches!(verb, "create" | "update" | "patch" | "delete" | "deletecollection")
}

/// Subresources that open a channel to a pod, service or node, by any method.
pub fn is_channel(subresource: &str) -> bool {
    matches!(subresource, "exec" | "attach" | "portforward" | "proxy")
}

/// Splits `shop.v12`, as Helm names a revision, into `shop` and 12.
pub fn split_revision(name: &str) -> Option<(&str, u32)> {
    let (stem, number) = name.rsplit_once(".v")?;
    Some((stem, number.parse().ok().filter(|_| !number.starts_with('+'))?))
}
