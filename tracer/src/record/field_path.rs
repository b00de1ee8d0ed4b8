//! The spelling of a field's path, such as `spec.containers[name=web].image` or `data["tls.crt"]`.

use std::{borrow::Cow, fmt::Write};

#[derive(Clone, Debug, PartialEq)]
pub enum Step<'a> {
    /// A field of a struct, or a key of a map.
    Key(Cow<'a, str>),
    /// An item of a list that has no merge key.
    Index(usize),
    /// The item of a list whose merge key has this value. People may leave the key's name empty.
    Item { key: Cow<'a, str>, value: Cow<'a, str> },
}

impl Step<'_> {
    /// `None` for a list's item.
    pub fn key(&self) -> Option<&str> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}

fn is_plain_key(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

fn is_plain_value(value: &str) -> bool {
    !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic() && !b"[]\"'=".contains(&byte))
}

pub fn write(steps: &[Step]) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut path = String::with_capacity(64);
    for step in steps {
        _ = match step {
            Step::Key(key) if !is_plain_key(key) => write!(path, "[{}]", quoted(key)),
            Step::Key(key) if path.is_empty() => path.write_str(key),
            Step::Key(key) => write!(path, ".{key}"),
            Step::Index(index) => write!(path, "[{index}]"),
            Step::Item { key, value } => {
                let equals = if key.is_empty() { "" } else { "=" };
                let value = if is_plain_value(value) { value.to_string() } else { quoted(value) };
                write!(path, "[{key}{equals}{value}]")
            }
        };
    }
    path
}

/// The path within a pod's spec or its template's, if it leads into one, and else all of it.
pub fn within_pod_spec<'p, 'a>(path: &'p [Step<'a>]) -> &'p [Step<'a>] {
    const WAYS: [&[&str]; 2] = [&["spec", "template", "spec"], &["spec", "jobTemplate", "spec", "template", "spec"]];
    let leads_by =
        |way: &&[&str]| path.len() > way.len() && path.iter().zip(*way).all(|(step, key)| step.key() == Some(key));
    match path {
        [spec, list, ..]
            if spec.key() == Some("spec")
                && list
                    .key()
                    .is_some_and(|key| matches!(key, "containers" | "initContainers" | "ephemeralContainers")) =>
        {
            &path[1..]
        }
        _ => &path[WAYS.into_iter().find(leads_by).map_or(0, <[_]>::len)..],
    }
}

/// Reads a string in JSON's quotes or in single ones, and gives what follows it too.
fn quoted(text: &str) -> Option<(String, &str)> {
    if let Some(inner) = text.strip_prefix('\'') {
        return inner.split_once('\'').map(|(string, rest)| (string.into(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let string = strings.next()?.ok()?;
    Some((string, text.get(strings.byte_offset()..)?))
}

/// Reads what follows a `[`, and gives what follows the `]` too.
fn bracketed(text: &str) -> Option<(Step<'static>, &str)> {
    if text.starts_with(['"', '\'']) {
        let (key, rest) = quoted(text)?;
        return Some((Step::Key(key.into()), rest.strip_prefix(']')?));
    }
    let (key, text) = text.split_once('=').filter(|(key, _)| is_plain_key(key)).unwrap_or(("", text));
    let (value, rest) = match text.starts_with(['"', '\'']) {
        true => quoted(text).and_then(|(value, rest)| Some((value, rest.strip_prefix(']')?)))?,
        false => text.split_once(']').map(|(value, rest)| (value.to_owned(), rest))?,
    };
    let index = value.parse().ok().filter(|_| key.is_empty());
    Some((index.map_or(Step::Item { key: key.to_owned().into(), value: value.into() }, Step::Index), rest))
}

/// The reverse of [`write`]. It also takes single quotes, `[web]`, and JSONPath's `\.` in a key.
pub fn parse(path: &str) -> Option<Vec<Step<'static>>> {
    let mut steps = vec![];
    let mut rest = path;
    while !rest.is_empty() {
        if let Some(inner) = rest.strip_prefix('[') {
            let step;
            (step, rest) = bracketed(inner)?;
            steps.push(step);
            continue;
        }
        rest = rest.strip_prefix('.').or(steps.is_empty().then_some(rest))?;
        let is_end = |(at, sign): &(usize, &str)| *sign == "[" || !rest[..*at].ends_with('\\');
        let key;
        (key, rest) = rest.split_at(rest.match_indices(['.', '[']).find(is_end).map_or(rest.len(), |(at, _)| at));
        if key.is_empty() || key.contains(']') {
            return None;
        }
        steps.push(Step::Key(key.replace("\\.", ".").into()));
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn step() -> impl Strategy<Value = Step<'static>> {
        let text = || prop_oneof!["[a-z0-9]{0,4}", "[a.\\[\\]\"'=\\\\ /]{0,6}", "\\PC{0,4}"];
        prop_oneof![
            text().prop_map(|key| Step::Key(key.into())),
            (0..300usize).prop_map(Step::Index),
            ("[a-z]{1,4}", text()).prop_map(|(key, value)| Step::Item { key: key.into(), value: value.into() }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_path_comes_back(steps in prop::collection::vec(step(), 0..6)) {
            prop_assert_eq!(parse(&write(&steps)), Some(steps));
        }
    }

    #[test]
    fn other_spellings_come_to_the_one_in_records() {
        for typed in [r"metadata.labels.a\.io/b", "metadata.labels['a.io/b']", r#".metadata["labels"]["a.io/b"]"#] {
            assert_eq!(write(&parse(typed).unwrap()), r#"metadata.labels["a.io/b"]"#);
        }
        for typed in ["a..b", "a[", "a[\"b]", "a]", "a[0]b", "a."] {
            assert_eq!(parse(typed), None, "{typed}");
        }
    }
}
