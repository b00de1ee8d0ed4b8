//! Turns records and answers into text, JSON and HTML. All of an answer's English is made here.

pub mod answers;
mod causes;
mod changes;
mod coverage;
mod earlier;
mod fields;
mod helm;
pub mod hints;
pub mod html;
mod inferences;
pub mod json;
pub mod line;
mod reviews;
mod summary;
mod table;
pub mod timeline;
mod top;
pub mod words;
pub mod zone;

use std::io::{self, Write};

use crate::{k8s::audit, record::Record};

/// How a stream of records is printed, one a line.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Text,
    Json,
    /// audit.k8s.io/v1 Events.
    Audit,
}

impl Format {
    pub fn write(self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        match self {
            Self::Text => out.write_all(words::escape(&line::line(record)).as_bytes())?,
            Self::Json => serde_json::to_writer(&mut *out, record)?,
            Self::Audit => match record {
                Record::Request(request) => serde_json::to_writer(&mut *out, &audit::event(request))?,
                // An audit log has no form for the other kinds.
                Record::Internal(_) => return Ok(()),
                Record::Gap(_) | Record::Coverage(_) => {
                    tracing::warn!("{}", words::escape(&line::line(record)));
                    return Ok(());
                }
            },
        }
        out.write_all(b"\n")
    }
}
