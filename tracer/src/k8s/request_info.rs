//! The verb and object of a request, by the rules of k8s.io/apiserver/pkg/endpoints/request/requestinfo.go.

use percent_encoding::percent_decode_str;

use super::uri::parameter;
use crate::record::{ObjectRef, Verb};

#[derive(Debug, Default, PartialEq)]
pub struct RequestInfo {
    pub verb: Verb,
    /// `None` for a path such as `/healthz`.
    pub object: Option<ObjectRef>,
}

impl RequestInfo {
    /// `path` and `query` are as they came, still percent-encoded.
    pub fn parse(method: &str, path: &str, query: &str) -> Self {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let parts: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, parts) = match parts.as_slice() {
            ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (*group, *version, rest),
            _ => return Self { verb: method.to_lowercase().as_str().into(), object: None },
        };
        let (mut verb, mut parts) = match (parts, method) {
            ([verb @ ("proxy" | "watch"), rest @ ..], _) if !rest.is_empty() => (*verb, rest),
            (_, "POST") => ("create", parts),
            (_, "GET" | "HEAD") => ("get", parts),
            (_, "PUT") => ("update", parts),
            (_, "PATCH") => ("patch", parts),
            (_, "DELETE") => ("delete", parts),
            _ => ("", parts),
        };
        let mut object = ObjectRef { group: group.to_owned(), version: version.to_owned(), ..ObjectRef::default() };
        if let ["namespaces", namespace, rest @ ..] = parts {
            object.namespace = (*namespace).to_owned();
            if rest.first().is_some_and(|next| !matches!(*next, "status" | "finalize")) {
                parts = rest;
            }
        }
        let part = |index: usize| parts.get(index).copied().unwrap_or_default().to_owned();
        (object.resource, object.name) = (part(0), part(1));
        if verb != "proxy" {
            object.subresource = part(2);
        }
        if object.name.is_empty() && verb == "get" {
            let watch =
                parameter(query, "watch").is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
            verb = if watch { "watch" } else { "list" };
            object.name =
                parameter(query, "fieldSelector").and_then(|selector| selected_name(&selector)).unwrap_or_default();
        } else if object.name.is_empty() && verb == "delete" {
            verb = "deletecollection";
        }
        Self { verb: verb.into(), object: Some(object) }
    }

    /// Whether the rest of the path and the query belong to another application.
    pub fn is_proxied(&self) -> bool {
        self.verb == Verb::Proxy || self.object.as_ref().is_some_and(|object| object.subresource == "proxy")
    }
}

/// The name that a field selector pins, as in k8s.io/apimachinery/pkg/fields/selector.go.
fn selected_name(selector: &str) -> Option<String> {
    let mut escaped = false;
    let mut terms: Vec<&str> = selector
        .split(|character| {
            let splits = character == ',' && !escaped;
            escaped = character == '\\' && !escaped;
            splits
        })
        .filter(|term| !term.is_empty())
        .collect();
    if !terms.iter().all(|term| term.contains('=')) {
        return None;
    }
    terms.sort_unstable();
    let value = terms.iter().find_map(|term| term.strip_prefix("metadata.name="))?;
    let mut characters = value.strip_prefix('=').unwrap_or(value).chars();
    let mut name = String::new();
    while let Some(character) = characters.next() {
        name.push(match character {
            '\\' => characters.next().filter(|next| r"\,=".contains(*next))?,
            '=' | '/' | '%' => return None,
            other => other,
        });
    }
    (name != "." && name != "..").then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(method: &str, uri: &str) -> String {
        let (path, query) = crate::k8s::uri::split(uri);
        let info = RequestInfo::parse(method, path, query);
        let object = info.object.map(|o| [o.group, o.resource, o.namespace, o.name, o.subresource].join("|"));
        format!("{} {}", info.verb, object.unwrap_or_default())
    }

    #[test]
    fn follows_the_server() {
        for (method, uri, expected) in [
            ("GET", "/healthz", "get "),
            ("POST", "/apis/apps/v1", "post "),
            ("GET", "/api/v1/namespaces/a", "get |namespaces|a|a|"),
            ("PUT", "/api/v1/namespaces/a/finalize", "update |namespaces|a|a|finalize"),
            ("DELETE", "/api/v1/namespaces/a/secrets/", "deletecollection |secrets|a||"),
            ("PATCH", "/apis/apps/v1/namespaces/a/deployments/d/scale", "patch apps|deployments|a|d|scale"),
            ("GET", "/api/v1/pods?watch", "watch |pods|||"),
            ("GET", "/api/v1/pods?watch=False&fieldSelector=a!%3Db,metadata.name%3D%3Dp", "list |pods||p|"),
            ("GET", "/api/v1/pods?fieldSelector=metadata.name!%3Dp", "list |pods|||"),
            ("GET", "/api/v1/watch/namespaces/a/pods/p", "watch |pods|a|p|"),
            ("GET", "/api/v1/nodes/n%2Fpro%78y/secret", "get |nodes||n|proxy"),
            ("OPTIONS", "/api/v1/nodes", " |nodes|||"),
        ] {
            assert_eq!(summary(method, uri), expected, "{method} {uri}");
        }
    }
}
