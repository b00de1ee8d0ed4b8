//! The changes between two of a watch's versions, by the rules in docs/changes.md. It shares no code with the product.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub from: Option<Value>,
    pub to: Option<Value>,
}

pub struct Expected {
    is_custom: bool,
    /// By path.
    pub differences: BTreeMap<String, Difference>,
}

/// The merge keys of the lists that the edits touch.
fn merge_key(path: &str, is_custom: bool) -> Option<&'static str> {
    match path.rsplit('.').next()? {
        "ownerReferences" => Some("uid"),
        _ if is_custom => None,
        "containers" | "initContainers" | "env" | "volumes" | "secrets" => Some("name"),
        "conditions" => Some("type"),
        "ports" if path == "spec.ports" => Some("port"),
        "ports" => Some("containerPort"),
        _ => None,
    }
}

impl Expected {
    pub fn between(old: &Value, new: &Value) -> Self {
        let mut expected = Self { is_custom: new["kind"] == "Widget", differences: BTreeMap::new() };
        expected.walk("", Some(old), Some(new));
        expected
    }

    fn note(&mut self, path: &str, from: Option<&Value>, to: Option<&Value>) {
        self.differences.insert(path.into(), Difference { from: from.cloned(), to: to.cloned() });
    }

    fn walk(&mut self, path: &str, old: Option<&Value>, new: Option<&Value>) {
        let is_bookkeeping =
            matches!(path, "metadata.resourceVersion" | "metadata.generation" | "metadata.managedFields");
        let is_set = |value: &&Value| !value.is_null() || (self.is_custom && !path.starts_with("metadata"));
        let (old, new) = (old.filter(is_set), new.filter(is_set));
        if old == new || is_bookkeeping {
            return;
        }
        let is_whole_item = ["subjects[", "spec.taints["].iter().any(|list| path.starts_with(list))
            || (path.starts_with("rules[") && path.ends_with(']'));
        let is_empty = |value: &Value| {
            value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
        };
        let sides = || old.iter().chain(&new);
        if sides().count() == 1 && (is_whole_item || sides().any(|value| is_empty(value))) {
            self.note(path, old, new);
        } else if sides().all(|value| value.is_object()) {
            for key in sides().flat_map(|value| value.as_object().unwrap().keys()).collect::<BTreeSet<_>>() {
                let below = match key.chars().all(|sign| sign.is_ascii_alphanumeric() || sign == '-' || sign == '_') {
                    true => format!("{path}.{key}"),
                    false => format!("{path}[{key:?}]"),
                };
                self.walk(
                    below.trim_start_matches('.'),
                    old.and_then(|map| map.get(key)),
                    new.and_then(|map| map.get(key)),
                );
            }
        } else if sides().all(|value| value.is_array()) {
            self.lists(path, old, new);
        } else {
            self.note(path, old, new);
        }
    }

    fn lists(&mut self, path: &str, old_list: Option<&Value>, new_list: Option<&Value>) {
        let [old, new] = [old_list, new_list].map(|list| list.and_then(Value::as_array).cloned().unwrap_or_default());
        if let Some(key) = merge_key(path, self.is_custom) {
            let before = self.differences.len();
            let name = |item: &Value| item[key].to_string().replace('"', "");
            let [old_names, new_names] = [&old, &new].map(|items| items.iter().map(name).collect::<Vec<_>>());
            for wanted in old_names.iter().chain(&new_names) {
                let [old, new] = [&old, &new].map(|items| items.iter().find(|item| name(item) == *wanted));
                self.walk(&format!("{path}[{key}={wanted}]"), old, new);
            }
            let kept_in_old_order = old_names.iter().filter(|name| new_names.contains(name));
            let has_moved = kept_in_old_order.ne(new_names.iter().filter(|name| old_names.contains(name)));
            if has_moved && !(path.starts_with("status") && self.differences.len() > before) {
                self.note(path, old_list, new_list);
            }
            return;
        }
        let has_maps = old.first().into_iter().chain(new.first()).any(Value::is_object);
        if has_maps && (old.len() == new.len() || old.starts_with(&new) || new.starts_with(&old)) {
            (0..old.len().max(new.len())).for_each(|at| self.walk(&format!("{path}[{at}]"), old.get(at), new.get(at)));
        } else {
            self.note(path, old_list, new_list);
        }
    }
}
