//! Changed fields, in a few words each.

use serde_json::Value;

use crate::record::{
    Change, ChangeOp, Effect,
    field_path::{self, Step},
};

/// A path as people say it, such as `containers[web].env[DB_URL]`.
pub fn short_path(steps: &[Step]) -> String {
    let mut steps = field_path::within_pod_spec(steps).to_vec();
    if matches!(&steps[..], [.., list, Step::Item { .. }, last] if list.key() == Some("env") && last.key() == Some("value"))
    {
        steps.pop();
    }
    for step in &mut steps {
        if let Step::Item { key, .. } = step {
            *key = "".into();
        }
    }
    field_path::write(&steps)
}

pub fn short_field(path: &str) -> String {
    field_path::parse(path).map_or_else(|| path.into(), |steps| short_path(&steps))
}

fn value(shown: &Value) -> String {
    let text = |key: &str| shown.get(key).and_then(Value::as_str);
    match shown {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(value).collect::<Vec<_>>().join(", ")),
        // A subject or a role.
        _ if let Some((kind, name)) = text("kind").zip(text("name")) => {
            format!("{kind} {}{name}", text("namespace").map(|namespace| format!("{namespace}/")).unwrap_or_default())
        }
        // A taint, as kubectl spells it.
        _ if let Some((key, effect)) = text("key").zip(text("effect")) => {
            format!("{key}{}:{effect}", text("value").map(|value| format!("={value}")).unwrap_or_default())
        }
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields.iter().map(|(key, inner)| format!("{key}: {}", value(inner))).collect::<Vec<_>>().join(", ")
            )
        }
        other => other.to_string(),
    }
}

/// What a list gained and lost, or `None` if only its order changed.
fn difference(from: &[Value], to: &[Value]) -> Option<String> {
    let only_in = |list: &[Value], other: &[Value], word: &str| {
        let items: Vec<_> = list.iter().filter(|item| !other.contains(item)).map(value).collect();
        (!items.is_empty()).then(|| format!("{word} {}", items.join(", ")))
    };
    let parts: Vec<_> = [only_in(to, from, "added"), only_in(from, to, "removed")].into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn what_happened(change: &Change) -> String {
    let op: &str = change.op.into();
    match (&change.from, &change.to) {
        (Some(Value::Array(from)), Some(Value::Array(to))) if let Some(difference) = difference(from, to) => difference,
        (Some(from), Some(to)) => format!("{} → {}", value(from), value(to)),
        (Some(item), None) | (None, Some(item)) if item.is_object() => format!("{op} {}", value(item)),
        (Some(only), None) | (None, Some(only)) => format!("{op} ({})", value(only)),
        (None, None) => op.into(),
    }
}

/// If the change shows that a list's item came or went as a whole, the number of steps to that item.
fn whole_item(change: &Change, steps: &[Step]) -> Option<usize> {
    let is_of_merge_key = matches!(steps, [.., Step::Item { key, .. }, last] if last.key() == Some(key));
    (change.op != ChangeOp::Changed && is_of_merge_key).then(|| steps.len() - 1)
}

/// What people ask about comes first.
fn rank(change: &Change) -> u8 {
    match () {
        () if change.is_under("status") => 4,
        () if change.is_under("metadata.annotations") => 3,
        () if change.is_under("metadata") => 2,
        () => u8::from(change.from.is_none() && change.to.is_none()),
    }
}

/// One phrase for each change, and only one for all the fields of an item that came or went.
pub fn phrases(changes: &[Change]) -> Vec<String> {
    let mut changes: Vec<_> = changes.iter().map(|change| (change, change.steps())).collect();
    changes.sort_by_key(|(change, _)| rank(change));
    let items: Vec<&[Step]> =
        changes.iter().filter_map(|(change, steps)| Some(&steps[..whole_item(change, steps)?])).collect();
    let mut said: Vec<&[Step]> = vec![];
    let mut phrases = vec![];
    for (change, steps) in &changes {
        match items.iter().filter(|item| steps.starts_with(item)).min_by_key(|item| item.len()) {
            Some(item) if said.contains(item) => {}
            Some(item) => {
                said.push(item);
                let is_telling = |(_, steps): &&(&Change, Vec<Step>)| {
                    steps
                        .strip_prefix(*item)
                        .is_some_and(|rest| matches!(rest, [only] if matches!(only.key(), Some("image" | "status"))))
                };
                let detail =
                    changes.iter().find(is_telling).and_then(|(change, _)| change.to.as_ref().or(change.from.as_ref()));
                let detail = detail.map(|detail| format!(" ({})", value(detail))).unwrap_or_default();
                phrases.push(format!("{} {}{detail}", short_path(item), <&str>::from(change.op)));
            }
            None if change.path.ends_with(r#"template.metadata.annotations["kubectl.kubernetes.io/restartedAt"]"#) => {
                phrases.push(format!("restartedAt {} (a rollout restart)", <&str>::from(change.op)));
            }
            None if steps.is_empty() => phrases.push(format!("{} {}", change.path, what_happened(change))),
            None => phrases.push(format!("{} {}", short_path(steps), what_happened(change))),
        }
    }
    phrases
}

/// Whether it is of an annotation that kubectl or Kubernetes keeps up with any other change.
fn is_side_effect(change: &Change) -> bool {
    let key = change.path.strip_prefix("metadata.annotations[\"").unwrap_or_default();
    [
        "kubectl.kubernetes.io/last-applied-configuration",
        "deprecated.daemonset.template.generation",
        "deployment.kubernetes.io/",
    ]
    .iter()
    .any(|start| key.starts_with(start))
}

/// The first `most` phrases of an update, and a last one that counts the rest. It is empty if the changes are
/// not known. Side effects are left out beside other changes, unless `most` is `usize::MAX`.
pub fn of_effect(effect: &Effect, most: usize) -> Vec<String> {
    let Some(changes) = &effect.changes else { return vec![] };
    let telling: Vec<_> = changes.iter().filter(|change| !is_side_effect(change)).cloned().collect();
    let mut phrases = phrases(if telling.is_empty() || most == usize::MAX { changes } else { &telling });
    for owner in effect.owners.iter().filter(|owner| !owner.uid.is_empty()) {
        let by_name = format!("[{} {}]", owner.kind, owner.name);
        phrases.iter_mut().for_each(|phrase| *phrase = phrase.replace(&format!("[{}]", owner.uid), &by_name));
    }
    let more = phrases.len().saturating_sub(most);
    phrases.truncate(most);
    phrases.extend(match (more, effect.changes_cut) {
        (0, false) if phrases.is_empty() => Some("only bookkeeping".into()),
        (0, false) => None,
        (0, true) => Some("and more".into()),
        (more, false) => Some(format!("and {more} more")),
        (more, true) => Some(format!("and over {more} more")),
    });
    phrases
}

/// A sentence names this many of a write's changes.
pub const IN_A_SENTENCE: usize = 3;

/// As [`of_effect`], within a line.
pub fn in_a_line(effect: &Effect, most: usize) -> String {
    of_effect(effect, most).join(", ")
}

/// The same, to end a sentence with. It is empty if no change is known.
pub fn after_colon(effect: &Effect, most: usize) -> String {
    Some(in_a_line(effect, most)).filter(|line| !line.is_empty()).map(|line| format!(": {line}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn changes_read_as_people_say_them() {
        let web = "spec.template.spec.containers[name=web]";
        let user = |name: &str| json!({"kind": "User", "name": name});
        let changes: Vec<Change> = serde_json::from_value(json!([
            {"path": "metadata.annotations.note", "op": "removed"},
            {"path": format!("{web}.env[name=DB_URL].value"), "op": "changed"},
            {"path": format!("{web}.image"), "op": "changed", "from": "web:1", "to": "web:2"},
            {"path": "spec.initContainers[name=x].env[name=A].name", "op": "added"},
            {"path": "spec.initContainers[name=x].image", "op": "added", "to": "x:1"},
            {"path": "spec.initContainers[name=x].name", "op": "added"},
            {"path": "subjects", "op": "changed", "from": [user("ann"), user("cy")], "to": [user("bob")]},
        ]))
        .unwrap();
        assert_eq!(
            phrases(&changes),
            [
                "containers[web].image web:1 → web:2",
                "initContainers[x] added (x:1)",
                "subjects added User bob; removed User ann, User cy",
                "containers[web].env[DB_URL] changed",
                "metadata.annotations.note removed",
            ]
        );
    }
}
