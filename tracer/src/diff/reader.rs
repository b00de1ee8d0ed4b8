//! Opens nodes of any encoding, within a bound on the work for one write.

use super::{
    cbor, json,
    node::{Content, Encoding, Entry, MOST_ENTRIES, Node, Result, Scalar, Unknown},
    protobuf,
    schema::Schema,
};

/// The most entries and bytes that are opened for one write. A byte counts once for each level above it.
const ALL_ENTRIES: usize = 2 * MOST_ENTRIES + 20_000;
const ALL_BYTES: usize = 48 << 20;

pub struct Reader<'a> {
    schema: &'a Schema,
    entries_left: usize,
    bytes_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, entries_left: ALL_ENTRIES, bytes_left: ALL_BYTES }
    }

    /// A map's entries come in the order of their keys.
    pub fn open(&mut self, node: Node<'a>) -> Result<Content<'a>> {
        self.bytes_left = self.bytes_left.checked_sub(node.bytes.len()).ok_or(Unknown::TooLarge)?;
        let mut content = match node.encoding {
            Encoding::Json => json::open(node, self.schema),
            Encoding::Cbor => cbor::open(node, self.schema),
            Encoding::Protobuf => protobuf::open(node, self.schema),
        }?;
        let entries = match &mut content {
            Content::Scalar(_) => 0,
            Content::List(items) => items.len(),
            Content::Map(entries) => {
                entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
                if entries.array_windows().any(|[(a, _), (b, _)]| a == b) {
                    return Err(Unknown::Unreadable);
                }
                entries.len()
            }
        };
        self.entries_left = self.entries_left.checked_sub(entries).ok_or(Unknown::TooLarge)?;
        Ok(content)
    }

    /// The entries of a map. Anything else has none.
    pub fn entries(&mut self, node: Option<Node<'a>>) -> Result<Vec<Entry<'a>>> {
        match node.map(|node| self.open(node)).transpose()? {
            Some(Content::Map(entries)) => Ok(entries),
            _ => Ok(vec![]),
        }
    }

    /// The items of a list. Anything else has none.
    pub fn items(&mut self, node: Option<Node<'a>>) -> Result<Vec<Node<'a>>> {
        match node.map(|node| self.open(node)).transpose()? {
            Some(Content::List(items)) => Ok(items),
            _ => Ok(vec![]),
        }
    }

    /// The value under `key`, or null if there is none or it is a map or a list.
    pub fn scalar(&mut self, entries: &[Entry<'a>], key: &str) -> Result<Scalar<'a>> {
        match get(entries, key).map(|node| self.open(node)).transpose()? {
            Some(Content::Scalar(scalar)) => Ok(scalar),
            _ => Ok(Scalar::Null),
        }
    }

    /// The string under `key`, or else an empty one.
    pub fn text(&mut self, entries: &[Entry<'a>], key: &str) -> Result<String> {
        Ok(if let Scalar::Text(text) = self.scalar(entries, key)? { text.into() } else { String::new() })
    }
}

/// `entries` are from [`Reader::open`].
pub fn get<'a>(entries: &[Entry<'a>], key: &str) -> Option<Node<'a>> {
    entries.binary_search_by(|(own, _)| (**own).cmp(key)).ok().map(|index| entries[index].1)
}
