//! From where one caller came, and with which credentials.

use std::sync::Arc;

use anyhow::Result;

use super::{
    causes::{Causes, Workload},
    coverage::{Claim, Coverage},
    span::{self, Counts, Span},
};
use crate::{
    archive::{Archives, By, Filter, Row, Tally},
    record::{Certificate, Record, User},
};

pub const DEEDS_BY: [By; 3] = [By::Action, By::Resource, By::Namespace];
pub const PLACES_BY: [By; 2] = [By::SourceIp, By::UserAgent];
pub const CREDENTIALS_BY: [By; 5] = [By::User, By::Person, By::Impersonated, By::Cert, By::Pod];
/// Each credential's details take a lookup, so only the most used are described.
const MOST_CREDENTIALS: usize = 10;
const SLICES: u16 = 10_000;

pub struct Caller {
    pub deeds: Counts,
    pub places: Counts,
    /// The most used first.
    pub credentials: Vec<Credential>,
    /// How many more there are.
    pub other_credentials: usize,
    pub coverage: Coverage,
}

/// One name with one certificate, or with the tokens of one pod, that acted as itself or as one other.
pub struct Credential {
    pub row: Row,
    /// These are as one of its latest requests had them.
    pub user: Option<Arc<User>>,
    pub impersonated: Option<Arc<User>>,
    pub certificate: Option<Arc<Certificate>>,
    pub workload: Option<Workload>,
}

/// Ends a scan that has found its record.
#[derive(Debug, thiserror::Error)]
#[error("found")]
struct Found;

/// One of the latest records that the row counts.
fn sample(archives: &mut Archives, filter: &Filter, span: Span, row: &Row) -> Result<Option<Record>> {
    let Some((slice, _)) = row.slices.iter().next_back() else { return Ok(None) };
    let since = if slice == 0 { filter.since } else { Some(span.start_of(slice, SLICES).plus_micros(-1)) };
    let mut found = None;
    let scan = archives.scan(&Filter { since, ..filter.clone() }, |record| {
        if Tally::key(&CREDENTIALS_BY, &record, None) != row.key {
            return Ok(());
        }
        found = Some(record);
        Err(Found.into())
    });
    scan.or_else(|error| error.downcast().map(|Found| ()))?;
    Ok(found)
}

/// `filter` names the caller.
pub fn caller(archives: &mut Archives, filter: &Filter) -> Result<Caller> {
    let span = Span::of(archives, filter);
    let mut rows = span::count(archives, filter, &span.grouping(&CREDENTIALS_BY, SLICES))?.rows;
    let other_credentials = rows.drain(MOST_CREDENTIALS.min(rows.len())..).count();
    let mut credentials = vec![];
    for row in rows {
        let request = sample(archives, filter, span, &row)?.and_then(|record| record.request().cloned());
        let request = request.unwrap_or_default();
        let workload = request.user.as_ref().map(|user| Causes::new(archives, filter.until).workload(user));
        credentials.push(Credential {
            row,
            workload: workload.transpose()?.flatten(),
            user: request.user,
            impersonated: request.impersonated,
            certificate: request.client_cert,
        });
    }
    let claim = if credentials.is_empty() { Claim::NoRequests } else { Claim::Requests };
    Ok(Caller {
        deeds: span::count(archives, filter, &span.grouping(&DEEDS_BY, 0))?,
        places: span::count(archives, filter, &span.grouping(&PLACES_BY, 0))?,
        coverage: Coverage::with_fields(archives, filter, claim)?,
        credentials,
        other_credentials,
    })
}
