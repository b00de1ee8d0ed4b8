//! What an object says of its own past.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Cluster;
use crate::record::{ObjectKey, Time};

/// The answer can do without it.
const PATIENCE: Duration = Duration::from_secs(3);
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// The part of an object's metadata that is read. Its annotations may hold secrets, and are not.
#[derive(Debug, Deserialize, Serialize)]
pub struct LiveMetadata {
    #[serde(alias = "creationTimestamp")]
    pub created: Time,
    #[serde(default, alias = "managedFields")]
    pub managers: Vec<Manager>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Manager {
    pub manager: String,
    pub operation: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

impl Cluster {
    fn json(&self, request: Request<Vec<u8>>) -> Result<Value> {
        self.call_within(PATIENCE, self.client.request(request))
    }

    /// A read that is refused would be recorded, and show in the object's history. This question is not.
    fn may_get(&self, key: &ObjectKey) -> Result<bool> {
        let attributes = json!({
            "verb": "get", "group": key.group, "resource": key.resource, "namespace": key.namespace, "name": key.name,
        });
        let review = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .header(header::CONTENT_TYPE, "application/json")
            .body(json!({"spec": {"resourceAttributes": attributes}}).to_string().into())?;
        Ok(self.json(review)?["status"]["allowed"] == true)
    }

    /// The paths of a group's versions, the preferred one first.
    fn roots(&self, group: &str) -> Result<Vec<String>> {
        if group.is_empty() {
            return Ok(vec!["/api/v1".into()]);
        }
        let found = self.json(Request::get(format!("/apis/{group}")).body(vec![])?)?;
        let versions = found["versions"].as_array().into_iter().flatten();
        Ok(versions.filter_map(|version| Some(format!("/apis/{}", version["groupVersion"].as_str()?))).collect())
    }

    pub fn metadata(&self, key: &ObjectKey) -> Result<LiveMetadata> {
        ensure!(self.may_get(key)?, "the object may not be read");
        let scope = if key.namespace.is_empty() { String::new() } else { format!("/namespaces/{}", key.namespace) };
        let name = utf8_percent_encode(&key.name, NON_ALPHANUMERIC);
        let get = |root: &String| {
            let request = Request::get(format!("{root}{scope}/{}/{name}", key.resource));
            self.json(request.header(header::ACCEPT, METADATA_ONLY).body(vec![]).ok()?).ok()
        };
        let object = self.roots(&key.group)?.iter().find_map(get).context("there is no such object")?;
        Ok(LiveMetadata::deserialize(&object["metadata"])?)
    }
}
