//! What an import read, and what it did not use.

use std::collections::BTreeMap;

/// A skipped line is shown up to this many characters. A body comes later in an event than this.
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

pub fn beginning(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(4 * SHOWN + 4)]);
    let mut words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = words.char_indices().nth(SHOWN) {
        words.replace_range(end.., "…");
    }
    words
}

impl Report {
    /// How many entries were of use.
    pub fn found(&self) -> u64 {
        self.events + self.saved_records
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
