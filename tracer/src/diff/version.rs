//! One stored version of an object: its type, and what of its metadata a record keeps.

use super::{
    cbor,
    node::{Encoding, Entry, Node, Result, Scalar, Unknown},
    protobuf,
    reader::{Reader, get},
    safe::Class,
    schema::{Schema, Shape},
};
use crate::record::{ObjectKey, Owner, is_same_text};

pub struct Version<'a> {
    pub api_version: String,
    /// `None` for protobuf of a type that the schema lacks.
    pub root: Option<Node<'a>>,
    pub uid: String,
    pub generation: Option<i64>,
    pub is_terminating: bool,
    metadata: Vec<Entry<'a>>,
}

impl<'a> Version<'a> {
    /// Fails unless `stored` is the object that `key` names.
    pub fn read(reader: &mut Reader<'a>, schema: &'a Schema, key: &ObjectKey, stored: &'a [u8]) -> Result<Self> {
        let any_object = schema.any_object.as_ref().unwrap_or(&Shape::Unknown);
        let envelope = protobuf::envelope(stored).transpose()?;
        let (encoding, bytes) = match (&envelope, stored.strip_prefix(cbor::MAGIC)) {
            (Some(envelope), _) => (Encoding::Protobuf, envelope.object),
            (None, Some(item)) => (Encoding::Cbor, item),
            (None, None) => (Encoding::Json, stored),
        };
        let untyped = Node { encoding, bytes, shape: any_object };
        let top = reader.entries(Some(untyped))?;
        let (api_version, kind) = match envelope {
            Some(envelope) => (envelope.api_version.into(), envelope.kind.into()),
            None => (reader.text(&top, "apiVersion")?, reader.text(&top, "kind")?),
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        // A custom resource may have any built-in type's kind.
        let may_be_built_in = encoding == Encoding::Protobuf || Class::of(key) != Class::Custom;
        let typed =
            schema.object(group, version, &kind).filter(|_| may_be_built_in).map(|shape| Node { shape, ..untyped });

        let metadata = reader.entries(get(&top, "metadata"))?;
        if !is_same_text(&reader.text(&metadata, "name")?, &key.name) {
            return Err(Unknown::Incomparable);
        }
        Ok(Self {
            api_version,
            root: typed.or((encoding != Encoding::Protobuf).then_some(untyped)),
            uid: reader.text(&metadata, "uid")?,
            generation: match reader.scalar(&metadata, "generation")? {
                Scalar::Number(number) => number.as_i64(),
                _ => None,
            },
            is_terminating: reader.scalar(&metadata, "deletionTimestamp")? != Scalar::Null,
            metadata,
        })
    }

    pub fn owners(&self, reader: &mut Reader<'a>) -> Result<Vec<Owner>> {
        let mut owners = vec![];
        for reference in reader.items(get(&self.metadata, "ownerReferences"))? {
            let fields = reader.entries(Some(reference))?;
            owners.push(Owner {
                api_version: reader.text(&fields, "apiVersion")?,
                kind: reader.text(&fields, "kind")?,
                name: reader.text(&fields, "name")?,
                uid: reader.text(&fields, "uid")?,
                controller: reader.scalar(&fields, "controller")? == Scalar::Bool(true),
            });
        }
        Ok(owners)
    }

    /// The status in the labels of an object that holds a Helm revision. Helm 2 wrote them in capitals.
    pub fn release_status(&self, reader: &mut Reader<'a>) -> Result<String> {
        let labels = reader.entries(get(&self.metadata, "labels"))?;
        for (owner_label, owner, status_label) in [("owner", "helm", "status"), ("OWNER", "TILLER", "STATUS")] {
            if reader.text(&labels, owner_label)? == owner {
                return Ok(reader.text(&labels, status_label)?.to_lowercase().replace('_', "-"));
            }
        }
        Ok(String::new())
    }
}
