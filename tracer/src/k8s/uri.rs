//! Request URIs, and what of them may be recorded.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::request_info::RequestInfo;

const REDACTED: &str = "REDACTED";
const PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'?');

/// Parameters of the API whose values hold nothing secret.
const HARMLESS: &[&str] = &[
    "allowWatchBookmarks",
    "container",
    "dryRun",
    "fieldManager",
    "fieldSelector",
    "fieldValidation",
    "follow",
    "force",
    "gracePeriodSeconds",
    "hash",
    "includeObject",
    "labelSelector",
    "limit",
    "limitBytes",
    "orphanDependents",
    "port",
    "ports",
    "pretty",
    "previous",
    "propagationPolicy",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "sinceSeconds",
    "sinceTime",
    "stderr",
    "stdin",
    "stdout",
    "stream",
    "tailLines",
    "timeout",
    "timeoutSeconds",
    "timestamps",
    "tty",
    "watch",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Redaction {
    #[default]
    On,
    Off,
}

/// The path and the query. The scheme and authority of an absolute URI, which may hold a password,
/// are dropped.
pub fn split(uri: &str) -> (&str, &str) {
    let (target, query) = uri.split_once('?').unwrap_or((uri, ""));
    if target.starts_with('/') || target == "*" {
        return (target, query);
    }
    let rest = target.split_once("://").or_else(|| target.split_once(':')).map_or("", |(_, rest)| rest);
    (rest.find('/').map_or("", |at| &rest[at..]), query)
}

/// Percent-encodes a path that the server has decoded.
pub fn encode_path(path: &str) -> String {
    utf8_percent_encode(path, PATH).to_string()
}

/// Each decoded value of one parameter.
pub fn parameters<'a>(query: &'a str, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
    // Go's url.ParseQuery drops a pair that holds a semicolon.
    let pairs =
        query.split('&').filter(|pair| !pair.contains(';')).flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
    pairs.filter_map(move |(key, value)| (key == name).then_some(value))
}

/// The first value of one parameter.
pub fn parameter<'a>(query: &'a str, name: &'a str) -> Option<Cow<'a, str>> {
    parameters(query, name).next()
}

/// Whether the query asks for a dry run. A delete can ask in its body too, which then counts instead.
pub fn asks_dry_run(query: &str) -> bool {
    query.contains("dryRun") && parameters(query, "dryRun").any(|value| value == "All")
}

impl Redaction {
    /// The path and query as they may be recorded.
    pub fn apply(self, path: &str, query: &str) -> (String, String) {
        if self == Self::Off {
            return (path.to_owned(), query.to_owned());
        }
        let proxied = proxied_path(path);
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (key, value) = pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value)));
            match value {
                _ if proxied.is_none() && HARMLESS.contains(&key) && !pair.contains(';') => Cow::Borrowed(pair),
                Some(value) if value.bytes().any(|byte| byte != b'=') => Cow::Owned(format!("{key}={REDACTED}")),
                // With no value the key may be the secret, perhaps with base64 padding.
                _ => Cow::Borrowed(REDACTED),
            }
        });
        let query = pairs.collect::<Vec<_>>().join("&");
        (proxied.unwrap_or_else(|| path.to_owned()), query)
    }
}

/// For a request to a `proxy` subresource, the path with the other application's part hidden.
fn proxied_path(path: &str) -> Option<String> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    if !decoded.contains("proxy") {
        return None;
    }
    // The own part is the shortest run of segments that says as much as the whole path.
    let whole = Some(RequestInfo::parse("GET", path, "")).filter(RequestInfo::is_proxied)?;
    let own = decoded.match_indices('/').map(|(at, _)| &decoded[..at]).filter(|own| !own.ends_with('/')).take(12);
    Some(
        match own.map(|own| (own.len(), encode_path(own))).find(|(_, own)| RequestInfo::parse("GET", own, "") == whole)
        {
            Some((len, own)) if decoded.len() > len + 1 => format!("{own}/{REDACTED}"),
            _ => path.to_owned(),
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn redacted(uri: &str) -> String {
        let (path, query) = split(uri);
        let (path, query) = Redaction::On.apply(path, query);
        format!("{path}?{query}")
    }

    #[test]
    fn keeps_only_harmless_values() {
        for (uri, expected) in [
            ("/p/exec?command=sh&container=c&command=pw", "/p/exec?command=REDACTED&container=c&command=REDACTED"),
            ("/p?c2VjcmV0==&secret&watch&limit=1;token=x", "/p?REDACTED&REDACTED&watch&limit=REDACTED"),
            ("https://user:pw@host:6443/api?limit=1", "/api?limit=1"),
            (
                "/api/v1/namespaces/proxy/pods/proxy/proxy/a/b?limit=1",
                "/api/v1/namespaces/proxy/pods/proxy/proxy/REDACTED?limit=REDACTED",
            ),
            ("/api/v1/nodes/n%2Fpro%78y%2Fsecret", "/api/v1/nodes/n/proxy/REDACTED?"),
            ("/api/v1/proxy/nodes/n/secret", "/api/v1/proxy/nodes/n/REDACTED?"),
            ("/api/v1/nodes/n/proxy/", "/api/v1/nodes/n/proxy/?"),
            (
                "/api/v1/namespaces/kube-system/configmaps/kube-proxy",
                "/api/v1/namespaces/kube-system/configmaps/kube-proxy?",
            ),
        ] {
            assert_eq!(redacted(uri), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_after_a_proxy_subresource_survives(lead in "/{1,20}", name in "[a-z:%0-9]{0,9}", tail in "[a-z/%.?&]{0,12}") {
            let uri = format!("{lead}api/v1/namespaces/a/services/x{name}x/proxy/{tail}SECRET");
            prop_assume!(!uri.contains("%2f"));
            prop_assert!(!redacted(&uri).contains("SECRET"));
        }

        #[test]
        fn any_text_gives_a_path_without_a_query(uri in "(/|api|v1|proxy|namespaces|watch|%|\\?|=|&|\\PC){0,14}") {
            let (path, query) = split(&uri);
            RequestInfo::parse("GET", path, query);
            prop_assert!(!Redaction::On.apply(path, query).0.contains('?'));
        }
    }
}
