//! Finds the archives that a question goes to. docs/queries.md has the order.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::{
    Archive, Archives, Breadth, Census, Kept, LiveMetadata, Member, Pattern, ServerCount,
    cluster::Cluster,
    clusters::{Choice, Kinship},
    fleet::{self, Wish},
    local::Local,
    remote::Remote,
};
use crate::{
    clickhouse::Endpoint,
    k8s::resources::Resource,
    kubeconfig::{Selected, Selection},
    record::{ObjectKey, Stretch, Time},
    store,
};

const INSTALL: &str = "install them with `helm install whodid deploy/helm/whodid`, adding `--set mode=webhook` on a managed cluster, \
                       run `whodid proxy`, or give --audit-log";
const NO_PODS: &str = "If they are installed, `kubectl describe daemonset,deployment -A -l app.kubernetes.io/name=whodid` says why they have no pods";

/// What the user said about where to ask.
#[derive(Clone, Default)]
pub struct Location {
    pub data_dirs: Vec<PathBuf>,
    /// One of those holds audit logs, which say nothing of any kubeconfig's cluster.
    pub has_logs: bool,
    pub clickhouse: Option<Endpoint>,
    /// Which of that database's clusters are meant, if none is named.
    pub breadth: Breadth,
    pub agent_namespace: Option<String>,
    pub kubeconfig: Selection,
    pub clusters: Vec<Pattern>,
    /// The context that was current at the first question. Later ones stay with it, whichever is current by then.
    pub first_context: Option<String>,
    pub kept: Kept,
}

/// The kubeconfig's context.
pub struct Context {
    selected: Selected,
    kept: Kept,
    /// The records that are asked about are known to be of its cluster.
    is_recorded: bool,
}

impl Context {
    fn cluster(&self) -> Result<Cluster> {
        self.kept.cluster(&self.selected)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.selected.namespace()
    }

    /// What the object says of itself now. `None` if it cannot be read, or might be another cluster's than the records.
    pub fn metadata(&self, object: &ObjectKey) -> Option<LiveMetadata> {
        self.is_recorded.then(|| self.cluster().ok()?.metadata(object).ok())?
    }

    /// The types that the cluster serves now.
    pub fn resources(&self) -> Result<Vec<Resource>> {
        self.cluster()?.resources()
    }
}

fn open_local(folders: &[impl AsRef<Path>], until: Option<Time>) -> Result<Archives> {
    let open = |folder: &Path| Ok(Box::new(Local::open(folder)?) as Box<dyn Archive>);
    // A store that is named twice would count twice.
    let real = |folder: &Path| folder.canonicalize().unwrap_or_else(|_| folder.into());
    let mut folders: Vec<&Path> = folders.iter().map(AsRef::as_ref).collect();
    let mut seen = std::collections::HashSet::new();
    folders.retain(|folder| seen.insert(real(folder)));
    Archives::open(folders.into_iter().map(open).collect::<Result<_>>()?, until)
}

/// The store of `whodid import` with no `--data-dir`, if there is one.
fn import_store() -> Option<PathBuf> {
    store::import_folder().filter(|folder| store::exists(folder))
}

fn count_servers(cluster: &Cluster, agents: Vec<String>) -> ServerCount {
    match cluster.api_servers() {
        Ok(servers) => ServerCount::Counted(Census { servers, agents }),
        Err(error) => ServerCount::Failed(format!("{error:#}")),
    }
}

fn recording_nodes(archives: &Archives) -> Vec<String> {
    let of_member = |member: &Member| -> Vec<String> {
        let serving = member.extent.nodes.iter().filter(|node| node.extent.ongoing().next().is_some());
        let extents = serving.map(|node| &node.extent).chain(member.extent.nodes.is_empty().then_some(&member.extent));
        extents.filter_map(|extent| Some(extent.node()?.to_string())).collect()
    };
    archives.members.iter().flat_map(of_member).collect()
}

impl Location {
    /// `until` is the end of the period that will be asked about.
    pub fn open(&self, until: Option<Time>) -> Result<(Archives, Option<Context>)> {
        let (archives, mut context) = self.find(until).inspect_err(|_| self.kept.forget())?;
        if let Some(context) = &mut context {
            let authorities = context.selected.authorities();
            let is_its_own = |member: &Member| member.holds(&authorities) == Some(true);
            let was_found_by_it = self.asks_agents() && !matches!(archives.server_count, ServerCount::OtherCluster);
            let is_chosen_by_name = !self.clusters.is_empty() && !archives.other_clusters.is_empty();
            context.is_recorded = (was_found_by_it || archives.members.iter().all(is_its_own))
                && archives.clusters.len() <= 1
                && !is_chosen_by_name;
        }
        Ok((archives, context))
    }

    /// Whether it is left to the kubeconfig where the records are.
    pub fn asks_agents(&self) -> bool {
        self.data_dirs.is_empty() && self.clickhouse.is_none()
    }

    fn context(&self) -> Result<Option<Context>> {
        let context = self.kubeconfig.context.clone().or_else(|| self.first_context.clone());
        let selected = Selection { context, ..self.kubeconfig.clone() }.load()?;
        Ok(selected.map(|selected| Context { selected, kept: self.kept.clone(), is_recorded: false }))
    }

    fn find(&self, until: Option<Time>) -> Result<(Archives, Option<Context>)> {
        if let Some(endpoint) = &self.clickhouse {
            return self.in_database(endpoint, until);
        }
        if self.has_logs || (!self.data_dirs.is_empty() && !self.kubeconfig.names_a_cluster()) {
            // The store may be another cluster's, and needs no kubeconfig.
            let archives = self.choose(open_local(&self.data_dirs, until)?, Choice::Only)?;
            return Ok((archives, self.context().ok().flatten()));
        }
        let Some(context) = self.context()? else {
            if let Some(folder) = import_store().filter(|_| !store::exists(store::AGENT_FOLDER.as_ref())) {
                return Ok((self.choose(open_local(&[folder], until)?, Choice::Only)?, None));
            }
            anyhow::ensure!(
                store::exists(store::AGENT_FOLDER.as_ref()),
                "there is no kubeconfig to find agents with, and no store in {}; give --kubeconfig, --data-dir or --audit-log",
                store::AGENT_FOLDER
            );
            let archives = self.choose(open_local(&[store::AGENT_FOLDER], until)?, Choice::Only)?;
            return Ok((Archives { server_count: ServerCount::NoCluster, ..archives }, None));
        };
        let archives = match (self.data_dirs.as_slice(), context.selected.proxy_folder()) {
            ([], Some(folder)) => self.choose(open_local(&[folder], until)?, Choice::Current(&[]))?,
            ([], None) => self.of_cluster(&context, until)?,
            (folders, Some(_)) => self.choose(open_local(folders, until)?, Choice::Only)?,
            (folders, None) => self.named_stores(open_local(folders, until)?, &context)?,
        };
        Ok((archives, Some(context)))
    }

    /// As with stores, the cluster itself is asked only if a flag names it. It may be long gone.
    fn in_database(&self, endpoint: &Endpoint, until: Option<Time>) -> Result<(Archives, Option<Context>)> {
        let is_explicit = self.kubeconfig.names_a_cluster();
        let context = if is_explicit { self.context()? } else { self.context().ok().flatten() };
        let authorities = context.as_ref().map(|context| context.selected.authorities()).unwrap_or_default();
        let wish = Wish { names: &self.clusters, authorities: &authorities, is_explicit, breadth: self.breadth };
        let mut archives = fleet::open(endpoint, self.kubeconfig.request_timeout, &wish, until)?;
        let is_one_cluster =
            archives.clusters.len() == 1 && !matches!(archives.server_count, ServerCount::OtherCluster);
        if let Some(context) =
            context.as_ref().filter(|own| is_explicit && is_one_cluster && own.selected.proxy_folder().is_none())
        {
            archives.server_count = count_servers(&context.cluster()?, recording_nodes(&archives));
        }
        Ok((archives, context))
    }

    /// `--cluster-name` decides if it was given, and `otherwise` if not.
    fn choice<'a>(&'a self, otherwise: Choice<'a>) -> Choice<'a> {
        if self.clusters.is_empty() { otherwise } else { Choice::Named(&self.clusters) }
    }

    /// Chooses among the clusters in stores.
    fn choose(&self, mut archives: Archives, otherwise: Choice) -> Result<Archives> {
        archives.choose_clusters(self.choice(otherwise), Kinship::Unknown)?;
        Ok(archives)
    }

    /// The user named both the stores and their cluster.
    fn named_stores(&self, archives: Archives, context: &Context) -> Result<Archives> {
        let authorities = context.selected.authorities();
        let has_foreign =
            |archives: &Archives| archives.members.iter().any(|member| member.holds(&authorities) == Some(false));
        let has_logs = archives.stretches().any(Stretch::is_of_log);
        let choice = if has_foreign(&archives) || has_logs { Choice::Only } else { Choice::Current(&authorities) };
        let archives = self.choose(archives, choice)?;
        let server_count = match has_foreign(&archives) {
            true => ServerCount::OtherCluster,
            false => count_servers(&context.cluster()?, recording_nodes(&archives)),
        };
        Ok(Archives { server_count, ..archives })
    }

    fn of_cluster(&self, context: &Context, until: Option<Time>) -> Result<Archives> {
        let named = self.agent_namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let agents = context.cluster().and_then(|cluster| cluster.agents(named));
        if let Ok(agents @ [_, ..]) = agents.as_deref() {
            let cluster = context.cluster()?;
            let remotes = agents
                .iter()
                .map(|agent| Box::new(Remote::new(&cluster, &self.kept, agent.clone())) as Box<dyn Archive>);
            let mut archives = Archives::open(remotes.collect(), until)?;
            let authorities = context.selected.authorities();
            archives.choose_clusters(self.choice(Choice::Current(&authorities)), Kinship::OneCluster)?;
            let nodes = agents.iter().map(|agent| agent.node.clone()).collect();
            return Ok(Archives { server_count: count_servers(&cluster, nodes), ..archives });
        }

        let mut folders = context.selected.default_folder().into_iter().chain([store::AGENT_FOLDER.into()]);
        let Some(folder) = folders.find(|folder| named.is_none() && store::exists(folder)) else {
            // Agents that cannot be reached may know more, so an import stands in only where there are none.
            if let Some(folder) = import_store().filter(|_| named.is_none() && agents.is_ok()) {
                let archives = self.choose(open_local(&[folder], until)?, Choice::Only)?;
                return Ok(Archives { server_count: ServerCount::OtherCluster, ..archives });
            }
            let place = named.map_or("this cluster".into(), |namespace| format!("the namespace {namespace}"));
            return Err(agents
                .err()
                .unwrap_or_else(|| anyhow!("there are no agents in {place}; {INSTALL}. {NO_PODS}")));
        };
        self.own_store(&folder, context, until, agents.err())
    }

    /// This machine's store, in place of agents. `unreached` says why they could not be looked for.
    fn own_store(
        &self,
        folder: &Path,
        context: &Context,
        until: Option<Time>,
        unreached: Option<anyhow::Error>,
    ) -> Result<Archives> {
        let authorities = context.selected.authorities();
        let archives = self.choose(open_local(&[folder], until)?, Choice::Current(&authorities))?;
        let is_the_clusters = archives.members.first().and_then(|member| member.holds(&authorities));
        let server_count = match unreached {
            _ if is_the_clusters == Some(false) => None,
            Some(error) => Some(ServerCount::Failed(format!("only this machine's store was read: {error:#}"))),
            // A proxy's or a webhook's folder is named after its cluster, and its coverage says which servers it saw.
            None if folder != Path::new(store::AGENT_FOLDER) => Some(ServerCount::NotAskedFor),
            None => match count_servers(&context.cluster()?, recording_nodes(&archives)) {
                // With no authority to go by, the node's name can still show that the store is another's.
                ServerCount::Counted(census) if is_the_clusters.is_none() => {
                    let is_here =
                        census.servers.iter().any(|server| census.agents.iter().any(|node| server.is_on(node)));
                    is_here.then_some(ServerCount::OtherCluster)
                }
                count => Some(count),
            },
        };
        let Some(server_count) = server_count else {
            bail!(
                "no agents were found in this cluster, and the store in {0} is another cluster's; {INSTALL}, \
                 or read that store with --data-dir {0}",
                folder.display()
            )
        };
        Ok(Archives { server_count, ..archives })
    }
}
