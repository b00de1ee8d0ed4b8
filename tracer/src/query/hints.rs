//! What the asker may have meant, and how a question was read where that is not obvious.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{
    archive::{Archives, By, Filter, Grouping, Name, Pattern},
    k8s,
    record::{Action, Effect, Verb},
};

const MOST_NAMES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub enum Hint {
    /// Other namespaces have an object or a release of this name.
    Elsewhere(Vec<String>),
    /// All namespaces were asked for, and none has an object of this name.
    Nowhere,
    NearNames(Vec<String>),
    NearUsers(Vec<String>),
    NearFields(Vec<String>),
    /// These controllers created or deleted too many objects for each to be credited to whoever asked.
    NotFollowedBack(Vec<String>),
    /// The answer is about several clusters, and causes are followed only within one.
    NotFollowedAcrossClusters,
    /// An aggregated server was recorded too, so its requests count once for each server.
    CountedByEachServer,
    /// A time of day alone is still to come today.
    ReadAsYesterday,
    /// Other verbs can have the result that this one's name suggests.
    NearVerbs(Verb),
    /// What followed the `/` in a type is not a subresource that a CRD can have.
    TakenForSubresource(String),
    /// A time had no zone, and the asker's own zone is this other one.
    ReadAsUtc {
        local_zone: String,
    },
    UntilIsInTheFuture,
    /// `--until` was a date with no time of day.
    UntilIsStartOfDay,
    /// An age ended in a capital M.
    ReadAsMinutes,
    /// A name or a user has a comma, and was taken whole.
    NotSplitAtCommas,
    /// A user agent looks like a pattern, or like a kubectl command.
    UserAgentIsPlainText,
    /// A type with no group was taken for the built-in one, and these others have the same name.
    Namesakes {
        taken: String,
        others: Vec<String>,
    },
    /// A namespace was given for a type that has none.
    NoNamespace {
        resource: String,
    },
}

/// Those of `known` that are most like `asked`. It is empty if `asked` itself is among them.
pub fn near(asked: &str, known: impl IntoIterator<Item = String>) -> Vec<String> {
    let known: BTreeSet<_> = known.into_iter().filter(|name| !name.is_empty()).collect();
    let pattern = Pattern::parse(asked);
    if known.iter().any(|name| pattern.matches(name)) {
        return vec![];
    }
    let asked = asked.replace('*', "").to_lowercase();
    let distance = |name: &String| {
        let name = name.to_lowercase();
        let most_edits = if asked.len() < 8 { 1 } else { 2 };
        let is_part = asked.len() >= 3 && name.contains(&asked);
        let edits = (name.len().abs_diff(asked.len()) <= most_edits && asked.len() <= 256)
            .then(|| strsim::osa_distance(&name, &asked))
            .filter(|edits| *edits <= most_edits);
        edits.or(is_part.then(|| 3 + name.len() - asked.len()))
    };
    let mut near: Vec<_> = known.into_iter().filter_map(|name| Some((distance(&name)?, name))).collect();
    near.sort();
    near.into_iter().take(MOST_NAMES).map(|(_, name)| name).collect()
}

/// The names among the latest records of the types and namespaces asked for.
pub fn recent_names(archives: &mut Archives, filter: &Filter) -> Result<Vec<String>> {
    let objects = Filter { names: vec![], ..filter.without_callers().between(None, None) };
    let grouping = Grouping::untimed(vec![By::Name]);
    Ok(archives.newest_groups(&objects, &grouping)?.into_iter().flat_map(|row| row.key.into_values()).collect())
}

/// Every value that the matching records have for one key.
pub fn distinct(archives: &mut Archives, filter: &Filter, by: By) -> Result<Vec<String>> {
    let grouping = Grouping::untimed(vec![by]);
    let found = parking_lot::Mutex::new(BTreeSet::new());
    archives
        .tally(filter, &grouping, |rows| found.lock().extend(rows.into_iter().flat_map(|row| row.key.into_values())))?;
    Ok(found.into_inner().into_iter().filter(|value| !value.is_empty()).collect())
}

/// The namespaces in which the filter's objects have records, whichever it asks for.
pub fn namespaces_with(archives: &mut Archives, filter: &Filter) -> Result<Vec<String>> {
    distinct(archives, &Filter { namespaces: vec![], ..filter.without_callers().between(None, None) }, By::Namespace)
}

/// Other namespaces that have the filter's objects, if those can be looked up by name.
pub fn elsewhere(archives: &mut Archives, filter: &Filter) -> Result<Option<Hint>> {
    let has_index =
        !filter.types.is_empty() && filter.names.iter().all(|name| matches!(name, Name::Is(_) | Name::RevisionOf(_)));
    if !has_index || filter.names.is_empty() || filter.namespaces.iter().all(|namespace| namespace.exact() == Some(""))
    {
        return Ok(None);
    }
    let mut others = namespaces_with(archives, filter)?;
    others.retain(|other| !filter.namespaces.iter().any(|asked| asked.matches(other)));
    Ok((!others.is_empty()).then_some(Hint::Elsewhere(others)))
}

pub fn near_users(archives: &mut Archives, filter: &Filter) -> Result<Option<Hint>> {
    let known = if filter.users.is_empty() { vec![] } else { archives.users()? };
    let users: BTreeSet<_> = filter.users.iter().flat_map(|asked| near(&asked.to_string(), known.clone())).collect();
    Ok((!users.is_empty()).then(|| Hint::NearUsers(users.into_iter().collect())))
}

fn near_names(archives: &mut Archives, filter: &Filter) -> Result<Option<Hint>> {
    let asked = |name: &Name| match name {
        Name::Is(name) => Some(name.clone()),
        Name::Matches(wildcard) => Some(wildcard.clone().into()),
        Name::RevisionOf(_) | Name::Missing => None,
    };
    let asked: Vec<String> = filter.names.iter().filter_map(asked).collect();
    let known = if asked.is_empty() { vec![] } else { recent_names(archives, filter)? };
    let names: Vec<_> = asked.iter().flat_map(|asked| near(asked, known.clone())).collect();
    Ok((!names.is_empty()).then_some(Hint::NearNames(names)))
}

fn near_fields(archives: &mut Archives, filter: &Filter) -> Result<Option<Hint>> {
    const LOOKED_AT: usize = 1000;
    if filter.fields.is_empty() {
        return Ok(None);
    }
    let updates = Filter { fields: vec![], ..filter.clone() }.doing(&[Action::Updated, Action::Scaled]);
    let records = archives.newest(&updates, LOOKED_AT)?;
    let changes = records.iter().flat_map(|record| updates.selected_effects(record)).flat_map(Effect::listed_changes);
    let near =
        changes.filter(|change| filter.fields.iter().any(|field| field.is_near(change) && !field.matches(change)));
    let paths: BTreeSet<_> = near.map(|change| change.path.clone()).collect();
    Ok((!paths.is_empty()).then(|| Hint::NearFields(paths.into_iter().take(MOST_NAMES).collect())))
}

/// The hints for a question about requests or objects.
pub fn for_requests(archives: &mut Archives, filter: &Filter, is_empty: bool) -> Result<Vec<Hint>> {
    let mut hints = vec![];
    if is_empty {
        hints.extend(elsewhere(archives, filter)?);
        hints.extend(near_names(archives, filter)?);
        hints.extend(near_users(archives, filter)?);
        hints.extend(near_fields(archives, filter)?);
        let has_comma = |name: &Name| matches!(name, Name::Is(name) if name.contains(','));
        let is_list =
            filter.names.iter().any(has_comma) || filter.users.iter().any(|user| user.to_string().contains(','));
        hints.extend(is_list.then_some(Hint::NotSplitAtCommas));
        let is_misread = |part: &String| part.contains(['*', ',']) || part.starts_with("kubectl ");
        hints.extend(filter.user_agents.iter().any(is_misread).then_some(Hint::UserAgentIsPlainText));
        let methods = filter.verbs.iter().filter(|verb| matches!(verb.as_str(), "post" | "put"));
        hints.extend(methods.cloned().map(Hint::NearVerbs));
        let of_custom_types =
            filter.types.iter().filter(|ty| k8s::resources::built_in(&ty.group, &ty.resource).is_none());
        let subresources = of_custom_types.filter_map(|ty| ty.subresource.clone());
        hints.extend(
            subresources.filter(|name| !matches!(name.as_str(), "scale" | "status")).map(Hint::TakenForSubresource),
        );
    }
    // A partial answer misleads as much as an empty one, so these are given either way.
    let twins = [
        (Verb::Update, Verb::Patch),
        (Verb::Patch, Verb::Update),
        (Verb::Delete, Verb::DeleteCollection),
        (Verb::DeleteCollection, Verb::Delete),
        (Verb::Create, Verb::Patch),
        (Verb::Get, Verb::List),
    ];
    let is_alone = |(asked, twin): &(Verb, Verb)| filter.verbs.contains(asked) && !filter.verbs.contains(twin);
    let is_worth_saying = |verb: &Verb| is_empty || matches!(verb, Verb::Update | Verb::Delete);
    hints.extend(
        twins.into_iter().filter(is_alone).map(|(asked, _)| asked).filter(is_worth_saying).map(Hint::NearVerbs),
    );
    Ok(hints)
}

#[cfg(test)]
mod tests {
    #[test]
    fn near_names_are_typos_or_longer_forms() {
        let known = ["bob@corp.example", "Bob", "rob", "alice", "db-password", "token-x7k2p"];
        let near = |asked| super::near(asked, known.map(String::from));
        assert_eq!(near("bob"), ["Bob", "rob", "bob@corp.example"]);
        assert_eq!(near("db-pasword"), ["db-password"]);
        assert_eq!(near("Token-*"), ["token-x7k2p"]);
        assert!(near("alice").is_empty() && near("zzz").is_empty());
    }
}
