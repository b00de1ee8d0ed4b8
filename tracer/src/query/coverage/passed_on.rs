//! The writes that a server passed on to an aggregated one. A question about what was stored cannot match them.

use anyhow::Result;

use super::Claim;
use crate::{
    archive::{Archives, Filter},
    k8s::resources,
    query::{log, relay},
    record::{Action, Record, Request, Verb},
};

/// How many of them `asked` might have selected, had their effects been known.
pub fn count(archives: &mut Archives, asked: &Filter, claim: Claim) -> Result<u64> {
    let asks_for = |action| asked.actions.contains(&action);
    let by_field = !asked.fields.is_empty();
    let by_action = !asks_for(Action::Written) && (asks_for(Action::Created) || asks_for(Action::Scaled));
    if !(by_field || by_action) || !relay::may_be_passed_on(asked) {
        return Ok(0);
    }
    let unproven = Filter { fields: vec![], actions: vec![Action::Written], ..asked.clone() };
    let mut writes = 0;
    let could_match = |request: &Request| {
        let object = request.object.as_ref();
        let is_extension = object.is_some_and(|object| resources::built_in(&object.group, &object.resource).is_none());
        // A create changes no field.
        let is_in_answer = !by_field && request.claimed_action().is_some_and(asks_for);
        is_extension && !is_in_answer && !(by_field && request.verb == Verb::Create)
    };
    let visit = |record: Record| {
        writes += u64::from(record.request().is_some_and(could_match));
        Ok(())
    };
    // Where the two servers' records are not joined, one has the caller and the other the deed.
    match matches!(claim, Claim::Requests | Claim::NoRequests) && asked.narrows_callers() {
        true => log::as_written(archives, &unproven, visit)?,
        false => log::stored(archives, &unproven, visit)?,
    }
    Ok(writes)
}
