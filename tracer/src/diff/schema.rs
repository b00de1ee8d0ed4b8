//! What the encodings do not say about built-in types: protobuf's field names, and lists' merge keys.

use std::collections::HashMap;

/// How a value is laid out.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// Nothing is known, as of a custom resource's fields. Only JSON and CBOR can be read so.
    Unknown,
    Bool,
    Integer,
    Float,
    Text,
    Bytes,
    /// These five are messages in protobuf, and a string or a number in JSON.
    Time,
    MicroTime,
    Duration,
    Quantity,
    IntOrString,
    /// A message that holds JSON.
    Embedded,
    List {
        item: Box<Shape>,
        merge_key: Option<Box<str>>,
    },
    Map(Box<Shape>),
    /// An index into [`Schema::structs`].
    Struct(usize),
}

#[derive(Clone, Debug)]
pub struct Field {
    /// Its name in JSON. It is empty for a struct whose fields stand in its place there.
    pub name: Box<str>,
    /// Its number in protobuf, or zero.
    pub number: u32,
    pub shape: Shape,
    /// Protobuf has it always, and JSON only if it is not zero or empty.
    pub omits_zero: bool,
}

/// A Go type that is an API object.
#[derive(Clone, Debug)]
pub struct ObjectType {
    /// The folder above its version's, such as `apps` in k8s.io/api/apps/v1.
    pub folder: String,
    pub version: String,
    pub shape: Shape,
}

/// The default knows no type, and still serves for JSON and CBOR, whose lists then go by position.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    pub structs: Vec<Vec<Field>>,
    /// The key is the kind.
    pub objects: HashMap<String, Vec<ObjectType>>,
    /// A struct with only `metadata`, which is the same in every type.
    pub any_object: Option<Shape>,
}

impl Schema {
    /// The shape of a built-in type. An executable does not say which group a Go type is in, so where
    /// several have the kind and the version, the group's first label must be the type's folder.
    pub fn object(&self, group: &str, version: &str, kind: &str) -> Option<&Shape> {
        let label = group.split('.').next().filter(|label| !label.is_empty()).unwrap_or("core");
        let mut candidates: Vec<_> = self.objects.get(kind)?.iter().filter(|ty| ty.version == version).collect();
        if candidates.len() > 1 {
            candidates.retain(|ty| ty.folder == label);
        }
        if let [only] = candidates[..] { Some(&only.shape) } else { None }
    }

    pub(super) fn fields(&self, id: usize) -> &[Field] {
        self.structs.get(id).map_or(&[], Vec::as_slice)
    }

    /// The shape of what JSON has under `name` in a value of `shape`.
    pub(super) fn below<'s>(&'s self, shape: &'s Shape, name: &str) -> &'s Shape {
        let in_field = |field: &'s Field| match &*field.name {
            "" => Some(self.below(&field.shape, name)).filter(|shape| **shape != Shape::Unknown),
            own => (own == name).then_some(&field.shape),
        };
        match shape {
            Shape::Map(value) => value,
            Shape::Struct(id) => self.fields(*id).iter().find_map(in_field).unwrap_or(&Shape::Unknown),
            _ => &Shape::Unknown,
        }
    }
}
