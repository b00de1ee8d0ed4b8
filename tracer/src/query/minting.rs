//! Secrets pile up when a controller mints a token for a ServiceAccount, and something keeps taking it off again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    event::Event,
    fight::{Fight, fight},
};
use crate::{
    archive::{Archives, FieldPattern, Filter, Name, Type, allows},
    record::{ObjectKey, Time, field_path::Step},
};

/// How far around a Secret's writes its ServiceAccount's are looked at.
const REACH: Duration = Duration::from_secs(1800);
const MOST_RECORDS: usize = 2000;
const MOST_FIGHTS: usize = 5;

/// A fight over another object than those asked about, which explains them.
#[derive(Debug, Serialize)]
pub struct RelatedFight {
    pub object: Arc<ObjectKey>,
    pub fight: Fight,
}

/// The fights over the `secrets` of ServiceAccounts that have listed one of the Secrets which `asked`
/// selects. Only the latest records up to a while after `around` are looked at.
pub fn fights(archives: &mut Archives, asked: &Filter, around: Time) -> Result<Vec<RelatedFight>> {
    if !asked.types.iter().any(|ty| ty.is("", "secrets")) {
        return Ok(vec![]);
    }
    let filter = Filter {
        types: vec![Type::new("", "serviceaccounts")],
        namespaces: asked.namespaces.clone(),
        fields: FieldPattern::try_from("secrets".to_owned()).into_iter().collect(),
        ..Filter::default()
    };
    let filter = filter.between(Some(around.minus(REACH)), Some(around.plus(REACH)));
    let mut accounts = BTreeMap::<Arc<ObjectKey>, Vec<Event>>::new();
    for record in archives.newest(&filter, MOST_RECORDS)? {
        for event in Event::all_in(&Arc::new(record), &filter) {
            accounts.entry(event.object.clone()).or_default().push(event);
        }
    }
    let lists_one = |event: &Event| {
        event.changes().iter().any(|change| match &change.steps()[..] {
            [_, Step::Item { value, .. }, ..] => allows(&asked.names, |name: &Name| name.matches(value)),
            _ => false,
        })
    };
    let listing = accounts.into_iter().filter(|(_, events)| events.iter().any(lists_one));
    Ok(listing
        .filter_map(|(object, events)| Some(RelatedFight { object, fight: fight(&events)? }))
        .take(MOST_FIGHTS)
        .collect())
}
