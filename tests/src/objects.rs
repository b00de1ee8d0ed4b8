//! API objects and paths that many tests need.

use serde_json::{Value, json};

pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The content of every [`secret`], which must appear in no output.
pub const SECRET_VALUE: &str = "hunter2-b6c41e";

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn generated(prefix: &str) -> Value {
    json!({"metadata": {"generateName": prefix}})
}

pub fn secret(name: &str) -> Value {
    json!({"metadata": {"name": name}, "stringData": {"password": SECRET_VALUE}})
}

pub fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "none"}]}})
}

pub fn deployment(name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod(name)["spec"]});
    json!({"metadata": {"name": name}, "spec": {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template}})
}

pub fn widget(metadata: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"name": SECRET_VALUE}})
}

pub fn widget_definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"metadata": {"name": "widgets.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced",
        "names": {"plural": "widgets", "singular": "widget", "kind": "Widget", "shortNames": ["wd"]},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }})
}

/// One length-delimited protobuf field of under 128 bytes.
pub fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    assert!(bytes.len() < 128);
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

/// A core object in Kubernetes' protobuf envelope.
pub fn protobuf(kind: &str, message: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, [field(1, "v1"), field(2, kind)].concat()), field(2, message)].concat()
}
