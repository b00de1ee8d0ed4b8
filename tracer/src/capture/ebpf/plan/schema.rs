//! Reads the API types' field names, protobuf numbers and merge keys from their Go struct tags.

use std::collections::HashMap;

use crate::{
    diff::schema::{Field, ObjectType, Schema, Shape},
    gobin::{self, GoBinary, Kind, Type},
};

const META: &str = "k8s.io/apimachinery/pkg/apis/meta/v1";
const RUNTIME: &str = "k8s.io/apimachinery/pkg/runtime";
/// Far beyond what a real server has. They bound the work on a damaged executable.
const DEEPEST: usize = 64;
const MOST_STRUCTS: usize = 20_000;

struct Builder {
    schema: Schema,
    /// The key is a type's address.
    shapes: HashMap<u64, Shape>,
    /// The structs that are being read, outermost first.
    open: Vec<usize>,
}

/// The value under `key` in a struct tag.
fn tag<'t>(field: &gobin::Field<'t>, key: &str) -> Option<&'t str> {
    let mut pairs = str::from_utf8(field.tag).ok()?.split_ascii_whitespace();
    pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix(":\"")?.strip_suffix('"'))
}

pub fn read(binary: &GoBinary) -> gobin::Result<Schema> {
    let meta = Type::named(binary, META, "ObjectMeta")?;
    let mut builder = Builder { schema: Schema::default(), shapes: HashMap::new(), open: vec![] };
    // The objects' own types are known to be written by their tags. Their types for use inside the server have none.
    let has_tagged_meta =
        |ty: &Type| ty.fields().any(|field| field.ty.address == meta.address && !field.tag.is_empty());
    let objects = Type::named(binary, RUNTIME, "Object")?.implementations().filter_map(|(_, pointer)| pointer.target());
    for ty in objects.filter(has_tagged_meta) {
        let Some((package, kind)) = ty.package().zip(ty.name()) else { continue };
        let mut folders = package.rsplit('/').map(String::from);
        let (Some(version), Some(folder)) = (folders.next(), folders.next()) else { continue };
        let shape = builder.shape(ty, 0);
        builder.schema.objects.entry(kind.into()).or_default().push(ObjectType { folder, version, shape });
    }
    let metadata = Field { name: "metadata".into(), number: 1, shape: builder.shape(meta, 0), omits_zero: false };
    let mut schema = builder.schema;
    schema.any_object = Some(Shape::Struct(schema.structs.len()));
    schema.structs.push(vec![metadata]);
    match schema.objects.is_empty() {
        true => Err(gobin::Error::Missing("API types with struct tags".into())),
        false => Ok(schema),
    }
}

/// The structs that have a JSON form of their own.
fn special(ty: Type) -> Option<Shape> {
    let package = ty.package()?.rsplit("/vendor/").next()?;
    Some(match (package, ty.name()?) {
        (META, "Time") => Shape::Time,
        (META, "MicroTime") => Shape::MicroTime,
        (META, "Duration") => Shape::Duration,
        (RUNTIME, "RawExtension") => Shape::Embedded,
        ("k8s.io/apimachinery/pkg/api/resource", "Quantity") => Shape::Quantity,
        ("k8s.io/apimachinery/pkg/util/intstr", "IntOrString") => Shape::IntOrString,
        _ => return None,
    })
}

impl Builder {
    fn shape(&mut self, ty: Type, depth: usize) -> Shape {
        let mut inner = |inner: Option<Type>| inner.map_or(Shape::Unknown, |inner| self.shape(inner, depth + 1));
        match ty.kind() {
            _ if depth > DEEPEST => Shape::Unknown,
            Some(Kind::Bool) => Shape::Bool,
            Some(Kind::Int | Kind::Int32 | Kind::Int64 | Kind::Uint32) => Shape::Integer,
            Some(Kind::Float64) => Shape::Float,
            Some(Kind::String) => Shape::Text,
            Some(Kind::Pointer) => inner(ty.target()),
            Some(Kind::Slice) if ty.element().is_some_and(|item| item.is(Kind::Uint8)) => Shape::Bytes,
            Some(Kind::Slice) => Shape::List { item: inner(ty.element()).into(), merge_key: None },
            Some(Kind::Map) => Shape::Map(inner(ty.element()).into()),
            Some(Kind::Struct) => self.structure(ty, depth),
            _ => Shape::Unknown,
        }
    }

    fn structure(&mut self, ty: Type, depth: usize) -> Shape {
        if let Some(known) = self.shapes.get(&ty.address) {
            return known.clone();
        }
        let id = self.schema.structs.len();
        let shape = special(ty).unwrap_or(if id < MOST_STRUCTS { Shape::Struct(id) } else { Shape::Unknown });
        // A type may hold itself, so it is known before its fields are read.
        self.shapes.insert(ty.address, shape.clone());
        if shape == Shape::Struct(id) {
            self.schema.structs.push(vec![]);
            self.open.push(id);
            self.schema.structs[id] = ty.fields().filter_map(|field| self.field(&field, depth)).collect();
            self.open.pop();
        }
        shape
    }

    /// `None` for a field that JSON does not have under a name of its own or inline.
    fn field(&mut self, field: &gobin::Field, depth: usize) -> Option<Field> {
        let mut json = tag(field, "json")?.split(',');
        let name = json.next().filter(|name| *name != "-")?;
        let mut shape = self.shape(field.ty, depth + 1);
        // A struct that is inline within itself would have no end.
        if name.is_empty() && !matches!(shape, Shape::Struct(id) if !self.open.contains(&id)) {
            return None;
        }
        if let Shape::List { merge_key, .. } = &mut shape {
            *merge_key = tag(field, "patchMergeKey").map(Into::into);
        }
        let is_plain_value = !field.ty.is(Kind::Pointer)
            && matches!(shape, Shape::Bool | Shape::Integer | Shape::Float | Shape::Text | Shape::Bytes);
        Some(Field {
            name: name.into(),
            number: tag(field, "protobuf").and_then(|tag| tag.split(',').nth(1)?.parse().ok()).unwrap_or(0),
            shape,
            omits_zero: is_plain_value && json.any(|option| matches!(option, "omitempty" | "omitzero")),
        })
    }
}
