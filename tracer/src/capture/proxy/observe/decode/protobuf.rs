//! Kubernetes' protobuf envelope. The field numbers are those of generated.proto in
//! k8s.io/apimachinery/pkg/runtime and pkg/apis/meta/v1.

use bytes::Bytes;
use prost::Message;
use serde::de::IgnoredAny;

use super::{Document, Meta, Parts, Shape};

macro_rules! messages {
    ($($name:ident { $($field:ident: $ty:ty = ($($spec:tt)+)),* $(,)? })*) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($spec)+)] $field: $ty),* }
    )*};
}

messages! {
    Envelope { type_meta: Option<TypeMeta> = (message, tag = "1"), raw: Bytes = (bytes = "bytes", tag = "2") }
    TypeMeta { kind: String = (string, tag = "2") }
    Status { message: String = (string, tag = "3"), reason: String = (string, tag = "4") }
    List { items: Vec<Object> = (message, repeated, tag = "2") }
    Object { metadata: Option<ObjectMeta> = (message, tag = "1") }
    Eviction { options: Option<DeleteOptions> = (message, tag = "2") }
    ObjectMeta {
        name: Option<String> = (string, optional, tag = "1"),
        generate_name: Option<String> = (string, optional, tag = "2"),
        namespace: Option<String> = (string, optional, tag = "3"),
        resource_version: Option<String> = (string, optional, tag = "6"),
        deletion_timestamp: Option<()> = (message, tag = "9"),
        deletion_grace_period_seconds: Option<i64> = (int64, optional, tag = "10"),
        finalizers: Vec<String> = (string, repeated, tag = "14"),
    }
    DeleteOptions {
        orphan_dependents: Option<bool> = (bool, optional, tag = "3"),
        propagation_policy: Option<String> = (string, optional, tag = "4"),
        dry_run: Vec<String> = (string, repeated, tag = "5"),
    }
}

pub fn decode(bytes: &[u8], shape: Shape) -> Option<Document> {
    let Envelope { type_meta, raw } = Envelope::decode(bytes.strip_prefix(b"k8s\0")?).ok()?;
    let objects = match shape {
        Shape::DeleteOptions => return DeleteOptions::decode(raw).ok().map(options),
        Shape::Eviction => return Some(options(Eviction::decode(raw).ok()?.options.unwrap_or_default())),
        _ if type_meta.is_some_and(|meta| meta.kind == "Status") => {
            let Status { message, reason } = Status::decode(raw).ok()?;
            return Some(Document { is_status: true, message, reason, ..Document::default() });
        }
        Shape::List => List::decode(raw).ok()?.items,
        Shape::Object => vec![Object::decode(raw).ok()?],
    };
    Some(Document {
        objects: objects.into_iter().map(|object| object.metadata.map(meta)).collect::<Option<_>>()?,
        ..Document::default()
    })
}

fn options(options: DeleteOptions) -> Document {
    let DeleteOptions { orphan_dependents, propagation_policy, dry_run } = options;
    Parts { orphan_dependents, propagation_policy, dry_run: Some(dry_run), ..Parts::default() }.into_options()
}

fn meta(meta: ObjectMeta) -> Meta {
    Meta {
        name: meta.name,
        generate_name: meta.generate_name,
        namespace: meta.namespace,
        resource_version: meta.resource_version,
        deletion_timestamp: meta.deletion_timestamp.map(|()| IgnoredAny),
        deletion_grace_period_seconds: meta.deletion_grace_period_seconds,
        finalizers: Some(vec![IgnoredAny; meta.finalizers.len()]),
        is_partial: false,
    }
}
