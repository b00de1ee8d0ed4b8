//! What an import read, and what it did not use.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

/// A skipped line is shown up to this many characters.
const SHOWN: usize = 80;

/// Why a line or an entry gave no record.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Skip {
    /// It is no audit event.
    Other,
    NoUser,
    NoTime,
    /// It is one of whodid's own records, and cannot be read.
    BadRecord,
}

pub struct Skipped {
    pub count: u64,
    /// The file and the line of the first.
    pub place: String,
    pub beginning: String,
}

#[derive(Default)]
pub struct Report {
    pub files: u64,
    /// Audit events, also those that were left out.
    pub events: u64,
    /// whodid's own records.
    pub saved_records: u64,
    pub coverage_records: u64,
    /// A saved history that has fewer records than it was saved with.
    pub first_partial_save: Option<String>,
    /// The whole events that were kept with no exact time.
    pub rough: u64,
    /// The events that the recording policy did not want.
    pub left_out: u64,
    /// The events that were kept although they break off.
    pub cut: u64,
    pub skipped: BTreeMap<Skip, Skipped>,
    /// How many files in folders had no event, and the first of them.
    pub idle_files: u64,
    pub first_idle_file: Option<String>,
    /// Each says what could not be read.
    pub failures: Vec<String>,
}

/// The start of a line, for a message. It may be a piece of a body or a command, so no value in JSON or after `=` is shown.
pub fn beginning(line: &str) -> String {
    let text = &line[..line.floor_char_boundary(64 << 10)];
    let mut words = match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text) {
        Ok(object) => format!("JSON with the keys {}", object.into_keys().collect::<Vec<_>>().join(", ")),
        Err(_) if text.contains('\0') => "binary data, or UTF-16 with no byte-order mark before it".into(),
        Err(_) if text.contains("\":") || text.contains("\"}") => {
            let is_led_by_words = |lead: &&str| lead.ends_with(' ') && !lead.contains(['"', '=']);
            format!(
                "{}(a piece of JSON)",
                text.split_once('{').map(|(lead, _)| lead).filter(is_led_by_words).unwrap_or_default()
            )
        }
        Err(_) => text.split_once('=').map_or(text.to_string(), |(lead, _)| format!("{lead}=…")),
    };
    words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = words.char_indices().nth(SHOWN) {
        words.replace_range(end.., "…");
    }
    words
}

impl Report {
    /// How many entries were of use.
    pub fn found(&self) -> u64 {
        self.events + self.saved_records + self.coverage_records
    }

    pub fn skipped_count(&self) -> u64 {
        self.skipped.values().map(|skipped| skipped.count).sum()
    }

    pub fn fail(&mut self, failure: String) {
        const MOST_SHOWN: usize = 20;
        match self.failures.len() {
            ..MOST_SHOWN => self.failures.push(failure),
            MOST_SHOWN => self.failures.push("more could not be read".into()),
            _ => {}
        }
    }
}
