//! A control plane with audit logging off, a capture on it, and questions to its store.

use std::{path::PathBuf, process::Command};

use anyhow::Result;
use serde_json::Value;

use crate::{
    capture::{Capture, json_lines, whodid},
    client::{Client, Credential, Endpoint},
    cluster::Cluster,
    process::output,
    proxy::Proxy,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Agent,
    Proxy,
    Webhook,
}

pub struct Scene {
    pub capture: Capture,
    /// Where requests are recorded, and `kubernetes-admin`'s ways there.
    pub endpoint: Endpoint,
    pub admin: Client,
    pub kubeconfig: PathBuf,
    pub cluster: Cluster,
}

impl Scene {
    pub fn start(mode: Mode, flags: &str) -> Result<Self> {
        Self::on(Cluster::start()?, mode, flags)
    }

    pub fn on(cluster: Cluster, mode: Mode, flags: &str) -> Result<Self> {
        let flags = format!("--node-name cp-1 {flags}");
        let Proxy { capture, endpoint, kubeconfig } = match mode {
            Mode::Proxy => Proxy::start(&cluster, &flags)?,
            Mode::Agent | Mode::Webhook => Proxy {
                capture: match mode {
                    Mode::Agent => Capture::agent(&cluster.base, &cluster.server, &flags)?,
                    _ => Capture::webhook(&cluster.base, &cluster.kubeconfig()?, &flags)?,
                },
                endpoint: cluster.server.endpoint.clone(),
                kubeconfig: cluster.kubeconfig()?,
            },
        };
        Ok(Self { admin: endpoint.client(&cluster.base.admin)?, capture, endpoint, kubeconfig, cluster })
    }

    /// Someone with a certificate who may do anything.
    pub fn person(&self, name: &str) -> Result<Credential> {
        Ok(Credential::cert(self.cluster.base.ca.client(name, &["system:masters"])?))
    }

    /// A service account, calling from the pod `NAME-7d9c`.
    pub fn workload(&self, namespace: &str, name: &str) -> Result<Client> {
        self.endpoint.client(&self.cluster.server.service_account(namespace, name, &format!("{name}-7d9c"))?)
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.cluster.base.kubectl(&self.kubeconfig, arguments)
    }

    /// A query of this capture's store, with no cluster at hand.
    pub fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = whodid(arguments)?;
        command.arg("--data-dir").arg(&self.capture.data_dir);
        Ok(command)
    }

    pub fn ask(&self, arguments: &str) -> Result<String> {
        output(&mut self.command(arguments)?)
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask(&format!("{arguments} -o json"))?)?)
    }

    pub fn log(&self, filters: &str) -> Result<Vec<Value>> {
        json_lines(&self.ask(&format!("log {filters} -o json"))?)
    }
}
