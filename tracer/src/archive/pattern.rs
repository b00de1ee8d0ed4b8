//! A name as a question gives it: whole, or with `*` for any run of characters.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use crate::record::is_same_text;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Pattern {
    Is(String),
    Wild { matches: Wildcard },
}

/// Only `*` is special. The crate's second wildcard is set to a character that no command line can hold.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "String", into = "String")]
pub struct Wildcard(WildMatchPattern<'*', '\0'>);

impl From<String> for Wildcard {
    fn from(text: String) -> Self {
        Self(WildMatchPattern::new(&text))
    }
}

impl From<Wildcard> for String {
    fn from(wildcard: Wildcard) -> Self {
        wildcard.0.to_string()
    }
}

impl Wildcard {
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }
}

impl Pattern {
    /// Reads what a user typed.
    pub fn parse(text: &str) -> Self {
        if text.contains('*') { Self::Wild { matches: text.to_owned().into() } } else { Self::Is(text.into()) }
    }

    /// `recorded` may have been cut at the limit of a record's texts.
    pub fn matches(&self, recorded: &str) -> bool {
        match self {
            Self::Is(text) => is_same_text(text, recorded),
            Self::Wild { matches } => matches.matches(recorded),
        }
    }

    /// `None` if it has a wildcard.
    pub fn exact(&self) -> Option<&str> {
        if let Self::Is(text) = self { Some(text) } else { None }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Is(text) => f.write_str(text),
            Self::Wild { matches } => matches.0.fmt(f),
        }
    }
}
