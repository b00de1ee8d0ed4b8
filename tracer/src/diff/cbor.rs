//! CBOR, in which a server with `CBORServingAndStorage` stores custom resources. It writes every
//! string as a byte string, and no item of indefinite length.

use minicbor::{Decoder, data::Type};

use super::{
    node::{Content, Node, Result, Scalar, Unknown, push},
    schema::{Schema, Shape},
};

/// The tag "self-described CBOR", which every stored object starts with.
pub const MAGIC: &[u8] = b"\xd9\xd9\xf7";

impl From<minicbor::decode::Error> for Unknown {
    fn from(_: minicbor::decode::Error) -> Self {
        Self::Unreadable
    }
}

fn string<'a>(decoder: &mut Decoder<'a>) -> Result<&'a [u8]> {
    Ok(if decoder.datatype()? == Type::String { decoder.str()?.as_bytes() } else { decoder.bytes()? })
}

fn next_node<'a>(decoder: &mut Decoder<'a>, parent: Node<'a>, shape: &'a Shape) -> Result<Node<'a>> {
    let start = decoder.position();
    decoder.skip()?;
    Ok(Node { bytes: parent.bytes.get(start..decoder.position()).ok_or(Unknown::Unreadable)?, shape, ..parent })
}

pub fn open<'a>(node: Node<'a>, schema: &'a Schema) -> Result<Content<'a>> {
    let mut decoder = Decoder::new(node.bytes);
    let content = match decoder.datatype()? {
        Type::Map => {
            let mut entries = vec![];
            for _ in 0..decoder.map()?.ok_or(Unknown::Unreadable)? {
                let key = str::from_utf8(string(&mut decoder)?).map_err(|_| Unknown::Unreadable)?;
                let shape = schema.below(node.shape, key);
                let is_unset = decoder.datatype()? == Type::Null && *shape != Shape::Unknown;
                let child = next_node(&mut decoder, node, shape)?;
                if !is_unset {
                    push(&mut entries, (key.into(), child))?;
                }
            }
            Content::Map(entries)
        }
        Type::Array => {
            let mut items = vec![];
            for _ in 0..decoder.array()?.ok_or(Unknown::Unreadable)? {
                push(&mut items, next_node(&mut decoder, node, node.item_shape())?)?;
            }
            Content::List(items)
        }
        Type::Null => Content::Scalar(decoder.null().map(|()| Scalar::Null)?),
        Type::Bool => Content::Scalar(Scalar::Bool(decoder.bool()?)),
        Type::Bytes | Type::String => Content::Scalar(Scalar::string(string(&mut decoder)?)),
        Type::F16 | Type::F32 | Type::F64 => Content::Scalar(Scalar::float(decoder.f64()?)?),
        _ => Content::Scalar(Scalar::Number(decoder.i64()?.into())),
    };
    if decoder.position() == node.bytes.len() { Ok(content) } else { Err(Unknown::Unreadable) }
}
