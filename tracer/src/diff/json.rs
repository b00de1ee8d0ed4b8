//! JSON, in which custom resources and their definitions are stored.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Number, value::RawValue};

use super::{
    node::{Content, Node, Result, Scalar, Unknown, push},
    schema::{Schema, Shape},
};

/// serde borrows a `Cow` only where it is a field.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Collects the entries of a map or a list, and stops at the limit.
struct Level<'a, 'r> {
    node: Node<'a>,
    schema: &'a Schema,
    is_too_large: &'r mut bool,
}

impl<'a> Level<'a, '_> {
    fn child(&self, raw: &'a RawValue, shape: &'a Shape) -> Node<'a> {
        Node { bytes: raw.get().as_bytes(), shape, ..self.node }
    }

    fn add<T, E: serde::de::Error>(&mut self, entries: &mut Vec<T>, entry: T) -> std::result::Result<(), E> {
        push(entries, entry).inspect_err(|_| *self.is_too_large = true).map_err(|_| E::custom("too large"))
    }
}

impl<'a> Visitor<'a> for Level<'a, '_> {
    type Value = Content<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> std::result::Result<Content<'a>, A::Error> {
        let mut entries = vec![];
        while let Some((Text(key), raw)) = map.next_entry::<Text, &RawValue>()? {
            let shape = self.schema.below(self.node.shape, &key);
            // Go writes null for a field that is not set. Only in a custom resource is it a value.
            if raw.get() != "null" || *shape == Shape::Unknown {
                let child = self.child(raw, shape);
                self.add(&mut entries, (key, child))?;
            }
        }
        Ok(Content::Map(entries))
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> std::result::Result<Content<'a>, A::Error> {
        let mut items = vec![];
        while let Some(raw) = list.next_element()? {
            let child = self.child(raw, self.node.item_shape());
            self.add(&mut items, child)?;
        }
        Ok(Content::List(items))
    }
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    // The error would quote the object.
    serde_json::from_slice(bytes).map_err(|_| Unknown::Unreadable)
}

pub fn open<'a>(node: Node<'a>, schema: &'a Schema) -> Result<Content<'a>> {
    let bytes = node.bytes.trim_ascii();
    let scalar = match bytes.first() {
        Some(b'{' | b'[') => {
            let mut is_too_large = false;
            let mut reader = serde_json::Deserializer::from_slice(bytes);
            let content = reader.deserialize_any(Level { node, schema, is_too_large: &mut is_too_large });
            let whole = content.and_then(|content| reader.end().map(|()| content));
            return whole.map_err(|_| if is_too_large { Unknown::TooLarge } else { Unknown::Unreadable });
        }
        Some(b'"') => Scalar::Text(parse::<Text>(bytes)?.0),
        Some(b't' | b'f') => Scalar::Bool(parse(bytes)?),
        Some(b'n') => parse(bytes).map(|()| Scalar::Null)?,
        _ => match parse::<Number>(bytes)? {
            float if float.is_f64() => Scalar::float(float.as_f64().ok_or(Unknown::Unreadable)?)?,
            integer => Scalar::Number(integer),
        },
    };
    Ok(Content::Scalar(scalar))
}
