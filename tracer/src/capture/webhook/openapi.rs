//! Reads the merge keys of built-in types from the server's OpenAPI documents, so that paths are the agent's.

use std::collections::HashMap;

use serde::Deserialize;

use super::{
    api::{Api, Failure},
    discovery::group_versions,
};
use crate::{
    diff::schema::{Field, ObjectType, Schema, Shape},
    k8s::resources::BUILT_IN,
};

const OBJECT_META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta";

#[derive(Deserialize)]
struct Document {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    schemas: HashMap<String, Definition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Definition {
    #[serde(rename = "$ref")]
    reference: String,
    all_of: Vec<Definition>,
    properties: HashMap<String, Definition>,
    items: Option<Box<Definition>>,
    additional_properties: Option<Box<Definition>>,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    merge_key: Option<Box<str>>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    group: String,
    version: String,
    kind: String,
}

/// `structs` has the index of each definition that has fields.
fn shape(definition: &Definition, structs: &HashMap<&str, usize>) -> Shape {
    let name = definition.reference.rsplit('/').next().unwrap_or_default();
    match definition {
        _ if let Some(id) = structs.get(name) => Shape::Struct(*id),
        _ if name.ends_with(".RawExtension") => Shape::Unknown,
        Definition { all_of, .. } if let [only] = &all_of[..] => shape(only, structs),
        Definition { items: Some(item), merge_key, .. } => {
            Shape::List { item: shape(item, structs).into(), merge_key: merge_key.clone() }
        }
        Definition { additional_properties: Some(value), .. } => Shape::Map(shape(value, structs).into()),
        // JSON says for itself which kind of scalar it holds.
        _ => Shape::Text,
    }
}

fn build(definitions: &HashMap<String, Definition>) -> Schema {
    let with_fields: Vec<_> = definitions.iter().filter(|(_, one)| !one.properties.is_empty()).collect();
    let structs: HashMap<&str, usize> =
        with_fields.iter().enumerate().map(|(id, (name, _))| (name.as_str(), id)).collect();
    let field = |name: &str, shape| Field { name: name.into(), number: 0, shape, omits_zero: false };
    let mut schema = Schema::default();
    for (id, (_, definition)) in with_fields.iter().enumerate() {
        schema
            .structs
            .push(definition.properties.iter().map(|(name, one)| field(name, shape(one, &structs))).collect());
        for Kind { group, version, kind } in &definition.kinds {
            let folder = group.split('.').next().filter(|label| !label.is_empty()).unwrap_or("core");
            let ty = ObjectType { folder: folder.into(), version: version.clone(), shape: Shape::Struct(id) };
            schema.objects.entry(kind.clone()).or_default().push(ty);
        }
    }
    if let Some(id) = structs.get(OBJECT_META) {
        schema.any_object = Some(Shape::Struct(schema.structs.len()));
        schema.structs.push(vec![field("metadata", Shape::Struct(*id))]);
    }
    schema
}

pub async fn schema(api: &Api) -> Result<Schema, Failure> {
    let is_stored = |group: &str| BUILT_IN.iter().any(|ty| ty.group == group && !ty.plural.ends_with("reviews"));
    let mut definitions = HashMap::new();
    for (group, version) in group_versions(api).await?.iter().filter(|(group, _)| is_stored(group)) {
        let path = if group.is_empty() { format!("api/{version}") } else { format!("apis/{group}/{version}") };
        match api.get::<Document>(&format!("/openapi/v3/{path}")).await {
            Ok(document) => definitions.extend(document.components.schemas),
            // Not every group has a document, and most lists that have a key are in the core group's.
            Err(failure) if group.is_empty() || !failure.is(http::StatusCode::NOT_FOUND) => return Err(failure),
            Err(_) => {}
        }
    }
    Ok(build(&definitions))
}
