//! What a write did to an object's fields, and who owns the object.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field_path::{self, Step};

/// One field that an update changed.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Change {
    /// As [`field_path::write`] spells it.
    pub path: String,
    pub op: ChangeOp,
    /// The values are given only if they are safe to show. A field that was changed has both or neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ChangeOp {
    Added,
    Changed,
    Removed,
}

/// One of an object's owner references.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

impl Change {
    /// Whether it is of `field`, such as `spec.replicas`, or of one below it.
    pub fn is_under(&self, field: &str) -> bool {
        self.path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    /// Empty if the path is not one that this release can read.
    pub fn steps(&self) -> Vec<Step<'static>> {
        field_path::parse(&self.path).unwrap_or_default()
    }

    /// Roughly how much memory it holds.
    pub fn weight(&self) -> usize {
        fn of_value(value: &Value) -> usize {
            32 + match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(of_value).sum(),
                Value::Object(fields) => fields.iter().map(|(key, value)| 32 + key.len() + of_value(value)).sum(),
                Value::Null | Value::Bool(_) | Value::Number(_) => 0,
            }
        }
        96 + self.path.len() + self.from.iter().chain(&self.to).map(of_value).sum::<usize>()
    }
}

impl Owner {
    /// It is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(super) fn weight(&self) -> usize {
        104 + self.api_version.len() + self.kind.len() + self.name.len() + self.uid.len()
    }
}
