//! An `audit.k8s.io/v1` Policy, matched as in k8s.io/apiserver/pkg/audit/policy/checker.go.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};

use super::TypeName;
use crate::{
    k8s,
    record::{ObjectRef, Request, Verb},
};

const MAX_FILE: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PolicyFile {
    api_version: String,
    kind: String,
    #[serde(default, deserialize_with = "list")]
    rules: Vec<Rule>,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
    #[serde(default, rename = "omitStages")]
    _omit_stages: Option<Vec<Stage>>,
    #[serde(default, rename = "omitManagedFields")]
    _omit_managed_fields: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

pub enum Reach {
    None,
    Some,
    All,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
enum Stage {
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

/// A misspelt field would widen its rule, so unlike the server this refuses one.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    level: Level,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    users: Vec<String>,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    user_groups: Vec<String>,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    verbs: Vec<String>,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    resources: Vec<GroupResources>,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    namespaces: Vec<String>,
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty", rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
    #[serde(default, skip_serializing, rename = "omitStages")]
    _omit_stages: Option<Vec<Stage>>,
    #[serde(default, skip_serializing, rename = "omitManagedFields")]
    _omit_managed_fields: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupResources {
    #[serde(default)]
    group: Option<String>,
    #[serde(default, deserialize_with = "list")]
    resources: Vec<String>,
    #[serde(default, deserialize_with = "list")]
    resource_names: Vec<String>,
}

/// As in Go, a key with no value is an empty list.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub fn read(path: &Path) -> Result<Vec<Rule>> {
    let read = || {
        let mut text = String::new();
        let file = File::open(path)?;
        ensure!(file.take(MAX_FILE).read_to_string(&mut text)? < MAX_FILE as usize, "it is larger than 1 MiB");
        parse(&text)
    };
    read().with_context(|| format!("cannot use the policy {}", path.display()))
}

fn parse(text: &str) -> Result<Vec<Rule>> {
    let file: PolicyFile = serde_saphyr::from_str(text).map_err(|error| {
        anyhow::anyhow!(error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })?;
    ensure!(
        (file.api_version.as_str(), file.kind.as_str()) == ("audit.k8s.io/v1", "Policy"),
        "it must have `apiVersion: audit.k8s.io/v1` and `kind: Policy`"
    );
    ensure!(!file.rules.is_empty(), "it has no rules");
    for (index, rule) in file.rules.iter().enumerate() {
        rule.check().with_context(|| format!("rules[{index}]"))?;
    }
    Ok(file.rules)
}

fn allows(list: &[String], value: &str) -> bool {
    list.is_empty() || list.iter().any(|item| item == value)
}

impl GroupResources {
    fn has_group(&self, group: &str) -> bool {
        let own = self.group.as_deref().unwrap_or_default();
        own == group || own == "*"
    }

    fn matches(&self, object: &ObjectRef, name: &str) -> bool {
        let covers = |pattern: &String| match pattern.split_once('/') {
            None => pattern == "*" || (*pattern == object.resource && object.subresource.is_empty()),
            Some((resource, "*")) if resource == object.resource => true,
            Some((resource, subresource)) => {
                !subresource.is_empty()
                    && subresource == object.subresource
                    && (resource == "*" || resource == object.resource)
            }
        };
        self.has_group(&object.group)
            && allows(&self.resource_names, name)
            && (self.resources.is_empty() || self.resources.iter().any(covers))
    }
}

impl Rule {
    /// As k8s.io/apiserver/pkg/apis/audit/validation does.
    fn check(&self) -> Result<()> {
        if let Some(url) = self
            .non_resource_urls
            .iter()
            .find(|url| *url != "*" && (!url.starts_with('/') || url.strip_suffix('*').unwrap_or(url).contains('*')))
        {
            bail!("nonResourceURLs: `{url}` must start with `/`, and may have a `*` only at its end");
        }
        ensure!(
            self.non_resource_urls.is_empty() || (self.resources.is_empty() && self.namespaces.is_empty()),
            "nonResourceURLs cannot go with resources or namespaces"
        );
        for entry in &self.resources {
            let group = entry.group.as_deref().unwrap_or_default();
            ensure!(
                group.is_empty() || group == "*" || k8s::is_dns_subdomain(group),
                "resources: `{group}` is not an API group; leave the version out"
            );
            ensure!(
                entry.resource_names.is_empty() || !entry.resources.is_empty(),
                "resources: resourceNames needs at least one resource"
            );
        }
        Ok(())
    }

    pub fn records(&self) -> bool {
        self.level != Level::None
    }

    pub fn may_match_reads(&self) -> bool {
        self.verbs.is_empty() || !self.verbs.iter().all(|verb| Verb::from(verb.as_str()).is_write())
    }

    /// The server decides before impersonation, and before it has read the body.
    pub fn matches(&self, request: &Request) -> bool {
        let user = request.user.as_deref();
        let is_caller = (self.users.is_empty() || user.is_some_and(|user| self.users.contains(&user.name)))
            && (self.user_groups.is_empty()
                || user.is_some_and(|user| user.groups.iter().any(|group| self.user_groups.contains(group))));
        let is_target = match &request.object {
            Some(object) => {
                let name =
                    if request.verb == Verb::Create && object.subresource.is_empty() { "" } else { &object.name };
                self.non_resource_urls.is_empty()
                    && allows(&self.namespaces, &object.namespace)
                    && (self.resources.is_empty() || self.resources.iter().any(|entry| entry.matches(object, name)))
            }
            None => {
                let path = percent_decode_str(&request.path).decode_utf8_lossy();
                let covers =
                    |url: &String| url.strip_suffix('*').map_or(*url == path, |prefix| path.starts_with(prefix));
                self.namespaces.is_empty()
                    && self.resources.is_empty()
                    && (self.non_resource_urls.is_empty() || self.non_resource_urls.iter().any(covers))
            }
        };
        is_caller && allows(&self.verbs, request.verb.as_str()) && is_target
    }

    /// How many of the requests with one verb and type it matches. `None` stands for every type and path.
    pub fn reach(&self, verb: &Verb, ty: Option<TypeName>) -> Reach {
        let entries = || self.resources.iter().filter(|entry| ty.is_none_or(|ty| entry.has_group(ty.group)));
        let is_type = |resource: &str| resource == "*" || ty.is_none_or(|ty| ty.resource == resource);
        let touches = |entry: &GroupResources| {
            entry.resources.is_empty()
                || entry.resources.iter().any(|pattern| is_type(pattern.split('/').next().unwrap_or_default()))
        };
        // Of the few types that have subresources, a rule without them leaves those writes out.
        let covers = |entry: &GroupResources| {
            let has_none =
                ty.is_some_and(|ty| ty.group.is_empty() && matches!(ty.resource, "secrets" | "configmaps" | "events"));
            let whole = |pattern: &String| {
                pattern == "*"
                    || pattern
                        .strip_suffix("/*")
                        .or(has_none.then_some(pattern))
                        .is_some_and(|resource| resource != "*" && is_type(resource))
            };
            ty.is_some()
                && entry.resource_names.is_empty()
                && (entry.resources.is_empty() || entry.resources.iter().any(whole))
        };
        let may_be_a_path = ty.is_none() && !verb.is_write();
        let matches_some = allows(&self.verbs, verb.as_str())
            && (self.non_resource_urls.is_empty() || may_be_a_path)
            && (self.resources.is_empty() || entries().any(touches));
        let conditions = [&self.users, &self.user_groups, &self.namespaces, &self.non_resource_urls];
        if !matches_some {
            Reach::None
        } else if conditions.iter().all(|list| list.is_empty()) && (self.resources.is_empty() || entries().any(covers))
        {
            Reach::All
        } else {
            Reach::Some
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pipeline::policy::Policy;

    const HEAD: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n";
    const RULES: &str = "- level: None\n  resources: [{resources: [events]}]\n  users:\n- level: Request\n  verbs: [create, delete]\n  omitStages: [Panic]\n";

    #[test]
    fn a_bad_file_gets_its_place_and_cause() {
        for (rules, expected) in [
            ("- level: metadata", &["line 4", "Metadata"][..]),
            ("- level: None\n  user: [a]", &["line 5", "user"]),
            ("- level: None\n  verbs: get", &["line 5"]),
            ("- level: None\n- level: None\n  nonResourceURLs: [healthz]", &["rules[1]: nonResourceURLs: `healthz`"]),
            ("- level: None\n  resources: [{group: apps/v1}]", &["rules[0]", "leave the version out"]),
            ("- level: None\n  resources: [{resourceNames: [a]}]", &["needs at least one resource"]),
            ("- level: None\n  users: [null]", &["line 5", "null is not allowed"]),
            ("- level: None\n---\nkind: Policy", &["single YAML document"]),
            ("", &["no rules"]),
        ] {
            let message = format!("{:#}", parse(&format!("{HEAD}{rules}\n")).unwrap_err());
            assert!(expected.iter().all(|part| message.contains(part)), "{message}");
        }
    }

    #[test]
    fn coverage_knows_what_a_stored_policy_left_out() {
        let stored = serde_json::to_string(&Policy::Audit(parse(&format!("{HEAD}{RULES}")).unwrap())).unwrap();
        let policy: Policy = serde_json::from_str(&stored).unwrap();
        let omits = |verb, resource: Option<&str>| {
            policy.omission(&verb, resource.map(|resource| TypeName { group: "", resource })).is_some()
        };
        assert!(!omits(Verb::Create, Some("secrets")));
        assert!(
            omits(Verb::Create, Some("events")) && omits(Verb::Create, None) && omits(Verb::Patch, Some("secrets"))
        );
    }

    #[test]
    fn events_are_whole_only_if_both_of_their_groups_are_recorded() {
        let omits = |rules: &str| {
            let policy = Policy::Audit(parse(&format!("{HEAD}{rules}")).unwrap());
            policy.omission(&Verb::Create, Some(TypeName { group: "", resource: "events" })).is_some()
        };
        assert!(omits("- {level: None, resources: [{group: events.k8s.io}]}\n- level: Metadata"));
        assert!(omits("- {level: Metadata, resources: [{resources: [events]}]}"));
        assert!(!omits("- {level: Metadata, resources: [{resources: [events]}, {group: events.k8s.io}]}"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_way_it_is_saved_changes_nothing(mark in "\u{feff}?(---\n)?", end in "( {0,2}(\r\n|\n)){1,3}") {
            let clean = format!("{HEAD}{RULES}");
            prop_assert_eq!(parse(&(mark + &clean.replace('\n', &end))).unwrap(), parse(&clean).unwrap());
        }
    }
}
