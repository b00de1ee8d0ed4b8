//! Walks two versions of an object side by side, and lists the fields that differ.

use std::{borrow::Cow, collections::HashMap};

use serde_json::Value;

use super::{
    Changes, Values,
    node::{Content, Entry, Node, Result, Scalar, Unknown},
    reader::Reader,
    safe::{Allowed, Class},
    schema::Shape,
};
use crate::record::{
    Change, ChangeOp, MOST_CHANGES, TEXT_BYTES,
    field_path::{self, Step},
};

/// Every write changes these, so they say nothing.
const BOOKKEEPING: [&str; 3] = ["generation", "managedFields", "resourceVersion"];
const DEEPEST: usize = 100;
/// A value that takes more than this in the object is not shown.
const SHOWN_BYTES: usize = 4096;

/// The same place in the old version and in the new one.
#[derive(Clone, Copy)]
struct Pair<'a> {
    old: Option<Node<'a>>,
    new: Option<Node<'a>>,
}

pub struct Comparison<'a> {
    reader: Reader<'a>,
    class: Class,
    values: Values,
    path: Vec<Step<'a>>,
    changes: Changes,
}

impl<'a> Comparison<'a> {
    pub fn run(reader: Reader<'a>, class: Class, values: Values, old: Node<'a>, new: Node<'a>) -> Result<Changes> {
        let mut comparison = Self { reader, class, values, path: vec![], changes: Changes::default() };
        comparison.compare(Pair { old: Some(old), new: Some(new) })?;
        Ok(comparison.changes)
    }

    fn is_full(&self) -> bool {
        self.changes.is_cut && self.changes.list.len() == MOST_CHANGES
    }

    fn below<T>(&mut self, step: Step<'a>, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.path.len() == DEEPEST {
            return Err(Unknown::TooLarge);
        }
        self.path.push(step);
        let outcome = work(self);
        self.path.pop();
        outcome
    }

    fn compare(&mut self, pair: Pair<'a>) -> Result<()> {
        if self.is_full() || pair.old.zip(pair.new).is_some_and(|(old, new)| old.has_same_bytes(new)) {
            return Ok(());
        }
        let old = pair.old.map(|node| self.reader.open(node)).transpose()?;
        let new = pair.new.map(|node| self.reader.open(node)).transpose()?;
        let is_item = self.path.last().is_some_and(|step| step.key().is_none());
        match (old, new) {
            (Some(Content::Map(old)), Some(Content::Map(new))) => self.maps(old, new),
            (Some(Content::List(old)), Some(Content::List(new))) => self.lists(pair, &old, &new),
            (Some(Content::Scalar(old)), Some(Content::Scalar(new))) if old == new => Ok(()),
            // A subject, a rule or a taint means something only as a whole.
            _ if is_item && self.class.allows(&self.path) == Allowed::Strings => self.report(pair),
            (Some(Content::Map(old)), None) if !old.is_empty() => self.maps(old, vec![]),
            (None, Some(Content::Map(new))) if !new.is_empty() => self.maps(vec![], new),
            (Some(Content::List(old)), None) if !old.is_empty() => self.lists(pair, &old, &[]),
            (None, Some(Content::List(new))) if !new.is_empty() => self.lists(pair, &[], &new),
            _ => self.report(pair),
        }
    }

    fn maps(&mut self, old: Vec<Entry<'a>>, new: Vec<Entry<'a>>) -> Result<()> {
        let is_metadata = matches!(&self.path[..], [Step::Key(key)] if key == "metadata");
        let mut old = old.into_iter().peekable();
        let mut new = new.into_iter().peekable();
        loop {
            let removed_or_kept = old.next_if(|(key, _)| new.peek().is_none_or(|(other, _)| key <= other));
            let added_or_kept = new.next_if(|(key, _)| removed_or_kept.as_ref().is_none_or(|(other, _)| key == other));
            let node = |entry: &Option<Entry<'a>>| entry.as_ref().map(|(_, node)| *node);
            let pair = Pair { old: node(&removed_or_kept), new: node(&added_or_kept) };
            let Some((key, _)) = removed_or_kept.or(added_or_kept) else { return Ok(()) };
            if !(is_metadata && BOOKKEEPING.contains(&&*key)) {
                self.below(Step::Key(key), |this| this.compare(pair))?;
            }
        }
    }

    fn lists(&mut self, pair: Pair<'a>, old: &[Node<'a>], new: &[Node<'a>]) -> Result<()> {
        if let Some(Shape::List { merge_key: Some(key), .. }) = pair.new.or(pair.old).map(|node| node.shape)
            && let Some(old_keys) = self.merge_keys(old, key)?
            && let Some(new_keys) = self.merge_keys(new, key)?
        {
            return self.keyed_lists(pair, key, old_keys, new_keys);
        }
        let has_maps = self.begins_with_map(old)? || self.begins_with_map(new)?;
        // Where items have moved, positions would blame every item after the first. And the positions in
        // a list of strings would tell how many there are.
        if !has_maps || old.len() != new.len() {
            let mut starts_alike = true;
            for (old, new) in old.iter().zip(new) {
                starts_alike = starts_alike && self.are_equal(*old, *new)?;
            }
            if starts_alike && old.len() == new.len() {
                return Ok(());
            } else if !starts_alike || !has_maps {
                return self.report(pair);
            }
        }
        (0..old.len().max(new.len())).try_for_each(|index| {
            let items = Pair { old: old.get(index).copied(), new: new.get(index).copied() };
            self.below(Step::Index(index), |this| this.compare(items))
        })
    }

    fn begins_with_map(&mut self, items: &[Node<'a>]) -> Result<bool> {
        Ok(matches!(items.first().map(|first| self.reader.open(*first)).transpose()?, Some(Content::Map(_))))
    }

    fn are_equal(&mut self, old: Node<'a>, new: Node<'a>) -> Result<bool> {
        let found = std::mem::take(&mut self.changes);
        self.below(Step::Index(0), |this| this.compare(Pair { old: Some(old), new: Some(new) }))?;
        Ok(std::mem::replace(&mut self.changes, found) == Changes::default())
    }

    /// Each item with the value of its merge key. `None` if one lacks it or two share it, as a port for TCP and UDP do.
    fn merge_keys(&mut self, items: &[Node<'a>], key: &str) -> Result<Option<Vec<Entry<'a>>>> {
        let mut keyed = Vec::with_capacity(items.len());
        for item in items {
            let entries = self.reader.entries(Some(*item))?;
            keyed.push(match self.reader.scalar(&entries, key)? {
                Scalar::Text(text) => (text, *item),
                Scalar::Number(number) => (number.to_string().into(), *item),
                _ => return Ok(None),
            });
        }
        let mut values: Vec<&str> = keyed.iter().map(|(value, _)| &**value).collect();
        values.sort_unstable();
        let are_distinct = values.array_windows().all(|[a, b]| a != b);
        Ok(are_distinct.then_some(keyed))
    }

    fn keyed_lists(&mut self, pair: Pair<'a>, key: &'a str, old: Vec<Entry<'a>>, new: Vec<Entry<'a>>) -> Result<()> {
        let mut unmatched: HashMap<&str, usize> =
            old.iter().enumerate().map(|(at, (value, _))| (&**value, at)).collect();
        let origins: Vec<Option<usize>> = new.iter().map(|(value, _)| unmatched.remove(&**value)).collect();
        let mut removed: Vec<usize> = unmatched.into_values().collect();
        removed.sort_unstable();

        let before = self.changes.list.len();
        let kept_or_added = new
            .iter()
            .zip(&origins)
            .map(|((value, node), origin)| (value, Pair { old: origin.map(|at| old[at].1), new: Some(*node) }));
        let removed = removed.iter().map(|at| (&old[*at].0, Pair { old: Some(old[*at].1), new: None }));
        for (value, items) in kept_or_added.chain(removed) {
            self.below(Step::Item { key: Cow::Borrowed(key), value: value.clone() }, |this| this.compare(items))?;
        }
        // Order matters in a spec. Controllers move a condition to the end whenever they change it.
        let is_explained = self.path.first().and_then(Step::key) == Some("status") && self.changes.list.len() > before;
        if origins.iter().flatten().is_sorted() || is_explained { Ok(()) } else { self.report(pair) }
    }

    /// The value at the path, if all of it may be shown.
    fn shown(&mut self, node: Node<'a>) -> Result<Option<Value>> {
        let allowed = self.class.allows(&self.path);
        if allowed == Allowed::Nothing || node.bytes.len() > SHOWN_BYTES {
            return Ok(None);
        }
        Ok(match self.reader.open(node)? {
            Content::Scalar(scalar) if !allowed.includes(&scalar) => None,
            Content::Scalar(Scalar::Bool(flag)) => Some(flag.into()),
            Content::Scalar(Scalar::Number(number)) => Some(number.into()),
            Content::Scalar(Scalar::Text(text)) => (text.len() <= TEXT_BYTES).then(|| text.into()),
            Content::Scalar(Scalar::Null | Scalar::Opaque(_)) => None,
            Content::List(items) => {
                let show = |(index, item)| self.below(Step::Index(index), |this| this.shown(item));
                items.into_iter().enumerate().map(show).collect::<Result<Option<_>>>()?.map(Value::Array)
            }
            Content::Map(entries) => {
                let show = |(key, node): Entry<'a>| {
                    Ok(self.below(Step::Key(key.clone()), |this| this.shown(node))?.map(|value| (key.into(), value)))
                };
                entries.into_iter().map(show).collect::<Result<Option<_>>>()?.map(Value::Object)
            }
        })
    }

    /// Lists the path as one change.
    fn report(&mut self, pair: Pair<'a>) -> Result<()> {
        let path = field_path::write(&self.path);
        if self.changes.list.len() == MOST_CHANGES || path.len() > TEXT_BYTES {
            self.changes.is_cut = true;
            return Ok(());
        }
        let mut shown = |node: Option<Node<'a>>| match node {
            Some(node) if self.values == Values::Safe => self.shown(node),
            _ => Ok(None),
        };
        let from = shown(pair.old)?;
        let to = shown(pair.new)?;
        self.changes.list.push(match (pair.old, pair.new) {
            (None, _) => Change { path, op: ChangeOp::Added, from, to },
            (_, None) => Change { path, op: ChangeOp::Removed, from, to },
            _ if from.is_some() && to.is_some() => Change { path, op: ChangeOp::Changed, from, to },
            _ => Change { path, op: ChangeOp::Changed, from: None, to: None },
        });
        Ok(())
    }
}
