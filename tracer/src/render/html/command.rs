//! The command that gives the same answer as a part of a view.

use maud::{Markup, html};

use super::{Address, Key, Page};
use crate::{archive::By, query::span, render::zone};

/// `--action` reads these as all of [`span::DEEDS`].
const DEEDS: &str = "created,updated,deleted,refused,unknown,connected";

/// One word as a POSIX shell reads it. A word with a NUL cannot be given to any program.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=+.,:/@".contains(c);
    match word.chars().all(is_plain) {
        true => word.into(),
        false => shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into(),
    }
}

/// `--flag=value` as people type it: in two words, unless the value would then be taken for a flag.
fn typed(flag: &str) -> String {
    match flag.split_once('=') {
        Some((name, value)) if value.starts_with('-') => format!("{name}={}", quoted(value)),
        Some(("--namespace", value)) => format!("-n {}", quoted(value)),
        Some((name, value)) => format!("{name} {}", quoted(value)),
        None => flag.into(),
    }
}

impl Page<'_> {
    /// This view's address, with the actions that pictures show.
    pub(super) fn about_deeds(&self) -> Address {
        let is_narrowed = span::about_deeds(self.filter) != *self.filter;
        self.address.clone().and(Key::Action, if is_narrowed { DEEDS } else { "" })
    }

    /// `words` are the command and its own arguments, and `address` has its filters.
    pub(super) fn command(&self, words: &[&str], address: &Address) -> Markup {
        let zone = Some(zone::name()).filter(|name| name != "UTC").unwrap_or_default();
        let mut flags = address.clone().with(Key::Tz, &zone).flags();
        flags.extend(self.filter.without_routine.then(|| "--no-routine".into()));
        let flags = flags.iter().chain(&self.invocation.flags).map(|flag| typed(flag));
        let words = words.iter().filter(|word| !word.is_empty()).map(|word| quoted(word));
        let line =
            [self.invocation.program.clone()].into_iter().chain(words).chain(flags).collect::<Vec<_>>().join(" ");
        html! {
            .command {
                code aria-label="The command that gives this answer" { (line) }
                @if !self.is_report { button.copy type="button" { "Copy" } }
            }
        }
    }

    pub(super) fn top_command(&self, by: &[By], address: &Address) -> Markup {
        self.command(&["top", "--by", &by.iter().map(<&str>::from).collect::<Vec<_>>().join(",")], address)
    }

    /// `--all`, if routine is shown.
    pub(super) fn all_flag(&self) -> &'static str {
        if self.address.has(Key::All) { "--all" } else { "" }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_shell_reads_any_value_as_that_value(value in "[ -~é]{1,20}") {
            let words = shlex::split(&super::typed(&format!("--user={value}"))).unwrap();
            prop_assert_eq!(words.join("="), format!("--user={value}"));
            prop_assert_eq!(words.len(), if value.starts_with('-') { 1 } else { 2 });
        }
    }
}
