//! A mark's shape says what was done, and its colour who did it.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::{
    query::span::{Writer, WriterKind},
    record::Action,
};

/// The style sheet has this many bright colours, and this many quiet ones for Kubernetes' own parts.
const BRIGHT: usize = 9;
const QUIET: usize = 5;
/// The grey of all further writers.
pub const NO_COLOUR: &str = "other";

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, strum::VariantArray)]
pub enum Glyph {
    Created,
    Updated,
    Deleted,
    Refused,
    Connected,
    Other,
}

impl Glyph {
    pub fn of(action: Action) -> Self {
        match action {
            Action::Created => Self::Created,
            Action::Updated | Action::Scaled | Action::Written => Self::Updated,
            Action::Deleted | Action::DeletionAsked | Action::Evicted => Self::Deleted,
            Action::Refused => Self::Refused,
            Action::Connected => Self::Connected,
            Action::NoChange | Action::DryRun | Action::Unknown | Action::Read | Action::Used => Self::Other,
        }
    }

    /// An outline around the origin, to be filled by the even-odd rule.
    pub fn path(self) -> &'static str {
        match self {
            Self::Created => "M0-5.5 5.8 4.5H-5.8Z",
            Self::Updated => "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0Z",
            Self::Deleted => "M-5.4-3.4-3.4-5.4 0-2 3.4-5.4 5.4-3.4 2 0 5.4 3.4 3.4 5.4 0 2-3.4 5.4-5.4 3.4-2 0Z",
            Self::Refused => "M0-6 6 0 0 6-6 0ZM0-3.2 3.2 0 0 3.2-3.2 0Z",
            Self::Connected => "M-4-4H4V4H-4Z",
            Self::Other => {
                "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0ZM-2.7 0a2.7 2.7 0 1 0 5.4 0a2.7 2.7 0 1 0-5.4 0Z"
            }
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
            Self::Refused => "refused",
            Self::Connected => "connected",
            Self::Other => "other",
        }
    }

    /// The icon before a line of text, in the colour of its action.
    pub fn in_line(self) -> Markup {
        html! { span class={ "action " (self.meaning()) } { (self.icon()) } }
    }

    pub fn icon(self) -> Markup {
        html! { svg.glyph viewBox="-7 -7 14 14" aria-hidden="true" { path d=(self.path()) {} } }
    }
}

/// Writers as a legend lists them, each with the name of its colour. No two share one, except for [`NO_COLOUR`].
pub struct Palette(pub Vec<(Writer, String)>);

impl Palette {
    /// People come first, and then the busiest. The first colours are the easiest to tell apart.
    pub fn new(counts: BTreeMap<Writer, u64>) -> Self {
        let mut writers: Vec<_> = counts.into_iter().collect();
        writers.sort_by_key(|(writer, count)| (writer.kind(), std::cmp::Reverse(*count)));
        let mut taken = vec![];
        let coloured = writers.into_iter().map(|(writer, _)| {
            let (family, size) =
                if writer.kind() < WriterKind::Kubernetes { ("bright", BRIGHT) } else { ("quiet", QUIET) };
            let mut choices = (0..size).map(|number| format!("{family}-{number}"));
            let colour = choices.find(|colour| !taken.contains(colour));
            taken.extend(colour.clone());
            (writer, colour.unwrap_or(NO_COLOUR.into()))
        });
        Self(coloured.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_writers_share_a_colour_of_their_own() {
        let writer =
            |n: u64| Writer { user: format!("user-{n}"), person: format!("user-{n}"), impersonated: "".into() };
        let Palette(all) = Palette::new((0..30).map(|n| (writer(n), n)).collect());
        let own: BTreeSet<_> = all[..BRIGHT].iter().map(|(_, colour)| colour).collect();
        assert!(own.len() == BRIGHT && all[BRIGHT..].iter().all(|(_, colour)| colour == NO_COLOUR));
        assert_eq!(all[0].0, writer(29));
    }
}
