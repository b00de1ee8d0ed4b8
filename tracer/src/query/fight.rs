//! Two parties who keep undoing each other's change of one field.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::event::Event;
use crate::record::{Action, Change, ChangeOp, Time, field_path};

/// How often the field must change hands. At least half of those times it must go back to how it has been.
const TURNS: usize = 6;
/// People who take turns over weeks are not fighting.
const SLOWEST_TURN_SECONDS: u64 = 3600;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fight {
    /// They are the same if `people`, `pods` or `managers` tell the parties apart.
    pub users: [String; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub people: Option<[String; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<[String; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managers: Option<[String; 2]>,
    #[serde(flatten)]
    pub over: Over,
    pub changes: usize,
    pub from: Time,
    pub to: Time,
}

/// What a fight is over.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(tag = "over", content = "field", rename_all = "lowercase")]
pub enum Over {
    /// The records do not say which fields changed.
    Unknown,
    /// One deletes the object, and the other makes it again.
    Existence,
    Field(String),
}

/// What tells the parties apart.
#[derive(Clone, Copy, PartialEq)]
enum Apart {
    Users,
    /// Whom one user acted as, or who was behind its name.
    People,
    Pods,
    Managers,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Party<'e> {
    user: &'e str,
    /// The person, the pod or the field manager, if those tell the parties apart.
    detail: &'e str,
}

/// One write to what may be fought over.
struct Move<'e> {
    event: &'e Event,
    /// It put the field back to how it has been, or may have.
    goes_back: bool,
}

/// The items of one list that come and go are one field, since each new item may have a new key.
fn field_of(change: &Change) -> String {
    let steps = if change.op == ChangeOp::Changed { vec![] } else { change.steps() };
    let list = steps.iter().rposition(|step| step.key().is_none());
    list.map_or_else(|| change.path.clone(), |item| field_path::write(&steps[..item]))
}

fn moves(events: &[Event]) -> BTreeMap<Over, Vec<Move<'_>>> {
    let mut moves = BTreeMap::<Over, Vec<Move>>::new();
    let mut paths = HashSet::new();
    let mut values = HashSet::new();
    let mut before = None;
    for event in events.iter().filter(|event| event.action.is_change() && !event.follows_deletion()) {
        if event.is_echo(before) {
            continue;
        }
        before = Some(event).filter(|event| !event.is_status()).or(before);
        let mut add = |over: Over, goes_back: bool| {
            let own = moves.entry(over).or_default();
            match own.last_mut().filter(|last| last.event.is(event)) {
                Some(last) => last.goes_back |= goes_back,
                None => own.push(Move { event, goes_back }),
            }
        };
        if event.action == Action::Created || event.chose_deletion() {
            add(Over::Existence, true);
        }
        if event.uid().is_empty() && !event.is_status() && (!event.action.is_deletion() || event.chose_deletion()) {
            add(Over::Unknown, true);
        }
        for change in event.changes().iter().filter(|_| !event.action.is_deletion()) {
            let state =
                |value: &Option<serde_json::Value>| value.as_ref().map(|value| (&change.path, value.to_string()));
            let was_touched = !paths.insert(&change.path);
            add(Over::Field(field_of(change)), state(&change.to).map_or(was_touched, |state| values.contains(&state)));
            values.extend(state(&change.from).into_iter().chain(state(&change.to)));
        }
    }
    moves
}

fn party(event: &Event, apart: Apart) -> Option<Party<'_>> {
    let request = event.request()?;
    let user = request.user.as_ref()?;
    let detail = match apart {
        Apart::Users => "",
        Apart::People => event.behind_user().into_iter().flatten().last()?,
        Apart::Pods => user.pod()?,
        Apart::Managers => Some(request.client.field_manager.as_str()).filter(|name| !name.is_empty())?,
    };
    Some(Party { user: &user.name, detail })
}

/// The fight over one thing, with its number of turns.
fn fight_over(over: &Over, moves: &[Move], apart: Apart) -> Option<(usize, Fight)> {
    let mut turns = BTreeMap::<[Party; 2], Vec<usize>>::new();
    for (index, [earlier, later]) in moves.array_windows().enumerate() {
        // A kubelet and the node controller both report on a node that comes and goes, and that is their job.
        let is_routine = [earlier, later].iter().all(|one| one.event.is_status() && one.event.actor().is_built_in());
        if let Some((a, b)) = party(earlier.event, apart).zip(party(later.event, apart))
            && a != b
            && (apart == Apart::Users || a.user == b.user)
            && !is_routine
        {
            turns.entry([a.min(b), a.max(b)]).or_default().push(index + 1);
        }
    }
    let goes_back = |turns: &[usize]| {
        turns.iter().filter(|index| moves[**index].goes_back).count() * 2 >= turns.len().max(TURNS) - 1
    };
    let fights = turns.into_iter().filter(|(_, turns)| turns.len() >= TURNS && goes_back(turns));
    let (parties, turns) = fights.max_by_key(|(_, turns)| turns.len())?;
    let during = &moves[turns.first()? - 1..=*turns.last()?];
    let from = during.first()?.event.time;
    let to = during.last()?.event.time;
    let details = |wanted: Apart| (apart == wanted).then(|| parties.map(|party| party.detail.to_owned()));
    let fight = Fight {
        users: parties.map(|party| party.user.into()),
        people: details(Apart::People),
        pods: details(Apart::Pods),
        managers: details(Apart::Managers),
        over: over.clone(),
        changes: during.iter().filter(|one| party(one.event, apart).is_some_and(|own| parties.contains(&own))).count(),
        from,
        to,
    };
    (to.since(from).as_secs() / turns.len() as u64 <= SLOWEST_TURN_SECONDS).then_some((turns.len(), fight))
}

impl Over {
    /// One write may change several fields, and the one that matters most is named.
    fn rank(&self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::Field(path) if path.starts_with("metadata.annotations") || path.ends_with("Time") => 1,
            Self::Field(path) if path.starts_with("metadata") || path.starts_with("status") => 2,
            Self::Field(_) | Self::Existence => 3,
        }
    }
}

/// `events` are one object's, in order.
pub fn fight(events: &[Event]) -> Option<Fight> {
    let moves = moves(events);
    [Apart::Users, Apart::People, Apart::Pods, Apart::Managers].into_iter().find_map(|apart| {
        // With no fields to go by, one identity's writes are no evidence of two parties at odds.
        let known = moves.iter().filter(|(over, _)| apart == Apart::Users || **over != Over::Unknown);
        let fights = known.rev().filter_map(|(over, moves)| fight_over(over, moves, apart));
        fights.max_by_key(|(turns, fight)| (fight.over.rank(), *turns)).map(|(_, fight)| fight)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::sketch::events;

    fn found(script: &str, step_seconds: i64) -> Option<String> {
        let fight = fight(&events(script, step_seconds))?;
        Some(format!("{} {:?} {}", fight.users.join("+"), fight.over, fight.changes))
    }

    #[test]
    fn a_fight_is_quick_and_a_rota_is_not() {
        let turns = "a update x spec.replicas=1>2; b update x spec.replicas=2>1;".repeat(5);
        assert_eq!(found(&turns, 2).as_deref(), Some(r#"a+b Field("spec.replicas") 10"#));
        assert_eq!(found(&turns, 86_400), None);
    }

    #[test]
    fn a_fight_is_over_one_field_that_goes_back() {
        let apart = "a update x spec.replicas=1>2; b update x spec.paused=0>1;".repeat(5);
        let onwards: String =
            (0..10).map(|n| format!("{} update x spec.replicas={n}>{};", ["a", "b"][n % 2], n + 1)).collect();
        assert_eq!([found(&apart, 2), found(&onwards, 2)], [None, None]);
        let one_insists: String =
            (2..7).map(|n| format!("a update x spec.replicas=1>{n}; b update x spec.replicas={n}>1;")).collect();
        assert!(found(&one_insists, 2).is_some());
        assert_eq!(found(&"a delete x; b create x;".repeat(4), 2).as_deref(), Some("a+b Existence 8"));
    }
}
