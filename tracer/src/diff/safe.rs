//! The allow list: the one place that decides which values may be shown. docs/changes.md has it in words.
//!
//! It goes by the path alone, so that it needs no schema. A built-in type's free-form maps hold only
//! strings, so a key that a caller chose is always the last of its path. No rule goes by that key alone.

use super::node::Scalar;
use crate::record::{ObjectKey, field_path::Step};

/// Nothing under these is shown, not even a number. The later ones are how custom resources spell the first.
const NEVER: &[&str] = &[
    "annotations",
    "args",
    "command",
    "env",
    "envVars",
    "envs",
    "extraArgs",
    "extraEnv",
    "extraEnvVars",
    "extraEnvs",
    "podAnnotations",
];
/// Every string under these is shown, in a built-in type.
const SELECTORS: &[&str] = &[
    "clusterRoleSelectors",
    "labelSelector",
    "matchExpressions",
    "matchLabels",
    "namespaceSelector",
    "nodeSelector",
    "nodeSelectorTerms",
    "objectSelector",
    "podSelector",
    "scopeSelector",
    "selector",
];
/// The maps from a resource to a quantity.
const QUANTITIES: &[&str] = &[
    "allocatable",
    "allocatedResources",
    "capacity",
    "default",
    "defaultRequest",
    "hard",
    "limits",
    "max",
    "maxLimitRequestRatio",
    "min",
    "overhead",
    "podFixed",
    "requests",
    "used",
];
const CONTAINERS: &[&str] = &[
    "containerStatuses",
    "containers",
    "ephemeralContainerStatuses",
    "ephemeralContainers",
    "initContainerStatuses",
    "initContainers",
];
/// Under these, a built-in type holds another's JSON.
const FOREIGN: &[&str] = &["data", "openAPIV3Schema", "parameters"];

/// What the allow list has to know of an object's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// A Secret or a ConfigMap.
    Data,
    Rbac,
    BuiltIn,
    Custom,
}

/// What may be shown at one path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowed {
    Nothing,
    /// Numbers and booleans. The next three allow those too.
    Numbers,
    Quantities,
    /// Short words, as phases and states are.
    Words,
    Strings,
}

impl Class {
    pub fn of(key: &ObjectKey) -> Self {
        match (key.group.as_str(), key.resource.as_str()) {
            ("", "secrets" | "configmaps") => Self::Data,
            (group, resource) if crate::k8s::resources::built_in(group, resource).is_none() => Self::Custom,
            ("rbac.authorization.k8s.io", _) => Self::Rbac,
            _ => Self::BuiltIn,
        }
    }

    pub fn allows(self, path: &[Step]) -> Allowed {
        let mut is_built_in = self != Self::Custom;
        let mut parent = "";
        for (depth, step) in path.iter().enumerate() {
            let Some(key) = step.key() else { continue };
            let is_last = depth + 1 == path.len();
            if NEVER.contains(&key) || (self == Self::Data && depth == 0 && !matches!(key, "metadata" | "immutable")) {
                return Allowed::Nothing;
            }
            let has_strings = match (parent, key) {
                ("metadata", "labels" | "finalizers") => is_built_in || depth == 1,
                ("spec", "taints" | "finalizers") => is_built_in,
                ("", "rules" | "roleRef" | "subjects") => self == Self::Rbac,
                _ => is_built_in && !is_last && SELECTORS.contains(&key),
            };
            if has_strings {
                return Allowed::Strings;
            }
            if is_last {
                return last_step(parent, key, is_built_in, path);
            }
            is_built_in &= !FOREIGN.contains(&key);
            parent = key;
        }
        Allowed::Numbers
    }
}

/// For the path that ends in `key`. `parent` is the key before that, with any list's item between them.
fn last_step(parent: &str, key: &str, is_built_in: bool, path: &[Step]) -> Allowed {
    let is_in_list = matches!(path, [.., Step::Index(_) | Step::Item { .. }, _]);
    let is_in_status = path.first().and_then(Step::key) == Some("status");
    match (parent, key) {
        (_, "image") if is_in_list && CONTAINERS.contains(&parent) => Allowed::Strings,
        ("status", "phase") if path.len() == 2 => Allowed::Words,
        ("conditions", "status" | "type") if is_in_status && is_in_list => Allowed::Words,
        ("limits" | "requests", "cpu" | "memory" | "storage" | "ephemeral-storage") => Allowed::Quantities,
        _ if !is_built_in => Allowed::Numbers,
        ("spec" | "endpoints" | "addresses" | "notReadyAddresses", "nodeName") => Allowed::Strings,
        ("status", "nominatedNodeName") => Allowed::Strings,
        ("emptyDir", "sizeLimit") | ("target" | "current", "value" | "averageValue") => Allowed::Quantities,
        _ if QUANTITIES.contains(&parent) => Allowed::Quantities,
        _ => Allowed::Numbers,
    }
}

fn is_quantity(text: &str) -> bool {
    const SUFFIXES: &[&str] = &["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let suffix = text.trim_start_matches(|sign: char| sign.is_ascii_digit() || sign == '.');
    suffix.len() < text.len() && text.len() <= 24 && SUFFIXES.contains(&suffix)
}

/// Such as `Running` or `DisruptionTarget`.
fn is_word(text: &str) -> bool {
    let is_mixed = text.bytes().any(|byte| byte.is_ascii_lowercase());
    text.len() <= 32 && is_mixed && text.bytes().all(|byte| byte.is_ascii_alphabetic())
}

impl Allowed {
    pub fn includes(self, scalar: &Scalar) -> bool {
        match (self, scalar) {
            (Self::Nothing, _) | (_, Scalar::Opaque(_) | Scalar::Null) => false,
            (_, Scalar::Bool(_) | Scalar::Number(_)) | (Self::Strings, Scalar::Text(_)) => true,
            (Self::Numbers, Scalar::Text(_)) => false,
            (Self::Quantities, Scalar::Text(text)) => is_quantity(text),
            (Self::Words, Scalar::Text(text)) => is_word(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Allowed::*, Class::*};
    use crate::record::field_path::parse;

    #[test]
    fn a_key_that_a_caller_chooses_opens_nothing() {
        for (class, path, allowed) in [
            (BuiltIn, "spec.template.spec.containers[name=web].image", Strings),
            (BuiltIn, "spec.template.metadata.labels.env", Strings),
            (BuiltIn, "spec.selector.app", Strings),
            (BuiltIn, "spec.taints[0].key", Strings),
            (BuiltIn, "spec.containers[name=web].resources.limits.cpu", Quantities),
            (BuiltIn, "status.conditions[type=Ready].status", Words),
            (BuiltIn, "status.conditions[type=Ready].message", Numbers),
            (BuiltIn, "metadata.annotations.image", Nothing),
            (BuiltIn, "spec.containers[name=web].env[name=A].valueFrom.secretKeyRef.optional", Nothing),
            (BuiltIn, "spec.containers[name=web].livenessProbe.exec.command", Nothing),
            (BuiltIn, "parameters.selector", Numbers),
            (BuiltIn, "spec.csi.volumeAttributes.image", Numbers),
            (BuiltIn, "spec.flexVolume.options.nodeName", Numbers),
            (BuiltIn, "data.spec.selector.token", Numbers),
            (BuiltIn, "rules[0].host", Numbers),
            (Rbac, "subjects[0].name", Strings),
            (Data, "data.labels", Nothing),
            (Data, "binaryData.metadata", Nothing),
            (Data, "metadata.labels.status", Strings),
            (Custom, "metadata.labels.app", Strings),
            (Custom, "spec.template.spec.containers[0].image", Strings),
            (Custom, "spec.metadata.labels.app", Numbers),
            (Custom, "spec.selector.app", Numbers),
            (Custom, "spec.containers.image", Numbers),
            (Custom, "spec.status.phase", Numbers),
            (Custom, "subjects[0].name", Numbers),
            (Custom, "spec.env.PIN", Nothing),
        ] {
            assert_eq!(class.allows(&parse(path).unwrap()), allowed, "{class:?} {path}");
        }
    }
}
