//! Reads the metadata of a body, and nothing else of it.

use std::io::Read;

use flate2::read::GzDecoder;
use http::{HeaderMap, header};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// The most that a compressed body may grow to.
const MAX_INFLATED: u64 = 16 << 20;
/// YAML is slow to read, and the proxy's one thread reads it.
const MAX_YAML: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
enum Syntax {
    Json,
    Yaml,
    Protobuf,
}

#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    syntax: Option<Syntax>,
    gzip: bool,
}

/// What matters of an object, a list, a Table, a Status or DeleteOptions.
#[derive(Debug, Default, PartialEq)]
pub struct Document {
    pub is_status: bool,
    pub message: String,
    pub reason: String,
    /// An object gives one entry, and a list any number.
    pub objects: Vec<Meta>,
    /// This and `adds_finalizer` come from DeleteOptions, alone or in an Eviction.
    pub dry_run: Vec<String>,
    pub adds_finalizer: bool,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Option<String>,
    pub generate_name: Option<String>,
    pub namespace: Option<String>,
    pub resource_version: Option<String>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub finalizers: Option<Vec<IgnoredAny>>,
    /// Only the name is known.
    #[serde(skip)]
    pub is_partial: bool,
}

/// What a body is expected to be. An object may have fields of any name, so this cannot be guessed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Object,
    List,
    DeleteOptions,
    Eviction,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let text = |name| {
            headers
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase())
                .unwrap_or_default()
        };
        let syntax = match text(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim() {
            "application/json" | "" => Some(Syntax::Json),
            "application/yaml" => Some(Syntax::Yaml),
            "application/vnd.kubernetes.protobuf" => Some(Syntax::Protobuf),
            _ => None,
        };
        Self { syntax, gzip: text(header::CONTENT_ENCODING) == "gzip" }
    }

    /// The server does not inflate requests, whatever they claim.
    pub fn of_request(headers: &HeaderMap) -> Self {
        Self { gzip: false, ..Self::of(headers) }
    }

    pub fn decode(self, bytes: &[u8], shape: Shape) -> Option<Document> {
        if self.gzip {
            let mut inflated = vec![];
            let len = GzDecoder::new(bytes).take(MAX_INFLATED).read_to_end(&mut inflated).ok()?;
            return Self { gzip: false, ..self }.decode(&inflated, shape).filter(|_| (len as u64) < MAX_INFLATED);
        }
        match self.syntax? {
            Syntax::Protobuf => protobuf::decode(bytes, shape),
            text => decode_text(text, bytes, shape),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<Meta>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parts {
    message: Option<String>,
    reason: Option<String>,
    items: Option<Vec<Head>>,
    rows: Option<Vec<Row>>,
    column_definitions: Option<Vec<Column>>,
    dry_run: Option<Vec<String>>,
    orphan_dependents: Option<bool>,
    propagation_policy: Option<String>,
    delete_options: Option<Box<Parts>>,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    object: Option<Head>,
}

#[derive(Deserialize)]
struct Column {
    format: String,
}

fn decode_text(syntax: Syntax, bytes: &[u8], shape: Shape) -> Option<Document> {
    fn parse<T: serde::de::DeserializeOwned>(syntax: Syntax, bytes: &[u8]) -> Option<T> {
        match syntax {
            Syntax::Yaml => serde_saphyr::from_slice(Some(bytes).filter(|bytes| bytes.len() <= MAX_YAML)?).ok(),
            _ => serde_json::from_slice(bytes).ok(),
        }
    }
    let head: Head = parse(syntax, bytes)?;
    let parts = || parse::<Parts>(syntax, bytes);
    let objects = match (head.api_version.as_deref(), head.kind.as_deref(), shape) {
        (_, _, Shape::DeleteOptions) => return parts().map(Parts::into_options),
        (_, _, Shape::Eviction) => return Some(parts()?.delete_options.unwrap_or_default().into_options()),
        (Some("v1"), Some("Status"), _) => {
            let Parts { message, reason, .. } = parts()?;
            return Some(Document {
                is_status: true,
                message: message.unwrap_or_default(),
                reason: reason.unwrap_or_default(),
                ..Document::default()
            });
        }
        (Some("meta.k8s.io/v1" | "meta.k8s.io/v1beta1"), Some("Table"), _) => {
            let table = parts()?;
            let column = table.column_definitions.iter().flatten().position(|column| column.format == "name");
            let from_cell = |cells: &[Value]| {
                let resource_version = head
                    .metadata
                    .as_ref()
                    .and_then(|table| table.resource_version.clone())
                    .filter(|_| shape == Shape::Object);
                Some(Meta {
                    name: Some(cells.get(column?)?.as_str()?.into()),
                    resource_version,
                    is_partial: true,
                    ..Meta::default()
                })
            };
            table
                .rows
                .into_iter()
                .flatten()
                .map(|row| row.object.and_then(|object| object.metadata).or_else(|| from_cell(&row.cells)))
                .collect::<Option<_>>()?
        }
        (_, _, Shape::List) => parts()?.items.into_iter().flatten().map(|item| item.metadata).collect::<Option<_>>()?,
        (_, _, Shape::Object) => vec![head.metadata?],
    };
    Some(Document { objects, ..Document::default() })
}

impl Parts {
    fn into_options(self) -> Document {
        let adds_finalizer = self.orphan_dependents == Some(true)
            || self.propagation_policy.is_some_and(|policy| policy != "Background");
        Document { dry_run: self.dry_run.unwrap_or_default(), adds_finalizer, ..Document::default() }
    }
}

mod protobuf;

#[cfg(test)]
mod tests;
