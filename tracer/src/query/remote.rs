//! An agent in a cluster, as an archive.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Request, header};
use serde::de::DeserializeOwned;

use super::{
    api::{self, Call},
    archive::{Archive, Order, Page},
    coverage::Extent,
    filter::Filter,
    top::{Grouping, Row},
};
use crate::{
    cluster::{Agent, Cluster, Tunnel},
    k8s::resources::Resource,
    record::Record,
    store::Cursor,
};

pub struct Remote {
    cluster: Cluster,
    agent: Agent,
    tunnel: Option<Tunnel>,
    /// Its pod may have been replaced since it was found.
    is_stale: bool,
}

impl Remote {
    /// Sends nothing yet.
    pub fn new(cluster: &Cluster, agent: Agent) -> Self {
        Self { cluster: cluster.clone(), agent, tunnel: None, is_stale: false }
    }

    fn call<T: DeserializeOwned>(&mut self, call: &Call) -> Result<T> {
        let request = Request::post(api::PATH)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, api::JSON)
            .body(serde_json::to_vec(call)?.into())?;
        let patience = api::PATIENCE + Duration::from_secs(5);
        // A tunnel may have closed while it was idle, and no call changes anything.
        let again = self.tunnel.take().and_then(|tunnel| tunnel.send(request.clone(), patience).ok());
        let (tunnel, response) = match again {
            Some(answered) => answered,
            None => self.connect()?.send(request, patience)?,
        };
        self.tunnel = Some(tunnel);
        ensure!(response.status().is_success(), "{}", String::from_utf8_lossy(response.body()));
        serde_json::from_slice(response.body()).context("its answer cannot be read; upgrade this whodid")
    }

    fn connect(&mut self) -> Result<Tunnel> {
        if std::mem::replace(&mut self.is_stale, true) {
            self.agent = self.cluster.successor(&self.agent)?;
        }
        self.cluster.tunnel(&self.agent)
    }
}

impl Archive for Remote {
    fn name(&self) -> String {
        format!("the agent on {}", self.agent.node)
    }

    fn extent(&mut self) -> Result<Extent> {
        self.call(&Call::Extent {})
    }

    fn resources(&mut self) -> Result<Vec<Resource>> {
        self.call(&Call::Resources {})
    }

    fn records(&mut self, filter: &Filter, order: Order) -> Result<Page<Record>> {
        self.call(&Call::Records { filter: filter.clone(), order })
    }

    fn tally(
        &mut self,
        filter: &Filter,
        grouping: &Grouping,
        after: Option<Cursor>,
        last_seq: i64,
    ) -> Result<Page<Row>> {
        self.call(&Call::Tally { filter: filter.clone(), grouping: grouping.clone(), after, last_seq })
    }
}
