//! Answers as HTML, for the page and for reports. The templates escape all text, and [`finish`] spells out what
//! would hide or reorder it. The page's scripts only draw the pictures.

mod address;
mod caller;
mod changes;
mod command;
mod coverage;
mod history;
mod links;
mod marks;
mod overview;
mod records;
mod release;
pub mod report;
mod shell;
mod strip;
mod timeline;

use maud::{Markup, html};

pub use self::{
    address::{Address, Key, View},
    shell::{failure, refusal, shell, suggestions},
};
use super::{hints, words, zone};
use crate::{archive::Filter, query::hints::Hint, record::Time};

/// What an answer is drawn for.
pub struct Page<'a> {
    pub address: &'a Address,
    /// The question, as it was read.
    pub filter: &'a Filter,
    pub invocation: &'a Invocation,
    /// A report stands alone, so it has no links and no buttons.
    pub is_report: bool,
    /// How the question was read, where that is not obvious.
    pub hints: &'a [Hint],
}

/// How the user would ask the same archives on the command line.
#[derive(Default)]
pub struct Invocation {
    /// `whodid` or `kubectl whodid`.
    pub program: String,
    /// The flags that choose the cluster or the stores, each with its value. None is a credential.
    pub flags: Vec<String>,
}

/// No template has a control character of its own, so any that is left came from a caller.
fn finish(markup: &Markup) -> String {
    words::escape(&markup.0).into_owned()
}

/// A number with its thousands apart.
fn number(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Such as `1 object` or `2,000 objects`.
fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// As scripts count time.
fn millis(time: Time) -> f64 {
    time.0 as f64 / 1000.0
}

fn time(time: Time) -> Markup {
    html! { time datetime=(time) title=(zone::stamp(time, 3)) { (words::clock(time)) } }
}

fn hint_list(all: &[Hint]) -> Markup {
    html! { @for hint in all { p.hint { (hints::hint(hint)) } } }
}

/// The first is the answer, and stands out.
fn sentences(all: &[String]) -> Markup {
    html! {
        @for (index, sentence) in all.iter().enumerate() {
            @match sentence.strip_prefix("Inferred: ") {
                Some(rest) => p.sentence { span.badge { "Inferred:" } " " (rest) },
                None => p.sentence.headline[index == 0] { (sentence) },
            }
        }
    }
}

impl Page<'_> {
    /// Wraps what the page puts below its filters. It says how the period and the zone were read.
    fn answer(&self, content: Markup) -> String {
        let Filter { since, until, .. } = self.filter;
        finish(&html! {
            .answer data-zone=(zone::name()) data-since=[since.map(Time::timestamp)] data-until=[until.map(Time::timestamp)] {
                @for hint in self.hints.iter().filter(|hint| **hint != Hint::UntilIsInTheFuture) { p.hint { (hints::hint(hint)) } }
                (content)
            }
        })
    }

    /// The hints of an object or a release, with links to its namesakes.
    fn hints_of_name(&self, all: &[Hint]) -> Markup {
        let there = |namespace: &str| self.address.in_view(self.address.view).with(Key::Namespace, namespace);
        html! {
            @for hint in all {
                @match hint {
                    Hint::Elsewhere(namespaces) if !self.is_report => p.hint {
                        "This name has a history in "
                        @for (index, namespace) in namespaces.iter().enumerate() { @if index > 0 { ", " } (self.link(&there(namespace), namespace)) }
                        "."
                    },
                    _ => p.hint { (hints::hint(hint)) },
                }
            }
        }
    }

    /// Says what is folded, and how to see it.
    fn folded(&self, kinds: &[(u64, &str)]) -> Markup {
        let Some((statement, pronoun)) = words::folded(kinds, counted) else { return html! {} };
        html! {
            p.note {
                (statement)
                @if self.is_report {
                    "; --all shows " (pronoun) "."
                } @else {
                    ". " a href=(self.address.clone().with(Key::All, "1").href()) { "Show " (pronoun) }
                }
            }
        }
    }

    /// Says that nothing matches, and what to try.
    fn nothing(&self, statement: &str) -> Markup {
        let wider = self.address.in_view(self.address.view).without(&[Key::Since, Key::Until]);
        let unfiltered = self.address.anew(self.address.view);
        let is_list = matches!(self.address.view, View::Overview | View::Timeline | View::Requests);
        let ways = [
            (self.address.has(Key::Since) || self.address.has(Key::Until)).then_some((wider, "Look at all time")),
            (is_list && unfiltered != self.address.in_view(self.address.view))
                .then_some((unfiltered, "Clear the filters")),
            self.filter.without_routine.then(|| (self.address.clone().with(Key::All, "1"), "Show routine too")),
        ];
        html! {
            .empty {
                p { (statement) }
                @if !self.is_report {
                    p.ways { @for (address, text) in ways.iter().flatten() { a.button href=(address.href()) { (text) } } }
                }
            }
        }
    }

    /// Links to the pages of a list that goes back in time. This page begins at `since`, after `earlier` others.
    fn pager(&self, since: Option<Time>, earlier: &str) -> Markup {
        let before = since.map(|since| self.address.clone().with_time(Key::Before, Some(since.plus_micros(-1))));
        html! {
            @if before.is_some() || self.address.has(Key::Before) {
                nav.pager aria-label="Pages" {
                    @if self.address.has(Key::Before) {
                        a.button href=(self.address.in_view(self.address.view).href()) { "Latest" }
                    }
                    @if let Some((address, since)) = before.zip(since) {
                        span { "This page begins at " (time(since)) ", after " (earlier) "." }
                        a.button href=(address.href()) rel="next" { "Earlier" }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_have_their_thousands_apart() {
        assert_eq!([0, 999, 1000, 1_234_567].map(super::number), ["0", "999", "1,000", "1,234,567"]);
    }
}
