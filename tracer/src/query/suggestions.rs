//! The values that a filter could be given.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::span;
use crate::{
    archive::{Archives, By, Filter, Grouping},
    record::{Action, Effect},
};

const MOST_SUGGESTIONS: usize = 500;
/// Fields are not in a store's summaries, so they are taken from this many of the latest updates.
const UPDATES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Suggested {
    Namespace,
    Resource,
    Name,
    User,
    Field,
}

fn changed_fields(archives: &mut Archives, filter: &Filter) -> Result<Vec<String>> {
    let updates = filter.clone().doing(&[Action::Updated, Action::Scaled]);
    let records = archives.newest(&updates, UPDATES)?;
    let mut counts = HashMap::<&str, usize>::new();
    for change in records.iter().flat_map(|record| updates.selected_effects(record)).flat_map(Effect::listed_changes) {
        *counts.entry(&change.path).or_default() += 1;
    }
    let mut paths: Vec<_> = counts.into_iter().collect();
    paths.sort_unstable_by_key(|(path, count)| (std::cmp::Reverse(*count), *path));
    Ok(paths.into_iter().map(|(path, _)| path.into()).collect())
}

/// The commonest values among the requests that `filter` selects.
pub fn suggestions(archives: &mut Archives, filter: &Filter, of: Suggested) -> Result<Vec<String>> {
    // A filter on fields would have every record read.
    let filter = Filter { fields: vec![], ..filter.clone() };
    let mut counted = |by| -> Result<Vec<String>> {
        let rows = span::count(archives, &filter, &Grouping::untimed(vec![by]))?.rows;
        Ok(rows.into_iter().flat_map(|row| row.key.into_values()).collect())
    };
    let values = match of {
        Suggested::Namespace => counted(By::Namespace)?,
        Suggested::Resource => counted(By::Resource)?,
        Suggested::Name => counted(By::Name)?,
        Suggested::User => [counted(By::Person)?, counted(By::Impersonated)?].concat(),
        Suggested::Field => changed_fields(archives, &filter)?,
    };
    let mut seen = HashSet::from([String::new()]);
    Ok(values.into_iter().filter(|value| seen.insert(value.clone())).take(MOST_SUGGESTIONS).collect())
}
