//! An answer as one file that needs nothing else: no script, and nothing from the network.

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ring::digest::{SHA256, digest};

use super::{Page, counted, coverage, finish, hint_list, time};
use crate::{
    query::{changes::Changes, history::History},
    record::Time,
    render::{changes::telling_writes, words, zone},
};

/// The page has these sheets too.
const STYLE: &str = concat!(include_str!("../../../web/theme.css"), include_str!("../../../web/answers.css"));

fn document(title: &str, body: &Markup) -> String {
    // A browser reads CRLF as LF, and hashes what it has read.
    let style = STYLE.replace("\r\n", "\n");
    let hash = BASE64_STANDARD.encode(digest(&SHA256, style.as_bytes()));
    let policy =
        format!("default-src 'none'; style-src 'sha256-{hash}'; img-src data:; base-uri 'none'; form-action 'none'");
    let body = html! {
        header.colophon {
            strong { "whodid " (env!("CARGO_PKG_VERSION")) }
            " made this report at " (zone::stamp(Time::now(), 0)) ". Times are in " (zone::name()) "."
        }
        main { (body) }
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (words::escape(title)) " · whodid" }
                link rel="icon" href="data:,";
                style { (PreEscaped(style)) }
            }
            body.report { (PreEscaped(finish(&body))) }
        }
    };
    page.0 + "\n"
}

/// Each history comes with the page of its own question.
pub fn histories(all: &[(Page, History)], tail: Option<usize>) -> String {
    let title = words::few(all.iter().map(|(_, history)| words::object(&history.object)));
    document(&title, &html! { @for (page, history) in all { article.answer { (page.history(history, tail)) } } })
}

/// `objects` are those that the question named, as they were typed.
pub fn changes(page: &Page, answer: &Changes, objects: &[String], tail: Option<usize>) -> String {
    let hidden = answer.entries.len().saturating_sub(tail.unwrap_or(usize::MAX));
    let entries = &answer.entries[hidden..];
    // Helm's own Secret is new at each operation, and would draw an upgrade as a creation.
    let shown = entries
        .iter()
        .map(|entry| Some(telling_writes(entry)).filter(|writes| !writes.is_empty()).unwrap_or(vec![entry.lead()]));
    let writes: Vec<_> = shown.flatten().collect();
    let title = match &page.filter.namespaces[..] {
        [] => "What changed".into(),
        namespaces => format!("What changed in {}", words::few(namespaces.iter().map(ToString::to_string))),
    };
    let command: Vec<_> =
        ["changes"].into_iter().chain(objects.iter().map(String::as_str)).chain([page.all_flag()]).collect();
    let body = html! {
        article.answer {
            header.title { div { p.kind { (time(answer.coverage.from)) " to " (time(answer.coverage.to)) } h1 { (title) } } }
            (coverage::warning(&[&answer.coverage]))
            section.card {
                header { h2 { (counted(entries.len() as u64, "change")) } span.muted { "One for each command or request, oldest first" } }
                @if answer.earlier_writes > 0 {
                    p.hint { (counted(answer.earlier_writes, "earlier write")) " were not looked at; give --until, -n or a shorter period." }
                }
                @if hidden > 0 { p.hint { "--tail leaves out " (counted(hidden as u64, "earlier change")) "." } }
                @if answer.entries.is_empty() { (page.nothing("No recorded change matches.")) }
                (hint_list(&answer.hints))
                (page.strip(&writes, &answer.coverage))
                (page.entries(entries.iter()))
                (page.folded(&[(answer.folded.routine, "routine write"), (answer.folded.unexplained, "other control-plane write")]))
                (page.command(&command, page.address))
            }
            (coverage::footer(&[&answer.coverage]))
        }
    };
    document(&title, &body)
}
