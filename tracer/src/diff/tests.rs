//! Properties of the comparison, in each encoding. The end-to-end tests compare it with real servers.

use proptest::prelude::*;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Value, json};

use super::{
    schema::{Field, ObjectType, Shape},
    *,
};
use crate::record::{
    ChangeOp, ObjectKey,
    field_path::{self, Step},
};

const SECRET: &str = "hunter2";

fn json_bytes(spec: &Value) -> Vec<u8> {
    json!({"apiVersion": "example.com/v1", "metadata": {"name": "it", "uid": "u"}, "spec": spec}).to_string().into()
}

/// As the server writes it, with byte strings for text.
fn cbor_bytes(spec: &Value) -> Vec<u8> {
    fn write(out: &mut minicbor::Encoder<Vec<u8>>, value: &Value) {
        _ = match value {
            Value::Null => out.null(),
            Value::Bool(flag) => out.bool(*flag),
            Value::Number(number) if let Some(integer) = number.as_i64() => out.i64(integer),
            Value::Number(number) => out.f64(number.as_f64().unwrap()),
            Value::String(text) => out.bytes(text.as_bytes()),
            Value::Array(items) => {
                out.array(items.len() as u64).unwrap();
                return items.iter().for_each(|item| write(out, item));
            }
            Value::Object(fields) => {
                out.map(fields.len() as u64).unwrap();
                return fields.iter().rev().for_each(|(key, value)| write(out.bytes(key.as_bytes()).unwrap(), value));
            }
        };
    }
    let mut out = minicbor::Encoder::new(cbor::MAGIC.to_vec());
    write(&mut out, &serde_json::from_slice(&json_bytes(spec)).unwrap());
    out.into_writer()
}

fn field(number: u32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = vec![];
    encode_key(number, WireType::LengthDelimited, &mut out);
    encode_varint(bytes.as_ref().len() as u64, &mut out);
    [&out, bytes.as_ref()].concat()
}

fn protobuf_bytes(kind: &str, spec: &[u8]) -> Vec<u8> {
    let object = [field(1, [field(1, "it"), field(5, "u")].concat()), field(2, spec)].concat();
    [b"k8s\0".to_vec(), field(1, [field(1, "v1"), field(2, kind)].concat()), field(2, object)].concat()
}

/// The kind `Pod`, whose spec has a number, a map and a list of more specs.
fn differ() -> Differ {
    let field = |name: &str, number, shape, omits_zero| Field { name: name.into(), number, shape, omits_zero };
    let metadata = || field("metadata", 1, Shape::Struct(0), false);
    let spec = vec![
        field("name", 1, Shape::Text, true),
        field("replicas", 2, Shape::Integer, true),
        field("nodeSelector", 3, Shape::Map(Shape::Text.into()), false),
        field("containers", 4, Shape::List { item: Shape::Struct(1).into(), merge_key: Some("name".into()) }, false),
    ];
    let structs = vec![
        vec![field("name", 1, Shape::Text, true), field("uid", 5, Shape::Text, true)],
        spec,
        vec![metadata(), field("spec", 2, Shape::Struct(1), false)],
        vec![metadata()],
    ];
    let pod = ObjectType { folder: "core".into(), version: "v1".into(), shape: Shape::Struct(2) };
    let schema = Schema { structs, objects: [("Pod".into(), vec![pod])].into(), any_object: Some(Shape::Struct(3)) };
    Differ { schema, values: Values::Safe }
}

fn changes(resource: &str, old: &[u8], new: &[u8]) -> Result<Vec<Change>> {
    let mut effect =
        Effect::new(Op::Updated, ObjectKey { resource: resource.into(), name: "it".into(), ..ObjectKey::default() });
    differ().describe(&mut effect, Versions { old: Some(old), new: Some(new) })?;
    Ok(effect.changes.unwrap())
}

fn value() -> impl Strategy<Value = Value> {
    let leaves = [json!(null), json!(true), json!(0), json!(-7), json!(0.5), json!(""), json!(SECRET), json!("é\"")];
    let keys = prop::sample::select(vec!["a", "b.c", "image", "labels", "env", "selector"]);
    prop::sample::select(leaves.to_vec()).prop_recursive(4, 24, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((keys.clone(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// The value at a path below `spec`.
fn at<'v>(spec: &'v Value, path: &str) -> Option<&'v Value> {
    field_path::parse(path).unwrap()[1..].iter().try_fold(spec, |value, step| match step {
        Step::Key(key) => value.as_object()?.get(&**key),
        Step::Index(index) => value.as_array()?.get(*index),
        Step::Item { .. } => None,
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_change_is_true_and_hides_custom_strings(old in value(), new in value()) {
        let found = changes("widgets", &json_bytes(&old), &json_bytes(&new)).unwrap();
        prop_assert_eq!(found.is_empty(), old == new);
        for change in &found {
            let (from, to) = (at(&old, &change.path), at(&new, &change.path));
            prop_assert_ne!(from, to);
            prop_assert_eq!((from.is_none(), to.is_none()), (change.op == ChangeOp::Added, change.op == ChangeOp::Removed));
            prop_assert!(change.from.as_ref().is_none_or(|shown| Some(shown) == from));
            prop_assert!(change.to.as_ref().is_none_or(|shown| Some(shown) == to));
        }
        prop_assert!(!json!(found).to_string().contains(SECRET));
    }

    #[test]
    fn cbor_gives_what_json_does(old in value(), new in value()) {
        let expected = changes("widgets", &json_bytes(&old), &json_bytes(&new));
        prop_assert_eq!(&changes("widgets", &cbor_bytes(&old), &cbor_bytes(&new)), &expected);
        prop_assert_eq!(&changes("widgets", &json_bytes(&old), &cbor_bytes(&new)), &expected);
    }

    #[test]
    fn protobuf_gives_what_json_does(specs in prop::array::uniform2(prop::collection::vec(("[ab]?", 0..3u8, "[xy]?"), 0..3))) {
        let as_protobuf = specs.each_ref().map(|items| {
            let item = |(name, replicas, disk): &(String, u8, String)| {
                field(4, [field(1, name), vec![2 << 3, *replicas], field(3, [field(1, "disk"), field(2, disk)].concat())].concat())
            };
            protobuf_bytes("Pod", &items.iter().flat_map(item).collect::<Vec<_>>())
        });
        let as_json = specs.each_ref().map(|items| {
            let item = |(name, replicas, disk): &(String, u8, String)| {
                json!({"name": (!name.is_empty()).then_some(name), "replicas": (*replicas > 0).then_some(replicas), "nodeSelector": {"disk": disk}})
            };
            let containers = Some(items.iter().map(item).collect::<Vec<_>>()).filter(|items| !items.is_empty());
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it", "uid": "u"}, "spec": {"containers": containers}}).to_string()
        });
        let found = changes("pods", &as_protobuf[0], &as_protobuf[1]).unwrap();
        prop_assert_eq!(found.is_empty(), specs[0] == specs[1]);
        prop_assert_eq!(found, changes("pods", as_json[0].as_bytes(), as_json[1].as_bytes()).unwrap());
    }

    #[test]
    fn a_version_that_is_cut_short_gives_no_list(spec in value(), missing in 1..30usize) {
        for whole in [json_bytes(&spec), cbor_bytes(&spec), protobuf_bytes("Pod", &field(1, spec.to_string()))] {
            prop_assert!(changes("pods", &whole, &whole[..whole.len().saturating_sub(missing)]).is_err());
        }
    }
}

#[test]
fn what_cannot_be_named_gives_no_list() {
    let pod = |spec: &[u8]| protobuf_bytes("Pod", spec);
    let other =
        |key: &str, value: &str| String::from_utf8(json_bytes(&json!(1))).unwrap().replace(key, value).into_bytes();
    for (old, new, expected) in [
        (protobuf_bytes("Novelty", b""), protobuf_bytes("Novelty", &field(1, "a")), Err(Unknown::UnknownType)),
        (pod(&field(99, "from a newer server")), pod(b""), Err(Unknown::UnknownType)),
        (pod(&field(99, "")), pod(b""), Ok(vec![])),
        (json_bytes(&json!(1)), pod(b""), Err(Unknown::Incomparable)),
        (json_bytes(&json!(2)), other("\"u\"", "\"another\""), Err(Unknown::Incomparable)),
        (json_bytes(&json!(2)), other("\"it\"", "\"another\""), Err(Unknown::Incomparable)),
        (b"k8s:enc:aescbc:v1:key".to_vec(), pod(b""), Err(Unknown::Unreadable)),
    ] {
        assert_eq!(changes("pods", &old, &new), expected);
    }
}
