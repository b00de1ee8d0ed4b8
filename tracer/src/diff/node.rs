//! A part of an encoded object. It is decoded one level at a time, so what two versions have in
//! common is never decoded at all.

use std::borrow::Cow;

use serde_json::Number;

use super::schema::Shape;

/// The most entries that one map or list may have.
pub const MOST_ENTRIES: usize = 50_000;

/// Why there is no answer. It holds nothing of the object, so that it can be logged.
#[derive(Clone, Copy, Debug, Eq, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Unknown {
    TooLarge,
    Unreadable,
    UnknownType,
    /// The two versions are not of one object, or are in different versions of its API.
    Incomparable,
}

pub type Result<T> = std::result::Result<T, Unknown>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Encoding {
    Json,
    Cbor,
    /// The bytes are all of a message's fields that have one number, with their keys.
    Protobuf,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub encoding: Encoding,
    pub bytes: &'a [u8],
    pub shape: &'a Shape,
}

pub type Entry<'a> = (Cow<'a, str>, Node<'a>);

/// One level of a value, as JSON would have it.
pub enum Content<'a> {
    Scalar(Scalar<'a>),
    Map(Vec<Entry<'a>>),
    List(Vec<Node<'a>>),
}

#[derive(PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    /// It can be compared, and never shown.
    Opaque(&'a [u8]),
}

impl<'a> Node<'a> {
    pub fn has_same_bytes(self, other: Self) -> bool {
        self.encoding == other.encoding && self.bytes == other.bytes
    }

    /// The shape of its items, if it is a list.
    pub fn item_shape(self) -> &'a Shape {
        if let Shape::List { item, .. } = self.shape { item } else { &Shape::Unknown }
    }
}

impl<'a> Scalar<'a> {
    /// JSON does not tell 1.0 from 1, so neither does this.
    pub fn float(value: f64) -> Result<Self> {
        let is_whole = value.fract() == 0.0 && value.abs() < 2f64.powi(53);
        let number = if is_whole { Some((value as i64).into()) } else { Number::from_f64(value) };
        number.map(Self::Number).ok_or(Unknown::Unreadable)
    }

    /// Go's strings need not be UTF-8.
    pub fn string(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::Opaque(bytes), |text| Self::Text(text.into()))
    }
}

/// Adds to a map or a list, within the limit.
pub fn push<T>(entries: &mut Vec<T>, entry: T) -> Result<()> {
    if entries.len() >= MOST_ENTRIES {
        return Err(Unknown::TooLarge);
    }
    entries.push(entry);
    Ok(())
}
