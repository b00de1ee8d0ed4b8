//! A caller's own `--as`, read as in k8s.io/apiserver/pkg/endpoints/filters/impersonation.go.

use http::{HeaderMap, HeaderValue, StatusCode};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, api::PostParams};
use percent_encoding::percent_decode_str;

use super::{super::error::ProxyError, HeaderNames, add_standard_group};
use crate::{
    k8s::{is_dns_subdomain, split_service_account},
    record::User,
};

/// Groups and extras are limited, since each costs a review.
const MAX_PARTS: usize = 128;

/// Says who decides whether a caller may impersonate.
#[derive(Clone, Copy, PartialEq)]
pub enum Checker {
    /// The proxy asks for reviews before it sends the request.
    Proxy,
    Server,
}

/// The identity that a caller asks to act as.
pub struct Impersonation {
    asked: User,
    pub(super) headers: HeaderMap,
}

impl Impersonation {
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, ProxyError> {
        let bad = |cause: &str| {
            ProxyError::new(StatusCode::BAD_REQUEST, format!("whodid proxy: the Impersonate headers {cause}"))
        };
        let text = |value: &HeaderValue| String::from_utf8(value.as_bytes().to_vec()).map_err(|_| bad("are not UTF-8"));
        let first = |name| headers.get(name).map_or(Ok(String::new()), text);
        let mut asked = User { name: first("impersonate-user")?, uid: first("impersonate-uid")?, ..User::default() };
        for (name, value) in headers {
            if name == "impersonate-group" {
                asked.groups.push(text(value)?);
            } else if let Some(key) = name.as_str().strip_prefix("impersonate-extra-") {
                asked
                    .extra
                    .entry(percent_decode_str(key).decode_utf8().map_err(|_| bad("are not UTF-8"))?.into())
                    .or_default()
                    .push(text(value)?);
            }
        }
        if asked == User::default() {
            return Ok(None);
        }
        if asked.groups.len() + asked.extra.values().flatten().count() > MAX_PARTS {
            return Err(bad(&format!("have more than {MAX_PARTS} groups and extras")));
        }
        // The headers are spelled anew, so that the server gets exactly what was read here.
        let headers = HeaderNames::impersonation()
            .spell(&asked)
            .ok_or_else(|| bad("name no user, or have an empty or padded value"))?;
        Ok(Some(Self { asked, headers }))
    }

    fn service_account(&self) -> Option<(&str, &str)> {
        let is_label =
            |namespace: &str| namespace.len() <= 63 && !namespace.contains('.') && is_dns_subdomain(namespace);
        split_service_account(&self.asked.name)
            .filter(|(namespace, name)| is_label(namespace) && is_dns_subdomain(name))
    }

    /// Gives the user that the server makes of these headers.
    pub fn user(&self) -> User {
        let mut user = self.asked.clone();
        if let Some((namespace, _)) = self.service_account().filter(|_| user.groups.is_empty()) {
            user.groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        }
        add_standard_group(&mut user);
        user
    }

    /// From 1.35 the server may add `system:nodes` to a node's bare name, by the caller's rights.
    pub fn may_become_a_node(&self) -> bool {
        let User { name, uid, groups, extra } = &self.asked;
        name.starts_with("system:node:") && uid.is_empty() && groups.is_empty() && extra.is_empty()
    }

    /// Gives the headers to send with the proxy's own credential. Every group is named, since the server
    /// would otherwise choose them by the proxy's rights (filters/impersonation/mode.go).
    pub(super) fn settled_headers(&self) -> Result<HeaderMap, ProxyError> {
        let headers = HeaderNames::impersonation().spell(&self.user());
        headers.ok_or_else(|| ProxyError::unauthorized("the impersonated user cannot be passed on"))
    }

    /// Asks the server, part by part, whether it would let `caller` do this.
    pub(super) async fn authorize(&self, caller: &User, client: &kube::Client) -> Result<(), ProxyError> {
        const AUTHENTICATION: &str = "authentication.k8s.io";
        let asked = &self.asked;
        let mut parts = vec![match self.service_account() {
            Some((namespace, name)) => {
                ResourceAttributes { namespace: Some(namespace.into()), ..attributes("", "serviceaccounts", "", name) }
            }
            None => attributes("", "users", "", &asked.name),
        }];
        parts.extend(asked.groups.iter().map(|group| attributes("", "groups", "", group)));
        parts.extend(asked.extra.iter().flat_map(|(key, values)| {
            values.iter().map(move |value| attributes(AUTHENTICATION, "userextras", key, value))
        }));
        parts.extend((!asked.uid.is_empty()).then(|| attributes(AUTHENTICATION, "uids", "", &asked.uid)));

        for part in parts {
            let resource = part.resource.clone().unwrap_or_default();
            let name = part.name.clone().unwrap_or_default();
            let spec = SubjectAccessReviewSpec {
                user: Some(caller.name.clone()),
                uid: Some(caller.uid.clone()),
                groups: Some(caller.groups.clone()),
                extra: Some(caller.extra.clone()),
                resource_attributes: Some(part),
                ..Default::default()
            };
            let review = Api::all(client.clone())
                .create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() })
                .await;
            let review =
                review.map_err(|error| ProxyError::unavailable(format!("cannot check the impersonation: {error}")))?;
            if !review
                .status
                .is_some_and(|status| status.allowed && status.evaluation_error.is_none_or(|error| error.is_empty()))
            {
                let message = format!(
                    "{resource} {name:?} is forbidden: User {:?} cannot impersonate resource {resource:?}",
                    caller.name
                );
                return Err(ProxyError::new(StatusCode::FORBIDDEN, message));
            }
        }
        Ok(())
    }
}

/// The right to impersonate one thing.
pub(super) fn attributes(group: &str, resource: &str, subresource: &str, name: &str) -> ResourceAttributes {
    let [verb, version, group, resource, subresource, name] =
        ["impersonate", "v1", group, resource, subresource, name].map(|text| Some(text.to_owned()));
    ResourceAttributes { verb, version, group, resource, subresource, name, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_bare_name_goes_upstream_with_its_groups_settled() {
        let asked =
            HeaderMap::from_iter([("impersonate-user".parse().unwrap(), HeaderValue::from_static("system:node:n"))]);
        let impersonation = Impersonation::of(&asked).ok().flatten().unwrap();
        assert!(impersonation.may_become_a_node());
        let sent = Impersonation::of(&impersonation.settled_headers().ok().unwrap()).ok().flatten().unwrap();
        assert!(!sent.may_become_a_node() && sent.user() == impersonation.user());
    }
}
