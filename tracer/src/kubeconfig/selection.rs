//! Chooses a context, and lays kubectl's flags over it.

use std::{
    env,
    path::{Path, PathBuf, absolute},
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};

use super::{
    Selected,
    entries::{Cluster, Context, Entry, User},
    files::{Found, Merged},
    proxy_copy,
};

/// The name of a context, cluster or user that the kubeconfig does not have.
const UNNAMED: &str = "default";

/// What the user's flags say. What is unset is found as kubectl finds it.
#[derive(Clone, Default, PartialEq)]
pub struct Selection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub certificate_authority: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub token: Option<String>,
    pub as_user: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Vec<String>,
    pub request_timeout: Option<Duration>,
}

/// Says how to choose one of the entries that there are.
fn choices<T: Entry>(files: &Merged) -> String {
    match files.names::<T>().join(", ") {
        names if names.is_empty() => "it has none".into(),
        names => format!("choose one of {names} with --{}", T::KIND),
    }
}

impl Selection {
    /// Whether a flag says which cluster is meant.
    pub fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.cluster.is_some() || self.server.is_some()
    }

    /// The context that is meant now, if there is one.
    pub fn context_name(&self) -> Option<String> {
        self.context.clone().or_else(|| Some(Merged::read(&self.paths()).ok()?.current_context()?.into()))
    }

    /// As for kubectl, only a file that is named by the flag has to exist.
    fn paths(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => return vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        paths.retain(|path| path.exists());
        paths
    }

    /// Whether `path` is one of the files that would be read.
    pub fn reads(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|path| self.paths().iter().any(|read| read.canonicalize().is_ok_and(|read| read == path)))
    }

    pub fn context_names(&self) -> Result<Vec<String>> {
        self.names::<Context>()
    }

    pub fn cluster_names(&self) -> Result<Vec<String>> {
        self.names::<Cluster>()
    }

    fn names<T: Entry>(&self) -> Result<Vec<String>> {
        Ok(Merged::read(&self.paths())?.names::<T>().into_iter().map(Into::into).collect())
    }

    /// `None` if nothing was asked for and there is no kubeconfig.
    pub fn load(&self) -> Result<Option<Selected>> {
        let paths = self.paths();
        if paths.is_empty() && self.server.is_none() {
            let needs_none = *self == Self { request_timeout: self.request_timeout, ..Self::default() };
            ensure!(
                needs_none,
                "there is no kubeconfig in $KUBECONFIG or ~/.kube/config; give --kubeconfig or --server"
            );
            return Ok(None);
        }
        let origin = match paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => "--server".into(),
            names => format!("the kubeconfig {names}"),
        };
        let selected = self.select(&Merged::read(&paths)?, origin.clone());
        selected.map(Some).with_context(|| format!("cannot use {origin}"))
    }

    fn select(&self, files: &Merged, origin: String) -> Result<Selected> {
        let context_name = self.context.as_deref().or(files.current_context());
        let context = match context_name {
            Some(name) => {
                let missing = || format!("there is no context `{name}`; {}", choices::<Context>(files));
                files.find::<Context>(name)?.with_context(missing)?.entry
            }
            None if self.cluster.is_some() || self.server.is_some() => Context::default(),
            None => bail!("no context is current; {}", choices::<Context>(files)),
        };

        let cluster_name = self.cluster.clone().or(context.cluster).unwrap_or_default();
        let mut cluster = match files.find::<Cluster>(&cluster_name)? {
            Some(found) => found.entry,
            None if self.cluster.is_none() && self.server.is_some() => Cluster::default(),
            None => bail!("there is no cluster `{cluster_name}`; {}", choices::<Cluster>(files)),
        };
        self.apply_to_cluster(&mut cluster)?;
        ensure!(cluster.server.is_some(), "the cluster `{cluster_name}` has no server; add one, or give --server");

        // As for kubectl, a user that is missing is one with no credential.
        let user_name = context.user.unwrap_or_default();
        let nobody = || Found { entry: User::default(), file: PathBuf::new() };
        let Found { entry: mut user, file: user_file } = files.find(&user_name)?.unwrap_or_else(nobody);
        self.apply_to_user(&mut user)?;

        let named = |name: String| if name.is_empty() { UNNAMED.into() } else { name };
        Ok(Selected {
            origin,
            request_timeout: self.request_timeout,
            context_name: context_name.unwrap_or(UNNAMED).into(),
            namespace: context.namespace,
            cluster_name: named(cluster_name),
            cluster,
            user_name: named(user_name),
            user,
            user_file,
        })
    }

    fn apply_to_cluster(&self, cluster: &mut Cluster) -> Result<()> {
        if self.server.is_some() {
            cluster.server.clone_from(&self.server);
            // These were about the other address.
            cluster.tls_server_name = None;
            cluster.extensions.retain(|extension| extension.name != proxy_copy::EXTENSION);
        }
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name.take());
        if let Some(file) = &self.certificate_authority {
            (cluster.certificate_authority, cluster.certificate_authority_data) = (Some(absolute(file)?), None);
            cluster.insecure_skip_tls_verify = false;
        }
        cluster.insecure_skip_tls_verify |= self.insecure_skip_tls_verify;
        Ok(())
    }

    fn apply_to_user(&self, user: &mut User) -> Result<()> {
        if let Some(file) = &self.client_certificate {
            (user.client_certificate, user.client_certificate_data) = (Some(absolute(file)?), None);
        }
        if let Some(file) = &self.client_key {
            (user.client_key, user.client_key_data) = (Some(absolute(file)?), None);
        }
        if self.token.is_some() {
            user.token.clone_from(&self.token);
            (user.token_file, user.username, user.password, user.auth_provider) = Default::default();
        }
        user.as_user = self.as_user.clone().or(user.as_user.take());
        user.as_uid = self.as_uid.clone().or(user.as_uid.take());
        if !self.as_groups.is_empty() {
            user.as_groups = Some(self.as_groups.clone());
        }
        let has_details = user.as_uid.is_some()
            || user.as_groups.as_ref().is_some_and(|groups| !groups.is_empty())
            || user.as_user_extra.as_ref().is_some_and(|extra| !extra.is_empty());
        ensure!(user.as_user.is_some() || !has_details, "acting with a group, a UID or extras needs a user; give --as");
        Ok(())
    }
}
