//! Headers that carry identity. A caller's are always removed, and the proxy's are added last.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName, HeaderValue, Request, header::*};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    super::upstream::RequestBody,
    impersonation::Impersonation,
    token::{Bearer, PROTOCOL_PREFIX},
};
use crate::record::User;

const IN_EXTRA_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The names under which a user is sent. The first of each list is used, and all are stripped.
#[derive(Debug, Default, PartialEq)]
pub struct HeaderNames {
    pub user: Vec<HeaderName>,
    pub uid: Vec<HeaderName>,
    pub group: Vec<HeaderName>,
    pub extra_prefix: Vec<HeaderName>,
}

impl HeaderNames {
    pub fn impersonation() -> Self {
        let [user, uid, group, extra_prefix] =
            ["impersonate-user", "impersonate-uid", "impersonate-group", "impersonate-extra-"]
                .map(|name| vec![HeaderName::from_static(name)]);
        Self { user, uid, group, extra_prefix }
    }

    /// Reads the names from `kube-system/extension-apiserver-authentication`.
    pub fn from_config_map(data: &BTreeMap<String, String>) -> Result<Self> {
        let list = |key: &str| -> Result<Vec<HeaderName>> {
            let names: Option<Vec<String>> =
                data.get(key).filter(|json| !json.is_empty()).map_or(Ok(None), |json| serde_json::from_str(json))?;
            names
                .iter()
                .flatten()
                .map(|name| name.trim().parse().with_context(|| format!("bad header name in {key}")))
                .collect()
        };
        Ok(Self {
            user: list("requestheader-username-headers")?,
            uid: list("requestheader-uid-headers")?,
            group: list("requestheader-group-headers")?,
            extra_prefix: list("requestheader-extra-headers-prefix")?,
        })
    }

    fn includes(&self, name: &HeaderName) -> bool {
        [&self.user, &self.uid, &self.group].iter().any(|names| names.contains(name))
            || self.extra_prefix.iter().any(|prefix| name.as_str().starts_with(prefix.as_str()))
    }

    /// Gives the headers for `user`, or `None` unless the name and every group can be sent unaltered.
    pub(super) fn spell(&self, user: &User) -> Option<HeaderMap> {
        let value = |text: &str| HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| survives(text));
        let mut headers = HeaderMap::new();
        headers.try_append(self.user.first()?, value(&user.name)?).ok()?;
        for group in &user.groups {
            headers.try_append(self.group.first()?, value(group)?).ok()?;
        }
        if let Some(name) = self.uid.first().filter(|_| !user.uid.is_empty()) {
            headers.try_append(name, value(&user.uid)?).ok()?;
        }
        for (prefix, (key, values)) in
            self.extra_prefix.first().iter().flat_map(|prefix| user.extra.iter().map(move |extra| (prefix, extra)))
        {
            // The server lowers the name's case before it decodes it, so capitals are encoded.
            let key: String = utf8_percent_encode(key, IN_EXTRA_KEY)
                .map(|part| if part.starts_with('%') { part.to_owned() } else { encode_capitals(part) })
                .collect();
            let name: HeaderName = format!("{prefix}{key}").parse().ok()?;
            for text in values {
                headers.try_append(&name, value(text)?).ok()?;
            }
        }
        Some(headers)
    }
}

fn encode_capitals(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_uppercase() { format!("%{:02x}", c as u8) } else { c.to_string() }).collect()
}

/// Whether a header would deliver `text` as it is.
pub fn survives(text: &str) -> bool {
    !text.is_empty() && text.trim() == text && !text.contains(char::is_control)
}

fn listed(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// The protocol that a request asks to switch to.
pub fn upgrade_of(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(UPGRADE).filter(|_| listed(headers, CONNECTION).any(|option| option.eq_ignore_ascii_case(b"upgrade")))
}

/// A request with no credential and no claim to an identity. Only this can be sent upstream.
pub struct Stripped(Request<RequestBody>);

impl Stripped {
    pub fn new(mut request: Request<RequestBody>, names: &HeaderNames) -> Self {
        let headers = request.headers_mut();
        let upgrade = upgrade_of(headers).cloned();
        let is_identity = |name: &HeaderName| {
            name == AUTHORIZATION
                || name.as_str().starts_with("impersonate-")
                || name.as_str().starts_with("x-remote-")
                || names.includes(name)
        };
        let mut unwanted: Vec<HeaderName> =
            headers.keys().filter(|name| is_identity(name) || HOP_BY_HOP.contains(&name.as_str())).cloned().collect();
        unwanted.extend(listed(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()));
        for name in unwanted {
            headers.remove(name);
        }
        if listed(headers, SEC_WEBSOCKET_PROTOCOL).any(|protocol| protocol.starts_with(PROTOCOL_PREFIX.as_bytes())) {
            let others = listed(headers, SEC_WEBSOCKET_PROTOCOL)
                .filter(|protocol| !protocol.starts_with(PROTOCOL_PREFIX.as_bytes()))
                .collect::<Vec<_>>()
                .join(&b',');
            headers.insert(
                SEC_WEBSOCKET_PROTOCOL,
                HeaderValue::from_bytes(&others).unwrap_or(HeaderValue::from_static("")),
            );
        }
        if let Some(protocol) = upgrade {
            headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
            headers.insert(UPGRADE, protocol);
        }
        Self(request)
    }

    /// Adds only the identity that the caller brought, for a connection that holds no credential.
    pub fn for_caller(self, bearer: Option<&Bearer>, impersonation: Option<&Impersonation>) -> Request<RequestBody> {
        let mut headers = bearer.map(|bearer| bearer.headers.clone()).unwrap_or_default();
        headers.extend(impersonation.map(|impersonation| impersonation.headers.clone()).unwrap_or_default());
        self.with(headers)
    }

    pub(super) fn with(mut self, identity: HeaderMap) -> Request<RequestBody> {
        self.0.headers_mut().extend(identity);
        self.0
    }
}
