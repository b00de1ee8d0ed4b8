//! An agent in a cluster, as an archive.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Archive, Extent, Filter, Grouping, Kept, Order, Page, Row,
    api::{
        self, Call,
        first_release::{self, OldExtent},
    },
    cluster::{Agent, Cluster, Tunnel},
    tally::Tally,
};
use crate::{k8s::resources::Resource, record::Record};

/// A call that fails later than this has met an agent that hangs, and not a tunnel that was closed.
const QUICK_FAILURE: Duration = Duration::from_secs(5);

pub struct Remote {
    cluster: Cluster,
    agent: Agent,
    kept: Kept,
    /// Its pod may have been replaced since it was found.
    is_stale: bool,
    /// It is asked for more than is wanted, and the rest of the work is done here.
    is_first_release: bool,
}

fn decode<T: DeserializeOwned>(response: &Response<Bytes>) -> Result<T> {
    ensure!(response.status().is_success(), "{}", String::from_utf8_lossy(response.body()));
    serde_json::from_slice(response.body()).context("its answer cannot be read; upgrade this whodid")
}

/// Takes out the items that this release cannot read, such as those of a later capture, and counts them.
fn keep_readable<T: DeserializeOwned>(items: &mut Value) -> u64 {
    let Some(items) = items.as_array_mut() else { return 0 };
    items.extract_if(.., |item| T::deserialize(&*item).is_err()).count() as u64
}

impl Remote {
    /// Sends nothing yet.
    pub fn new(cluster: &Cluster, kept: &Kept, agent: Agent) -> Self {
        Self { cluster: cluster.clone(), agent, kept: kept.clone(), is_stale: false, is_first_release: false }
    }

    fn send(&mut self, call: &Call) -> Result<Response<Bytes>> {
        let request = Request::post(api::PATH)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, api::JSON)
            .body(serde_json::to_vec(call)?.into())?;
        let patience = api::PATIENCE + Duration::from_secs(5);
        let began = Instant::now();
        let (tunnel, response) =
            match self.kept.take_tunnel(&self.agent).map(|idle| idle.send(request.clone(), patience)) {
                Some(Ok(answered)) => answered,
                Some(Err(error)) if began.elapsed() > QUICK_FAILURE => return Err(error),
                // A tunnel may have closed while it was idle, and no call changes anything.
                Some(Err(_)) | None => self.connect()?.send(request, patience)?,
            };
        self.is_stale = true;
        self.kept.leave_tunnel(&self.agent, tunnel);
        Ok(response)
    }

    fn call<T: DeserializeOwned>(&mut self, call: &Call) -> Result<T> {
        decode(&self.send(call)?)
    }

    fn connect(&mut self) -> Result<Tunnel> {
        if std::mem::replace(&mut self.is_stale, true) {
            self.agent = self.cluster.successor(&self.agent)?;
        }
        self.cluster.tunnel(&self.agent)
    }

    fn page(&mut self, filter: Filter, order: Order) -> Result<Page<Record>> {
        let response = self.send(&Call::Records { filter, order })?;
        decode(&response).or_else(|_| {
            let mut page: Value = decode(&response)?;
            let unreadable = page.get_mut("items").map_or(0, keep_readable::<Record>);
            let page: Page<Record> = serde_json::from_value(page)?;
            Ok(Page { unreadable: page.unreadable + unreadable, ..page })
        })
    }

    fn old_page(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>> {
        let order = match order {
            // Its records have no uids.
            _ if !filter.families.is_empty() => return Ok(Page { items: vec![], next: None, unreadable: 0 }),
            Order::Time { .. } => order,
            Order::Arrival { after_seq, .. } => Order::Arrival { after_seq, coverage: false },
            // It cannot read backwards, and hints are not worth reading forwards for.
            Order::Newest { .. } => return Ok(Page { items: vec![], next: None, unreadable: 0 }),
        };
        let mut page = self.page(first_release::widen(filter), order)?;
        page.items.iter_mut().for_each(first_release::complete);
        page.items.retain(|record| !record.is_activity() || filter.matches(record));
        Ok(page)
    }
}

impl Archive for Remote {
    fn name(&self) -> String {
        self.agent.name()
    }

    fn extent(&mut self) -> Result<Extent> {
        let response = self.send(&Call::Coverage {})?;
        self.is_first_release = response.status() == StatusCode::BAD_REQUEST;
        if self.is_first_release {
            return self.call(&Call::Extent {}).map(OldExtent::into_extent);
        }
        let mut extent: Value = decode(&response)?;
        let unreadable = extent.get_mut("stretches").map_or(0, keep_readable::<crate::record::Stretch>);
        let extent: Extent =
            serde_json::from_value(extent).context("its answer cannot be read; upgrade this whodid")?;
        Ok(Extent { unreadable: extent.unreadable + unreadable, ..extent })
    }

    fn resources(&mut self) -> Result<Vec<Resource>> {
        self.call(&Call::Resources {})
    }

    fn users(&mut self) -> Result<Vec<String>> {
        if self.is_first_release { Ok(vec![]) } else { self.call(&Call::Users {}) }
    }

    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>> {
        if self.is_first_release { self.old_page(filter, order) } else { self.page(filter.clone(), order) }
    }

    fn tally(&mut self, filter: &Filter, grouping: &Grouping, order: Order) -> Result<Page<Row>> {
        if !self.is_first_release {
            return self.call(&Call::Groups { filter: filter.clone(), grouping: grouping.clone(), order });
        }
        // Its own tally would credit a deletion to whoever finished it.
        let Page { items, next, unreadable } = self.old_page(filter, order)?;
        let mut tally = Tally::default();
        items.iter().for_each(|record| tally.count(record, filter, grouping));
        Ok(Page { items: tally.into_rows(), next, unreadable })
    }
}
