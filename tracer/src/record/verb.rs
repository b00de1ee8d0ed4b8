use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a request asks for, as the API server's authorizer names it.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub enum Verb {
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    Get,
    List,
    Watch,
    Proxy,
    /// The HTTP method in lower case, for a path that names no resource.
    Other(Box<str>),
    /// The server found no verb for the method, or the capture could not read it.
    #[default]
    Unknown,
}

impl Verb {
    pub const WRITES: [Self; 5] = [Self::Create, Self::Update, Self::Patch, Self::Delete, Self::DeleteCollection];
    pub const READS: [Self; 3] = [Self::Get, Self::List, Self::Watch];

    pub fn as_str(&self) -> &str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Proxy => "proxy",
            Self::Other(method) => method,
            Self::Unknown => "",
        }
    }

    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Patch) || self.is_delete()
    }

    pub fn is_delete(&self) -> bool {
        matches!(self, Self::Delete | Self::DeleteCollection)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }
}

impl From<&str> for Verb {
    fn from(text: &str) -> Self {
        match text {
            "create" => Self::Create,
            "update" => Self::Update,
            "patch" => Self::Patch,
            "delete" => Self::Delete,
            "deletecollection" => Self::DeleteCollection,
            "get" => Self::Get,
            "list" => Self::List,
            "watch" => Self::Watch,
            "proxy" => Self::Proxy,
            "" => Self::Unknown,
            method => Self::Other(method.into()),
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Verb {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Verb {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer)?.as_str().into())
    }
}
