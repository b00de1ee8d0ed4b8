//! The values of a query. Text goes beside the SQL as a parameter, and never into it.

use std::fmt::Write;

use uuid::Uuid;

use crate::record::Time;

/// The times that a `Date` holds, which the order of the records goes by.
const TIMES: (i64, i64) = (0, 65_535 * 86_400_000_000);

/// Each name with its value, in ClickHouse's escaped form.
#[derive(Clone, Default)]
pub struct Parameters(pub(super) Vec<(String, String)>);

/// `\xHH` means the same in a parameter that is one text, and between the quotes of one in a list.
fn escape(text: &str, out: &mut String) {
    for byte in text.bytes() {
        match byte {
            b' '..=b'~' if !b"\\'\"".contains(&byte) => out.push(byte.into()),
            _ => _ = write!(out, "\\x{byte:02X}"),
        }
    }
}

/// A time as SQL.
pub fn time_literal(time: Time) -> String {
    format!("fromUnixTimestamp64Micro(toInt64({}), 'UTC')", time.0.clamp(TIMES.0, TIMES.1))
}

impl Parameters {
    fn add(&mut self, ty: &str, value: String) -> String {
        let name = format!("p{}", self.0.len());
        let placeholder = format!("{{{name}:{ty}}}");
        self.0.push((format!("param_{name}"), value));
        placeholder
    }

    /// Gives the SQL that stands for `text`.
    pub fn text(&mut self, text: &str) -> String {
        let mut value = String::new();
        escape(text, &mut value);
        self.add("String", value)
    }

    /// Gives the SQL that stands for an array of `texts`.
    pub fn texts(&mut self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let quoted = |text: &str| {
            let mut value = String::from("'");
            escape(text, &mut value);
            value + "'"
        };
        let items: Vec<_> = texts.into_iter().map(|text| quoted(text.as_ref())).collect();
        self.add("Array(String)", format!("[{}]", items.join(",")))
    }

    /// Gives the SQL that stands for an array of `ids`.
    pub fn uuids(&mut self, ids: &[Uuid]) -> String {
        let items: Vec<_> = ids.iter().map(|id| format!("'{id}'")).collect();
        self.add("Array(UUID)", format!("[{}]", items.join(",")))
    }

    /// Gives the SQL that stands for an array of `numbers`.
    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = i64>) -> String {
        let items: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
        self.add("Array(Int64)", format!("[{}]", items.join(",")))
    }
}
