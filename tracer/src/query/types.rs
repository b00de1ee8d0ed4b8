//! Resource types, as kubectl takes them.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::k8s::{
    self,
    resources::{BUILT_IN, Resource},
};
use crate::record::ObjectKey;

/// A text names no type, or several. The cluster may come to have it, so it is no wrong usage.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownType(String);

macro_rules! bail {
    ($($message:tt)*) => {
        return Err(UnknownType(format!($($message)*)).into())
    };
}

pub struct Resolved {
    pub resource: Resource,
    /// The version that the text named, if it did.
    pub version: Option<String>,
}

/// How well a text names a type. A better match is greater.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Fit {
    GroupCutShort,
    NoGroup,
    WholeGroupAfterVersion,
    WholeGroup,
}

/// `others` lists the types that are not built in, the richer sources first. It is not called if
/// the text can only mean a built-in type.
pub fn resolve(text: &str, others: impl FnOnce() -> Vec<Resource>) -> Result<Resolved> {
    let lower = text.trim().to_lowercase();
    let best = |known: &[Resource]| {
        let best = known.iter().filter_map(|resource| fit(resource, &lower)).map(|(fit, _)| fit).max();
        let resolved = |resource: &Resource| {
            let (_, version) = fit(resource, &lower).filter(|(fit, _)| Some(*fit) == best)?;
            Some(Resolved { resource: resource.clone(), version: version.map(String::from) })
        };
        (best, known.iter().filter_map(resolved).collect::<Vec<_>>())
    };
    // A custom group may be spelt like the beginning of a built-in one, and then the exact name wins.
    let (built_in_fit, mut built_in) = best(&BUILT_IN);
    if built_in_fit > Some(Fit::GroupCutShort) {
        return Ok(built_in.remove(0));
    }
    let mut known = BUILT_IN.clone();
    for resource in others() {
        let is_same = |other: &Resource| {
            other.plural == resource.plural && other.group == ObjectKey::stored_group(&resource.group, &resource.plural)
        };
        if !known.iter().any(is_same) {
            known.push(resource);
        }
    }
    let list = |resources: Vec<&Resource>| {
        resources
            .iter()
            .take(8)
            .map(|resource| k8s::qualified(&resource.group, &resource.plural))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let (best_fit, mut found) = best(&known);
    match found.len() {
        1.. if best_fit == built_in_fit => Ok(built_in.remove(0)),
        1 => Ok(found.remove(0)),
        2.. => bail!(
            "the type `{text}` is ambiguous; say which: {}",
            list(found.iter().map(|one| &one.resource).collect())
        ),
        0 => {
            let name = lower.split('.').next().unwrap_or_default();
            let distance = |resource: &Resource| {
                names(resource)
                    .iter()
                    .filter(|known| known.len() > 3)
                    .map(|known| strsim::damerau_levenshtein(known, name))
                    .min()
            };
            let mut close: Vec<_> = known
                .iter()
                .filter(|resource| distance(resource).is_some_and(|distance| distance <= 1 + name.len() / 6))
                .collect();
            close.sort_by_key(|resource| distance(resource));
            if close.is_empty() {
                bail!(
                    "the type `{text}` is not built in, and neither the cluster nor the store knows it; \
                     `kubectl api-resources` lists the types"
                );
            }
            bail!("there is no type `{text}`; did you mean {}?", list(close))
        }
    }
}

/// The other types that `text` names as well, if it has no group and was `taken` for a built-in type.
pub fn namesakes(text: &str, taken: &Resource, recorded: impl FnOnce() -> Vec<Resource>) -> Vec<String> {
    if text.contains('.') || k8s::resources::built_in(&taken.group, &taken.plural).is_none() {
        return vec![];
    }
    let name = text.trim().to_lowercase();
    // The metrics API has `pods` and `nodes`, which nobody writes.
    let is_other = |other: &Resource| {
        ObjectKey::stored_group(&other.group, &other.plural) != taken.group && other.group != "metrics.k8s.io"
    };
    let others = recorded().into_iter().filter(|other| is_other(other) && names(other).contains(&name));
    others.map(|other| k8s::qualified(&other.group, &other.plural)).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The type that an owner reference names, among those that are built in or `recorded`.
pub fn of_kind<'a>(group: &str, kind: &str, recorded: &'a [Resource]) -> Option<&'a Resource> {
    let kind = kind.to_lowercase();
    BUILT_IN.iter().chain(recorded).find(|known| known.group == group && names(known).contains(&kind))
}

fn names(resource: &Resource) -> Vec<String> {
    let plural = &resource.plural;
    let mut names = [vec![plural.clone()], resource.short_names.clone()].concat();
    if resource.kind.is_empty() {
        // The store knows only the plural.
        names.extend(
            [("ies", "y"), ("es", ""), ("s", "")]
                .iter()
                .filter_map(|(ending, singular)| Some(format!("{}{singular}", plural.strip_suffix(ending)?))),
        );
    } else {
        names.push(resource.kind.to_lowercase());
    }
    names
}

/// Reads `name`, `name.group` or `name.version.group`, where the group may be cut short at a dot. It gives the version too.
fn fit<'a>(resource: &Resource, text: &'a str) -> Option<(Fit, Option<&'a str>)> {
    let (name, rest) = text.split_once('.').unwrap_or((text, ""));
    if !names(resource).iter().any(|known| known == name) {
        return None;
    }
    let (version, after_version) = rest.split_once('.').unwrap_or((rest, ""));
    let is_version = version.strip_prefix('v').is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()));
    let is_whole = |group: &str| ObjectKey::stored_group(group, &resource.plural) == resource.group;
    let is_cut_short = |group: &str| !group.is_empty() && resource.group.starts_with(&format!("{group}."));
    match () {
        () if rest.is_empty() => Some((Fit::NoGroup, None)),
        () if is_whole(rest) => Some((Fit::WholeGroup, None)),
        () if is_version && is_whole(after_version) => Some((Fit::WholeGroupAfterVersion, Some(version))),
        () if is_cut_short(rest) => Some((Fit::GroupCutShort, None)),
        () => (is_version && is_cut_short(after_version)).then_some((Fit::GroupCutShort, Some(version))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> String {
        let stored =
            |group: &str, plural: &str| Resource { group: group.into(), plural: plural.into(), ..Resource::default() };
        let others = || {
            vec![
                stored("a.io", "policies"),
                stored("b.io", "policies"),
                stored("serving.knative.dev", "services"),
                stored("a.io", "boxes"),
                stored("networking.k8s", "ingresses"),
                stored("events.k8s.io", "events"),
            ]
        };
        let describe = |Resolved { resource, version }| {
            k8s::qualified(&resource.group, &resource.plural)
                + &version.map(|name| format!(" {name}")).unwrap_or_default()
        };
        resolve(text, others).map_or_else(|error| error.to_string(), describe)
    }

    #[test]
    fn every_spelling() {
        for text in ["deploy", "Deployment", "DEPLOYMENTS", "deployment.apps"] {
            assert_eq!(found(text), "deployments.apps");
        }
        assert_eq!(
            [found("svc"), found("secrets.v1."), found("role.rbac")],
            ["services", "secrets v1", "roles.rbac.authorization.k8s.io"]
        );
        assert_eq!(
            [found("service.serving"), found("Box"), found("policy.b.io")],
            ["services.serving.knative.dev", "boxes.a.io", "policies.b.io"]
        );
    }

    #[test]
    fn a_version_is_kept_and_an_exact_group_wins() {
        assert_eq!(found("deployments.v1beta2.apps"), "deployments.apps v1beta2");
        assert_eq!(found("ingresses.networking.k8s"), "ingresses.networking.k8s");
        assert_eq!([found("ing.networking"), found("ingresses")], ["ingresses.networking.k8s.io"; 2]);
        assert_eq!([found("events.events.k8s.io"), found("ev")], ["events"; 2]);
    }

    #[test]
    fn a_wrong_one_lists_the_candidates() {
        assert!(found("policy").ends_with("ambiguous; say which: policies.a.io, policies.b.io"));
        assert!(found("secert").ends_with("did you mean secrets?"));
        assert!(found("zzzzzz").contains("kubectl api-resources"));
    }
}
