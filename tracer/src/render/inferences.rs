//! What the records suggest and do not prove, in sentences.

use std::time::Duration;

use super::{
    fields::short_field,
    words::{self, clock, person, span, user_name},
    zone,
};
use crate::query::{
    fight::{Fight, Over},
    history::{Inferences, Period, burst::Burst},
    minting::RelatedFight,
};

pub fn sentences(inferences: &Inferences) -> Vec<String> {
    let Inferences { period, fight: own_fight, burst: own_burst, related_fights } = inferences;
    let own = [
        own_fight.as_ref().map(|own| fight(own, None)),
        period.as_ref().filter(|_| own_fight.is_none()).map(schedule),
        own_burst.as_ref().map(burst),
    ];
    own.into_iter()
        .flatten()
        .map(|inference| format!("Inferred: {inference}"))
        .chain(related_fights.iter().map(related))
        .collect()
}

pub fn related(RelatedFight { object, fight: theirs }: &RelatedFight) -> String {
    format!("Inferred: {}", fight(theirs, Some(&format!("serviceaccount {}", words::name(object)))))
}

/// `other` names the object, if it is not the one asked about.
pub fn fight(fight: &Fight, other: Option<&str>) -> String {
    let [a, b] = fight.users.each_ref().map(|user| user_name(user));
    let parties = match (&fight.people, &fight.pods, &fight.managers) {
        (Some([one, two]), ..) => format!("{} and {}, both by way of {a},", user_name(one), user_name(two)),
        (_, Some([one, two]), _) => format!("the pods {one} and {two}, both as {a},"),
        (.., Some([one, two])) => format!("the field managers {one} and {two}, both as {a},"),
        _ => format!("{a} and {b}"),
    };
    let over = match (&fight.over, other) {
        (Over::Field(path), Some(other)) => format!("{} of {other}", short_field(path)),
        (Over::Field(path), None) => short_field(path),
        (_, other) => other.unwrap_or("it").into(),
    };
    let during = fight.to.since(fight.from);
    let rate = words::rate(fight.changes as f64 * 60.0 / during.as_secs_f64().max(1.0));
    let doubt =
        if fight.over == Over::Unknown { " The records do not say whether they change the same field." } else { "" };
    format!("{parties} are fighting over {over}, with {} changes in {} ({rate}).{doubt}", fight.changes, span(during))
}

pub fn burst(burst: &Burst) -> String {
    let spread = if burst.namespaces > 1 { format!(" in {} namespaces", burst.namespaces) } else { String::new() };
    // "Within" is an upper bound, so a part of a second counts as a whole one.
    let during = span(Duration::from_secs(burst.to.since(burst.from).as_secs() + 1));
    let who = match burst.is_last {
        true => "The same identity".into(),
        false => format!("At {}, {}", clock(burst.from), person(&burst.event.record)),
    };
    let verb = match burst.event.action {
        _ if burst.event.admitted().is_some() => words::asked(&burst.event).into(),
        action if action.is_deletion() || action == crate::record::Action::Created => {
            action.word().replace("deletion asked", "deleted")
        }
        _ => "changed".into(),
    };
    let here = match words::few(burst.fields.iter().map(|path| short_field(path))) {
        fields if fields.is_empty() => String::new(),
        fields => format!(" In {} it changed {fields}.", burst.event.object.name),
    };
    format!("a burst. {who} {verb} {} {}{spread} within {during}.{here}", burst.objects, burst.resource)
}

pub fn schedule(Period { of, count, seconds, last }: &Period) -> String {
    let which = if *count == 2 { "Both".into() } else { format!("The last {count}") };
    let is_daily = (seconds + 300) % 86_400 <= 600 && *seconds > 300;
    let at = if is_daily { format!(" at {},", zone::local(*last).strftime("%H:%M")) } else { String::new() };
    let step = Duration::from_secs(if *seconds > 600 { (seconds + 30) / 60 * 60 } else { *seconds });
    format!("a schedule. {which} {} came{at} {} apart.", <&str>::from(of), span(step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{query::history::Repeated, record::Time};

    #[test]
    fn a_daily_schedule_names_its_hour() {
        let last = Time::from("2026-04-05T04:18:35Z".parse::<jiff::Timestamp>().unwrap());
        let nightly = Period { of: Repeated::Creates, count: 2, seconds: 86_402, last };
        assert_eq!(schedule(&nightly), "a schedule. Both creates came at 04:18, 24h apart.");
        let steady = Period { of: Repeated::Updates, count: 4, seconds: 300, last };
        assert_eq!(schedule(&steady), "a schedule. The last 4 updates came 5m apart.");
    }
}
