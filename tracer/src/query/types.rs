//! Resource types, as kubectl takes them.

use anyhow::{Result, bail};

use crate::k8s::{
    self,
    resources::{BUILT_IN, Resource},
};

/// `others` is called only for a type that is not built in. It lists the richer sources first.
pub fn resolve(text: &str, others: impl FnOnce() -> Vec<Resource>) -> Result<Resource> {
    let lower = text.trim().to_lowercase();
    if let Some(resource) = BUILT_IN.iter().find(|resource| answers_to(resource, &lower)) {
        return Ok(resource.clone());
    }
    let mut known = BUILT_IN.clone();
    for resource in others() {
        if !known.iter().any(|other| (&other.group, &other.plural) == (&resource.group, &resource.plural)) {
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
    let mut found: Vec<_> = known.iter().filter(|resource| answers_to(resource, &lower)).collect();
    if let Some(exact) = found.iter().find(|resource| k8s::qualified(&resource.group, &resource.plural) == lower) {
        found = vec![exact];
    }
    match found[..] {
        [only] => Ok(only.clone()),
        [_, _, ..] => bail!("the type `{text}` is ambiguous; say which: {}", list(found)),
        [] => {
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

/// `name`, `name.group` or `name.version.group`. The group may be cut short at a dot.
fn answers_to(resource: &Resource, text: &str) -> bool {
    let (name, rest) = text.split_once('.').unwrap_or((text, ""));
    let (version, after_version) = rest.split_once('.').unwrap_or((rest, ""));
    let is_version = version.strip_prefix('v').is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()));
    let is_group = |group: &str| {
        group == resource.group || (!group.is_empty() && resource.group.starts_with(&format!("{group}.")))
    };
    names(resource).iter().any(|known| known == name)
        && (rest.is_empty() || is_group(rest) || (is_version && is_group(after_version)))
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
            ]
        };
        resolve(text, others)
            .map_or_else(|error| error.to_string(), |resource| k8s::qualified(&resource.group, &resource.plural))
    }

    #[test]
    fn every_spelling() {
        for text in ["deploy", "Deployment", "DEPLOYMENTS", "deployment.apps", "deployments.v1.apps"] {
            assert_eq!(found(text), "deployments.apps");
        }
        assert_eq!(
            [found("svc"), found("secrets.v1."), found("role.rbac")],
            ["services", "secrets", "roles.rbac.authorization.k8s.io"]
        );
        assert_eq!(
            [found("service.serving"), found("Box"), found("policy.b.io")],
            ["services.serving.knative.dev", "boxes.a.io", "policies.b.io"]
        );
    }

    #[test]
    fn a_wrong_one_lists_the_candidates() {
        assert!(found("policy").ends_with("ambiguous; say which: policies.a.io, policies.b.io"));
        assert!(found("secert").ends_with("did you mean secrets?"));
        assert!(found("zzzzzz").contains("kubectl api-resources"));
    }
}
