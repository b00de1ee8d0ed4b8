//! Moves `top`'s counts of created and deleted objects from the controllers that did it to whoever asked.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;

use super::{causes::Causes, event::Event, hints::Hint, log, twins, window::Window};
use crate::{
    archive::{Archives, By, Filter, GroupKey, Pattern, Row, Tally},
    k8s::actor::Actor,
    record::{Action, Outcome},
};

/// Following each object back takes lookups, so this is done only for so many objects and lookups.
const MOST_OBJECTS: u64 = 5000;
const MOST_FETCHES: usize = 1000;

/// The users who may have followed another, fewest objects first, as many as fit the limit. The rest are given too.
fn followers(rows: &[Row]) -> (Vec<String>, Vec<String>) {
    let mut objects = BTreeMap::<&str, u64>::new();
    for row in rows {
        *objects.entry(row.key.get(&By::User).map_or("", String::as_str)).or_default() += row.created + row.deleted;
    }
    let mut users: Vec<_> =
        objects.into_iter().filter(|(user, count)| *count > 0 && Actor::named(user) != Actor::Person).collect();
    users.sort_by_key(|(_, count)| *count);
    let mut total = 0;
    let fitting = users.iter().take_while(|(_, count)| {
        total += count;
        total <= MOST_OBJECTS
    });
    let count = fitting.count();
    let mut names: Vec<String> = users.into_iter().map(|(user, _)| user.into()).collect();
    let rest = names.split_off(count);
    (names, rest)
}

/// `rows` are grouped by `by`, and stay in their order. A caller who only asked gets a row at the end.
pub fn to_askers(archives: &mut Archives, filter: &Filter, by: &[By], rows: &mut Vec<Row>) -> Result<Option<Hint>> {
    // With a filter on callers, whoever asked might not be one of them.
    if !by.contains(&By::User) || filter.narrows_callers() {
        return Ok(None);
    }
    let (users, mut too_busy) = followers(rows);
    if archives.is_fleet() {
        return Ok((users.len() + too_busy.len() > 0).then_some(Hint::NotFollowedAcrossClusters));
    }
    too_busy.retain(|user| Actor::named(user).is_built_in());
    let mut window = Window::default();
    if !users.is_empty() {
        let mut theirs = Filter { users: users.iter().cloned().map(Pattern::Is).collect(), ..filter.clone() };
        // Their other records may be millions. But a log's record may get its action only from its twin.
        if theirs.actions.is_empty() && !twins::are_possible(archives) {
            theirs = theirs.doing(&[Action::Created, Action::Deleted, Action::DeletionAsked, Action::Evicted]);
        }
        log::as_written(archives, &theirs, |record| {
            let mut events = Event::all_in(&Arc::new(record), &theirs);
            let may_follow = |event: &Event| {
                event.actor().is_built_in() || event.effect().is_some_and(|effect| !effect.owners.is_empty())
            };
            events.retain(|event| {
                event.outcome == Outcome::Stored
                    && (event.action == Action::Created || event.chose_deletion())
                    && may_follow(event)
            });
            window.extend(events);
            Ok(())
        })?;
    }

    let mut places: BTreeMap<GroupKey, usize> =
        rows.iter().enumerate().map(|(index, row)| (row.key.clone(), index)).collect();
    let mut causes = Causes::new(archives, filter.until);
    for event in window.into_events() {
        if causes.fetches() > MOST_FETCHES {
            too_busy.extend(event.user().filter(|user| !too_busy.iter().any(|known| known == user)).map(String::from));
            continue;
        }
        let chain = causes.chain(&event)?;
        let key = |event_of: &Event| Tally::key(by, &event_of.record, Some(&event.object));
        let Some(&from) = places.get(&key(&event)).filter(|_| !chain.links.is_empty()) else { continue };
        let to = *places.entry(key(chain.first())).or_insert_with_key(|key| {
            rows.push(Row { key: key.clone(), ..Row::default() });
            rows.len() - 1
        });
        let count: fn(&mut Row) -> &mut u64 =
            if event.action == Action::Created { |row| &mut row.created } else { |row| &mut row.deleted };
        if let Some(left) = count(&mut rows[from]).checked_sub(1) {
            *count(&mut rows[from]) = left;
            *count(&mut rows[to]) += 1;
        }
    }
    Ok((!too_busy.is_empty()).then_some(Hint::NotFollowedBack(too_busy)))
}
