//! All of a view that needs no answer: its tabs and its filters. page.js fetches the answer into it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Address, Key, View, finish};

const TABS: [(View, &str); 3] =
    [(View::Overview, "Overview"), (View::Timeline, "Timeline"), (View::Requests, "Requests")];
const PERIODS: [(&str, &str); 5] = [("15m", "15 min"), ("1h", "1 h"), ("6h", "6 h"), ("24h", "24 h"), ("", "All")];
/// The filters that have a box, each with its label and an example.
const BOXES: [(Key, &str, &str); 7] = [
    (Key::Namespace, "Namespace", "all"),
    (Key::Resource, "Type", "all"),
    (Key::Name, "Name", "web-*"),
    (Key::User, "User", "anyone"),
    (Key::Field, "Field", "spec.replicas"),
    (Key::Since, "From", "10:00, 2h, today"),
    (Key::Until, "To", "now"),
];

/// A form's value must come back as it is. As character references, none of it is spelt out on the way.
fn verbatim(value: &str) -> Markup {
    let reference = |c: char| if c.is_ascii_alphanumeric() { c.into() } else { format!("&#{};", u32::from(c)) };
    PreEscaped(value.chars().map(reference).collect())
}

fn title(address: &Address) -> String {
    let value = |key| address.get(key).unwrap_or_default();
    match address.view {
        View::Object => format!("{}/{}", value(Key::Resource), value(Key::Name)),
        View::Caller => value(Key::User).into(),
        View::Release => format!("Helm release {}", value(Key::Name)),
        view => TABS.iter().filter(|(own, _)| *own == view).map(|(_, label)| *label).collect(),
    }
}

/// A tab leaves the object, the caller or the release behind, and keeps the other filters.
fn tab(address: &Address, view: View) -> Address {
    address.in_view(view).without(match address.view {
        View::Object | View::Release => &[Key::Resource, Key::Name],
        View::Caller => &[Key::User],
        _ => &[],
    })
}

fn bar(address: &Address, place: &str) -> Markup {
    let is_utc = address.get(Key::Tz).is_some_and(|zone| zone.eq_ignore_ascii_case("utc"));
    let live = match address.has(Key::Live) {
        true => address.clone().without(&[Key::Live]),
        false => address.in_view(address.view).without(&[Key::Until]).with(Key::Live, "1"),
    };
    html! {
        header.bar {
            a.brand href=(Address::new(View::Overview).with(Key::Tz, address.get(Key::Tz).unwrap_or_default()).href()) { "whodid" }
            span.place title=(place) { (place) }
            nav aria-label="Views" {
                @for (view, label) in TABS {
                    a href=(tab(address, view).href()) data-keeps="since until" aria-current=[(view == address.view).then_some("page")] { (label) }
                }
            }
            .settings {
                a.toggle #live href=(live.href()) data-keeps="since" aria-current=[address.has(Key::Live).then_some("true")]
                    title="Follow new requests as they come" { span.dot {} "Live" }
                .segments role="group" aria-label="Time zone" {
                    a #local href=(address.clone().without(&[Key::Tz]).href()) data-keeps="since until"
                        aria-current=[(!address.has(Key::Tz)).then_some("true")] { "Local" }
                    a #utc href=(address.clone().with(Key::Tz, "UTC").href()) data-keeps="since until" aria-current=[is_utc.then_some("true")] { "UTC" }
                }
                button #theme type="button" aria-label="Switch between light and dark" title="Light or dark" {
                    svg.glyph viewBox="-7 -7 14 14" aria-hidden="true" { path d="M0-6.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13ZM0-5a5 5 0 0 1 0 10Z" {} }
                }
            }
        }
    }
}

fn filters(address: &Address) -> Markup {
    let start = address.in_view(address.view);
    let has_box = |key: Key| match address.view {
        View::Release => !matches!(key, Key::Resource | Key::Field),
        _ => true,
    } && BOXES.iter().any(|(own, ..)| *own == key);
    let is_in_a_box = |key: Key, value: &str| has_box(key) && address.get(key) == Some(value);
    let others: Vec<_> = start
        .values()
        .filter(|(key, value)| !is_in_a_box(*key, value) && !matches!(key, Key::Humans | Key::All))
        .collect();
    let is_named = matches!(address.view, View::Object | View::Release);
    let is_list = TABS.iter().any(|(view, _)| *view == address.view);
    html! {
        form.filters #filters action=(<&str>::from(address.view)) role="search" {
            .boxes #boxes {
                @for (key, label, example) in BOXES.into_iter().filter(|(key, ..)| has_box(*key)) {
                    @let suggestions = (key < Key::Since).then(|| format!("{}-suggestions", key.name()));
                    @let example = if is_named && key == Key::Namespace { "the context's" } else { example };
                    label {
                        span { (label) }
                        input name=(key.name()) value=[address.get(key).map(verbatim)] placeholder=(example) list=[&suggestions]
                            autocomplete="off" autocapitalize="off" spellcheck="false";
                    }
                    @if let Some(id) = suggestions { datalist id=(id) {} }
                }
                button.primary type="submit" { "Apply" }
            }
            .choices {
                button #unfold type="button" aria-controls="boxes" aria-expanded="false" { "Filters" }
                .segments #periods role="group" aria-label="Period" {
                    @for (age, label) in PERIODS {
                        @let is_current = !address.has(Key::Until) && address.get(Key::Since).unwrap_or_default() == age;
                        a href=(start.clone().without(&[Key::Until]).with(Key::Since, age).href()) aria-current=[is_current.then_some("true")] { (label) }
                    }
                }
                label.switch title="Leave out service accounts, nodes and the control plane" {
                    input type="checkbox" role="switch" name="humans" value="1" checked[address.has(Key::Humans)]; "People only"
                }
                label.switch title="Show status writes, Events, Lease renewals and lost races too" {
                    input type="checkbox" role="switch" name="all" value="1" checked[address.has(Key::All)]; "Routine too"
                }
                @for (key, value) in start.values().filter(|(key, value)| is_list && *key < Key::Since && is_in_a_box(*key, value)) {
                    (chip(&start, key, value, true))
                }
                @for (key, value) in others {
                    input type="hidden" name=(key.name()) value=(verbatim(value));
                    @if key < Key::Tz || (key == Key::Tz && value != "UTC") { (chip(&start, key, value, false)) }
                }
            }
        }
    }
}

/// A filter that a click removes. One that has a box too is shown only while the boxes are folded away.
fn chip(address: &Address, key: Key, value: &str, has_box: bool) -> Markup {
    html! {
        a.chip.has-box[has_box] href=(address.clone().without_value(key, value).href()) data-keeps="since until" title="Remove this filter" {
            span { (key.name()) ": " (value) } " ×"
        }
    }
}

fn document(title: &str, body: &Markup) -> String {
    finish(&html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · whodid" }
                link rel="icon" href="assets/icon.svg";
                @for sheet in ["theme", "answers", "page", "pictures"] { link rel="stylesheet" href={ "assets/" (sheet) ".css" }; }
                script src="assets/theme.js" {}
            }
            body { (body) }
        }
    })
}

/// `place` names the cluster or the stores that are asked.
pub fn shell(address: &Address, place: &str) -> String {
    let body = html! {
        a.skip href="#answer" { "Skip to the answer" }
        (bar(address, place))
        (filters(address))
        aside.incomplete #lost role="alert" hidden {
            strong { "whodid has stopped answering, so this page is out of date." }
            p { "It keeps trying. If " code { "whodid ui" } " has ended, start it again and open the new address that it prints." }
        }
        main #answer tabindex="-1" aria-busy="true" {
            .loading role="status" {
                p { "Asking…" }
                p.muted { "A long period takes longer. A shorter one, or a namespace, is quicker." }
                noscript { "This page needs JavaScript. Without it, -o html on history and changes gives a report." }
            }
        }
        #tooltip role="tooltip" hidden {}
        script type="module" src="assets/page.js" {}
    };
    document(&title(address), &body)
}

/// A whole page, for an address that is no view's.
pub fn refusal(cause: &str) -> String {
    let body = html! {
        main { section.card.failure { h1 { "This address leads nowhere" } p { (cause) } p.ways { a.button href="overview" { "Go to the overview" } } } }
    };
    document("Not found", &body)
}

/// In place of an answer. The page asks again unless it is the question that must be mended.
pub fn failure(address: &Address, cause: &str, is_the_questions_fault: bool) -> String {
    let plain = Address::new(View::Overview)
        .with(Key::Tz, address.get(Key::Tz).filter(|zone| *zone == "UTC").unwrap_or_default());
    finish(&html! {
        .answer {
            section.card.failure role="alert" data-retry[!is_the_questions_fault] {
                h1 { @if is_the_questions_fault { "This question cannot be answered" } @else { "There is no answer yet" } }
                @for line in cause.lines() { p { (line) } }
                p.muted {
                    @if is_the_questions_fault { "Change the filters above. Type is --resource, From is --since, and To is --until." }
                    @else { "The page asks again every few seconds." }
                }
                @if is_the_questions_fault { p.ways { a.button href=(plain.href()) { "Start again" } } }
            }
        }
    })
}

/// The options of one filter's box.
pub fn suggestions(values: &[String]) -> String {
    finish(&html! { @for value in values { option value=(verbatim(value)) {} } })
}
