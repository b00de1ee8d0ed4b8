//! One JSON object of a log: an event, or any provider's envelope. Its values are read only when asked for.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use strum::EnumCount;

/// What a key stands for, in whichever shape it is.
#[derive(Clone, Copy, Debug, EnumCount, PartialEq)]
pub enum Field {
    AuditId,
    Stage,
    Uri,
    Verb,
    User,
    Impersonated,
    SourceIps,
    UserAgent,
    Object,
    Status,
    RequestBody,
    ResponseBody,
    Received,
    StageTime,
    Annotations,
    /// An envelope's time, or an old event's.
    Time,
    /// A wrapped entry, as text or as an object.
    Message,
    List,
    Category,
    Stream,
    Node,
    LogGroup,
    Account,
    AzureResource,
    GkePayload,
    GkeResource,
    GkeOperation,
    GkeLabels,
    /// These two mark whodid's own records.
    Kind,
    Schema,
}

impl Field {
    /// A key or a column's heading, in any letter case.
    pub fn of(key: &str) -> Option<Self> {
        // Nearly every key is one of an Event's, as the server spells it.
        Some(match key {
            "apiVersion" | "level" => return None,
            "kind" => Self::Kind,
            "auditID" => Self::AuditId,
            "stage" => Self::Stage,
            "requestURI" => Self::Uri,
            "verb" => Self::Verb,
            "user" => Self::User,
            "sourceIPs" => Self::SourceIps,
            "userAgent" => Self::UserAgent,
            "objectRef" => Self::Object,
            "responseStatus" => Self::Status,
            "requestReceivedTimestamp" => Self::Received,
            "stageTimestamp" => Self::StageTime,
            "annotations" => Self::Annotations,
            _ => return Self::of_any_spelling(key),
        })
    }

    fn of_any_spelling(key: &str) -> Option<Self> {
        let mut buffer = [0; 24];
        let lower = buffer.get_mut(..key.len())?;
        lower.copy_from_slice(key.as_bytes());
        lower.make_ascii_lowercase();
        Some(match &*lower {
            b"auditid" | b"insertid" => Self::AuditId,
            b"stage" => Self::Stage,
            b"requesturi" => Self::Uri,
            b"verb" => Self::Verb,
            b"user" => Self::User,
            b"impersonateduser" => Self::Impersonated,
            b"sourceips" => Self::SourceIps,
            b"useragent" => Self::UserAgent,
            b"objectref" => Self::Object,
            b"responsestatus" => Self::Status,
            b"requestobject" => Self::RequestBody,
            b"responseobject" => Self::ResponseBody,
            b"requestreceivedtimestamp" | b"requestreceivedtime" => Self::Received,
            b"stagetimestamp" | b"stagereceivedtime" => Self::StageTime,
            b"annotations" => Self::Annotations,
            b"timestamp" | b"@timestamp" | b"time" | b"timegenerated" => Self::Time,
            b"message" | b"@message" | b"short_message" | b"properties" | b"log" | b"log_s" | b"_source" => {
                Self::Message
            }
            b"items" | b"events" | b"logevents" | b"records" | b"results" | b"entries" | b"hits" => Self::List,
            b"category" => Self::Category,
            b"logstream" | b"logstreamname" | b"@logstream" => Self::Stream,
            b"pod" | b"pod_s" | b"podname" => Self::Node,
            b"loggroup" | b"loggroupname" | b"@log" => Self::LogGroup,
            b"owner" => Self::Account,
            b"resourceid" | b"_resourceid" => Self::AzureResource,
            b"protopayload" => Self::GkePayload,
            b"resource" => Self::GkeResource,
            b"operation" => Self::GkeOperation,
            b"labels" => Self::GkeLabels,
            b"kind" => Self::Kind,
            b"schema" => Self::Schema,
            _ => return None,
        })
    }
}

/// serde borrows a `Cow` only where it is a field.
#[derive(Default, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The text of a JSON string.
pub fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    let inner = value.get().strip_prefix('"')?.strip_suffix('"')?;
    match memchr::memchr(b'\\', inner.as_bytes()) {
        None => Some(inner.into()),
        Some(_) => serde_json::from_str(value.get()).ok().map(|Text(text)| text),
    }
}

/// A status or a gRPC code, which a shipper may have written as text or with a decimal point.
pub fn code(value: &RawValue) -> Option<u16> {
    value.get().trim_matches('"').trim_end_matches(".0").parse().ok()
}

#[derive(Default)]
pub struct Entry<'a> {
    values: [Option<&'a RawValue>; Field::COUNT],
    /// Its JSON breaks off, and it has only the members before that.
    pub is_cut: bool,
}

impl<'a> Entry<'a> {
    /// The object that `json` begins with, and its length.
    pub fn first_in(json: &'a str) -> serde_json::Result<(Self, usize)> {
        let mut values = serde_json::Deserializer::from_str(json).into_iter();
        let entry = values.next().transpose()?.unwrap_or_default();
        Ok((entry, values.byte_offset()))
    }

    /// As much of the object that `json` begins with as is there.
    pub fn salvage(json: &'a str) -> Self {
        let mut entry = Self::default();
        entry.is_cut = serde_json::Deserializer::from_str(json).deserialize_map(&mut entry).is_err();
        entry
    }

    pub fn has(&self, field: Field) -> bool {
        self.raw(field).is_some()
    }

    pub fn raw(&self, field: Field) -> Option<&'a RawValue> {
        self.values[field as usize]
    }

    /// `None` unless it is a string with something in it.
    pub fn text(&self, field: Field) -> Option<Cow<'a, str>> {
        text(self.raw(field)?).filter(|text| !text.is_empty())
    }

    /// The JSON of a value, which tables give as text. `None` for an empty cell.
    pub fn json(&self, field: Field) -> Option<Cow<'a, str>> {
        let raw = self.raw(field)?;
        let json = if raw.get().starts_with('"') { text(raw)? } else { raw.get().into() };
        // Azure's command line prints an empty cell as Python does.
        (!matches!(json.trim_ascii(), "" | "null" | "None")).then_some(json)
    }

    /// `None` also if it is not a `T`.
    pub fn parse<T: DeserializeOwned>(&self, field: Field) -> Option<T> {
        serde_json::from_str(&self.json(field)?).ok()
    }
}

impl<'a> Visitor<'a> for &mut Entry<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Text(key)) = map.next_key()? {
            match Field::of(&key) {
                Some(field) => {
                    let value: &RawValue = map.next_value()?;
                    // A table may have two columns for one field, of which one is empty.
                    if !self.has(field) || !matches!(value.get(), "\"\"" | "null" | "\"None\"") {
                        self.values[field as usize] = Some(value);
                    }
                }
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

impl<'a> Deserialize<'a> for Entry<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entry = Self::default();
        deserializer.deserialize_map(&mut entry)?;
        Ok(entry)
    }
}
