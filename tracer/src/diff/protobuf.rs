//! Protobuf, in which built-in types are stored, read so that it gives what the API's JSON would.
//!
//! The server's generated code writes a message's fields in order, packs no list, and writes every
//! field that is not a pointer even if it is zero.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::{
    node::{Content, Encoding, Entry, Node, Result, Scalar, Unknown, push},
    schema::{Schema, Shape},
};

const MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy)]
enum Payload<'a> {
    Varint(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

/// One field as it is on the wire.
struct WireField<'a> {
    number: u32,
    payload: Payload<'a>,
    /// The payload with its key.
    whole: &'a [u8],
}

/// A `runtime.Unknown`, which wraps every stored message.
pub struct Envelope<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    /// The bytes for the object's [`Node`].
    pub object: &'a [u8],
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Option<WireField<'a>> {
    let start = *rest;
    let (number, wire_type) = decode_key(rest).ok()?;
    let payload = match wire_type {
        WireType::Varint => Payload::Varint(decode_varint(rest).ok()?),
        WireType::SixtyFourBit => Payload::Fixed(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
        WireType::LengthDelimited => {
            let len = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Payload::Bytes(rest.split_off(..len)?)
        }
        _ => return None,
    };
    Some(WireField { number, payload, whole: &start[..start.len() - rest.len()] })
}

/// The fields of a message. After an error there are no more.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<WireField<'_>>> {
    std::iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| next_field(&mut message).ok_or(Unknown::Unreadable))?;
        if field.is_err() {
            message = &[];
        }
        Some(field)
    })
}

/// The fields with the numbers 1 to `N`, of a message that has no lists and no other fields that matter.
fn first_fields<const N: usize>(message: &[u8]) -> Result<[Option<WireField<'_>>; N]> {
    let mut found = [const { None }; N];
    for field in fields(message) {
        let field = field?;
        if let Some(place) = found.get_mut((field.number as usize).wrapping_sub(1)) {
            *place = Some(field);
        }
    }
    Ok(found)
}

impl<'a> Payload<'a> {
    fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Unknown::Unreadable) }
    }

    fn integer(self) -> Result<i64> {
        if let Self::Varint(number) = self { Ok(number.cast_signed()) } else { Err(Unknown::Unreadable) }
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Varint(0) | Self::Fixed(0) | Self::Bytes([]))
    }
}

fn bytes_of<'a>(field: Option<WireField<'a>>) -> Result<&'a [u8]> {
    field.map_or(Ok(&[]), |field| field.payload.bytes())
}

fn text_of<'a>(field: Option<WireField<'a>>) -> Result<&'a str> {
    str::from_utf8(bytes_of(field)?).map_err(|_| Unknown::Unreadable)
}

fn integer_of(field: Option<WireField>) -> Result<i64> {
    field.map_or(Ok(0), |field| field.payload.integer())
}

/// `None` if the bytes are not protobuf.
pub fn envelope(stored: &[u8]) -> Option<Result<Envelope<'_>>> {
    let read = |message| {
        let [type_meta, object] = first_fields(message)?;
        let [api_version, kind] = first_fields(bytes_of(type_meta)?)?;
        let object = object.ok_or(Unknown::Unreadable)?.whole;
        Ok(Envelope { api_version: text_of(api_version)?, kind: text_of(kind)?, object })
    };
    stored.strip_prefix(MAGIC).map(read)
}

/// Adds the entries of a struct.
fn add_struct<'a>(entries: &mut Vec<Entry<'a>>, message: &'a [u8], id: usize, schema: &'a Schema) -> Result<()> {
    let is_partial = schema.any_object == Some(Shape::Struct(id));
    let mut fields = fields(message).peekable();
    let mut rest = message;
    while let Some(first) = fields.next().transpose()? {
        let mut len = first.whole.len();
        while let Some(Ok(more)) = fields.next_if(|next| next.as_ref().is_ok_and(|next| next.number == first.number)) {
            len += more.whole.len();
        }
        let bytes = rest.split_off(..len).ok_or(Unknown::Unreadable)?;
        let is_zero = len == first.whole.len() && first.payload.is_zero();
        let Some(field) = schema.fields(id).iter().find(|field| field.number == first.number) else {
            // An older server wrote fields that have been dropped since, even if they were empty.
            if is_zero || is_partial {
                continue;
            }
            return Err(Unknown::UnknownType);
        };
        match field.shape {
            Shape::Struct(inner) if field.name.is_empty() => {
                add_struct(entries, first.payload.bytes()?, inner, schema)?
            }
            Shape::Time | Shape::MicroTime | Shape::Embedded if is_zero => {}
            _ if is_zero && field.omits_zero => {}
            _ => push(
                entries,
                ((*field.name).into(), Node { encoding: Encoding::Protobuf, bytes, shape: &field.shape }),
            )?,
        }
    }
    Ok(())
}

fn map_entry<'a>(entry: WireField<'a>, shape: &'a Shape) -> Result<Entry<'a>> {
    let [key, value] = first_fields(entry.payload.bytes()?)?;
    let bytes = match shape {
        // A map cannot hold a list, so a message does that for it.
        Shape::List { .. } => bytes_of(value)?,
        _ => value.map_or(&[][..], |value| value.whole),
    };
    Ok((text_of(key)?.into(), Node { encoding: Encoding::Protobuf, bytes, shape }))
}

fn time(message: &[u8], has_micros: bool) -> Result<Scalar<'static>> {
    let [seconds, nanos] = first_fields(message)?;
    let nanos = if has_micros { i32::try_from(integer_of(nanos)?).ok() } else { Some(0) };
    let time = jiff::Timestamp::new(integer_of(seconds)?, nanos.ok_or(Unknown::Unreadable)?);
    let digits = if has_micros { 6 } else { 0 };
    Ok(Scalar::Text(format!("{:.digits$}", time.map_err(|_| Unknown::Unreadable)?).into()))
}

/// The payload of a node that is no list or map. A map's value may be left out, and is then empty.
fn only_payload(bytes: &[u8]) -> Result<Payload<'_>> {
    let mut fields = fields(bytes);
    match (fields.next().transpose()?, fields.next()) {
        (field, None) => Ok(field.map_or(Payload::Bytes(&[]), |field| field.payload)),
        _ => Err(Unknown::Unreadable),
    }
}

pub fn open<'a>(node: Node<'a>, schema: &'a Schema) -> Result<Content<'a>> {
    let payload = || only_payload(node.bytes);
    let message = || payload()?.bytes();
    let scalar = match node.shape {
        Shape::Struct(id) => {
            let mut entries = Vec::with_capacity(16);
            add_struct(&mut entries, message()?, *id, schema)?;
            return Ok(Content::Map(entries));
        }
        Shape::Map(value) => {
            let mut entries = vec![];
            fields(node.bytes).try_for_each(|entry| push(&mut entries, map_entry(entry?, value)?))?;
            return Ok(Content::Map(entries));
        }
        Shape::List { item, .. } => {
            let mut items = vec![];
            fields(node.bytes)
                .try_for_each(|field| push(&mut items, Node { bytes: field?.whole, shape: item, ..node }))?;
            return Ok(Content::List(items));
        }
        Shape::Embedded => {
            let [raw] = first_fields(message()?)?;
            let json = Node { encoding: Encoding::Json, bytes: bytes_of(raw)?, shape: &Shape::Unknown };
            return super::json::open(json, schema).or(Ok(Content::Scalar(Scalar::Opaque(json.bytes))));
        }
        Shape::Unknown => return Err(Unknown::UnknownType),
        Shape::Bool => Scalar::Bool(payload()?.integer()? != 0),
        Shape::Integer => Scalar::Number(payload()?.integer()?.into()),
        Shape::Float => match payload()? {
            Payload::Fixed(bits) => Scalar::float(f64::from_bits(bits))?,
            _ => return Err(Unknown::Unreadable),
        },
        Shape::Text => Scalar::string(message()?),
        Shape::Bytes | Shape::Duration => Scalar::Opaque(message()?),
        Shape::Time => time(message()?, false)?,
        Shape::MicroTime => time(message()?, true)?,
        Shape::Quantity => first_fields(message()?).and_then(|[text]| bytes_of(text)).map(Scalar::string)?,
        Shape::IntOrString => {
            let [is_string, integer, text] = first_fields(message()?)?;
            match integer_of(is_string)? {
                0 => Scalar::Number(integer_of(integer)?.into()),
                _ => Scalar::string(bytes_of(text)?),
            }
        }
    };
    Ok(Content::Scalar(scalar))
}
