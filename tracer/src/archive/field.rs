//! A field as a question names it.

use serde::{Deserialize, Serialize};

use crate::record::{
    Change,
    field_path::{self, Step},
};

/// It matches a change of the field, or of one below it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct FieldPattern(Vec<Step<'static>>);

impl TryFrom<String> for FieldPattern {
    type Error = &'static str;

    /// It also takes the braces and the `$` of a JSONPath.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = text.trim().trim_start_matches(['{', '$']).trim_end_matches('}');
        let steps = field_path::parse(path).filter(|steps| (1..=100).contains(&steps.len()));
        steps.map(Self).ok_or(r#"expected a path such as spec.replicas, containers[web].image or data["tls.crt"]"#)
    }
}

impl From<FieldPattern> for String {
    fn from(pattern: FieldPattern) -> Self {
        field_path::write(&pattern.0)
    }
}

/// Whether the path starts with what is asked for.
fn starts_with(path: &[Step], asked: &[Step]) -> bool {
    let (Some((wanted, later)), Some((step, below))) = (asked.split_first(), path.split_first()) else {
        return asked.is_empty();
    };
    let is_same = match (wanted, step) {
        (Step::Key(_), Step::Key(key)) => {
            // The dots in a label's key are often left unquoted, and then read as steps.
            let parts = key.split('.').count();
            let spelt = asked.get(..parts).filter(|spelt| spelt.iter().map(Step::key).eq(key.split('.').map(Some)));
            if spelt.is_some() {
                return starts_with(below, &asked[parts..]);
            }
            wanted == step || wanted.key() == Some("*")
        }
        // With no item named, any will do.
        (Step::Key(_), _) => return starts_with(below, asked),
        (Step::Item { value, .. }, Step::Index(_) | Step::Item { .. }) if value == "*" || value.is_empty() => true,
        (Step::Item { key, value }, Step::Item { key: own_key, value: own }) => {
            value == own && (key.is_empty() || key == own_key)
        }
        (Step::Index(number), Step::Item { value, .. }) => number.to_string() == *value,
        _ => wanted == step,
    };
    is_same && starts_with(below, later)
}

impl FieldPattern {
    /// A pod's fields also match as tables show them, without the way to the pod's spec.
    pub fn matches(&self, change: &Change) -> bool {
        let path = change.steps();
        starts_with(&path, &self.0) || starts_with(field_path::within_pod_spec(&path), &self.0)
    }

    /// Whether it would match if it began further down the path, and letter case or a slip did not count.
    pub fn is_near(&self, change: &Change) -> bool {
        let last = self.0.iter().rev().find_map(Step::key).unwrap_or_default();
        change.steps().iter().filter_map(Step::key).any(|key| {
            strsim::osa_distance(&key.to_lowercase(), &last.to_lowercase()) <= last.len() / 5
                || key.ends_with(&format!(".{last}"))
        })
    }

    /// The last of its keys that is spelt the same in any path that it matches, also within JSON.
    pub(super) fn last_plain_key(&self) -> Option<&str> {
        let is_plain = |key: &&str| key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
        self.0.iter().rev().filter_map(Step::key).find(is_plain)
    }

    pub fn is_of_status(&self) -> bool {
        self.0.first().and_then(Step::key) == Some("status")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::ChangeOp;

    #[test]
    fn a_field_matches_itself_and_what_is_below_it() {
        let image = "spec.template.spec.containers[name=web].image";
        let label = r#"metadata.labels["app.kubernetes.io/name"]"#;
        for (path, asked, expected) in [
            (image, "spec", true),
            (image, "{.spec.template.spec.containers[*].image}", true),
            (image, "spec.template.spec.containers.image", true),
            (image, "containers[web].image", true),
            (image, "containers[name=db]", false),
            (image, "image", false),
            (image, "spec.temp", false),
            ("spec.replicas", "spec.replicas.more", false),
            ("status.replicas", "spec.replicas", false),
            ("spec.ports[port=80].name", "spec.ports[80]", true),
            ("subjects[1]", "subjects[0]", false),
            (label, "metadata.labels.app.kubernetes.io/name", true),
            (label, "metadata.labels['app.kubernetes.io/name']", true),
            (label, "metadata.labels.app", false),
        ] {
            let change = Change { path: path.into(), op: ChangeOp::Changed, from: None, to: None };
            assert_eq!(FieldPattern::try_from(asked.to_owned()).unwrap().matches(&change), expected, "{asked} {path}");
        }
    }
}
