//! Where a query gets its records.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

use crate::{
    cluster::Cluster,
    kubeconfig::{Selected, Selection},
    query::{
        archive::{Archive, Archives},
        census::Census,
        local::Local,
        remote::Remote,
    },
    store,
};

const INSTALL: &str = "install them with `helm install whodid deploy/helm/whodid`, or run `whodid proxy`";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Source {
    /// Read this store; repeat to merge several [default: ask the context's agents, else this machine's store]
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    /// Where the agents run [default: whodid, else kube-system, else wherever they are]
    #[arg(long, value_name = "NAMESPACE", env = "WHODID_AGENT_NAMESPACE")]
    agent_namespace: Option<String>,
    #[command(flatten)]
    cluster: Selection,
}

/// The kubeconfig's context. It is connected only when needed, and once, since that may run a login plugin.
pub struct Context {
    pub selected: Selected,
    cluster: OnceCell<Cluster>,
}

impl Context {
    fn new(selected: Selected) -> Self {
        Self { selected, cluster: OnceCell::new() }
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        match self.cluster.get() {
            Some(cluster) => Ok(cluster),
            None => Cluster::connect(&self.selected).map(|cluster| self.cluster.get_or_init(|| cluster)),
        }
    }
}

fn local(folders: &[impl AsRef<Path>]) -> Result<Archives> {
    let open = |folder: &Path| Ok(Box::new(Local::open(folder)?) as Box<dyn Archive>);
    Archives::open(folders.iter().map(|folder| open(folder.as_ref())).collect::<Result<_>>()?)
}

/// Lets coverage tell whether an API server has no agent. `agents` are their nodes.
fn counted(mut archives: Archives, cluster: &Cluster, agents: Option<Vec<String>>) -> Archives {
    let recorded = || archives.members.iter().filter_map(|member| Some(member.extent.node()?.to_string())).collect();
    match cluster.api_servers() {
        Ok(servers) => archives.census = Some(Census { servers, agents: agents.unwrap_or_else(recorded) }),
        Err(error) => archives.failures.push(format!("the API servers cannot be counted: {error:#}")),
    }
    archives
}

impl Source {
    pub fn open(&self) -> Result<(Archives, Option<Context>)> {
        let is_named = self.cluster.kubeconfig.is_some() || self.cluster.context.is_some();
        if !self.data_dir.is_empty() && !is_named {
            // The store may be another cluster's, and needs no kubeconfig.
            return Ok((local(&self.data_dir)?, self.cluster.load().ok().flatten().map(Context::new)));
        }
        let Some(context) = self.cluster.load()?.map(Context::new) else {
            anyhow::ensure!(
                store::exists(store::AGENT_FOLDER.as_ref()),
                "there is no kubeconfig to find agents with, and no store in {}; give --kubeconfig or --data-dir",
                store::AGENT_FOLDER
            );
            return Ok((local(&[store::AGENT_FOLDER])?, None));
        };
        let archives = match (self.data_dir.as_slice(), context.selected.proxy_folder()) {
            ([], Some(folder)) => local(&[folder])?,
            ([], None) => self.of_cluster(&context)?,
            (folders, Some(_)) => local(folders)?,
            (folders, None) => counted(local(folders)?, context.cluster()?, None),
        };
        Ok((archives, Some(context)))
    }

    fn of_cluster(&self, context: &Context) -> Result<Archives> {
        let named = self.agent_namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let found = context.cluster().and_then(|cluster| Ok((cluster.agents(named)?, cluster)));
        if let Ok((agents, cluster)) = &found
            && !agents.is_empty()
        {
            let remotes = agents.iter().map(|agent| Box::new(Remote::new(cluster, agent.clone())) as Box<dyn Archive>);
            let nodes = agents.iter().map(|agent| agent.node.clone()).collect();
            return Ok(counted(Archives::open(remotes.collect())?, cluster, Some(nodes)));
        }

        let mut folders = context.selected.default_folder().into_iter().chain([store::AGENT_FOLDER.into()]);
        let Some(folder) = folders.find(|folder| named.is_none() && store::exists(folder)) else {
            let place = named.map_or("this cluster".into(), |namespace| format!("the namespace {namespace}"));
            return Err(found.err().unwrap_or_else(|| anyhow!("there are no agents in {place}; {INSTALL}")));
        };
        let mut archives = local(&[&folder])?;
        match found {
            // A proxy's coverage has its own limit.
            Ok((_, cluster)) if folder == Path::new(store::AGENT_FOLDER) => {
                return Ok(counted(archives, cluster, None));
            }
            Ok(_) => {}
            Err(error) => archives.failures.push(format!("only this machine's store was read: {error:#}")),
        }
        Ok(archives)
    }
}
