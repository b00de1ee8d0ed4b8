use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use http::Uri;

use super::{
    capture,
    kubeconfig::KubeconfigArgs,
    values::{self, one_of},
};
use crate::{
    capture::webhook::{self, Address, Chatter, Provider, Rules},
    k8s::{self, resources::BUILT_IN},
    kubeconfig::Selection,
    store,
    tls::PairFiles,
};

/// A private GKE cluster's control plane reaches a pod on this port and on 443 alone.
const USUAL_PORT: u16 = 10250;
const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// Record any cluster's writes as an admission webhook, managed ones too (needs no root)
///
/// It allows every write, and watches the cluster to confirm what was stored. The chart runs it with `--set mode=webhook`.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  whodid webhook --register https://127.0.0.1:8443
  whodid webhook --register https://host.docker.internal:8443 --listen :8443")]
pub struct Args {
    /// Make a certificate, register at this URL, and remove the registration on exit
    #[arg(long, value_name = "URL", value_parser = url, required_unless_present = "tls_cert")]
    register: Option<Uri>,
    /// The address to serve on [default: the port of --register, or else 10250; on loopback if that URL is]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// The serving certificate, if something else has registered the webhook
    #[arg(long, value_name = "FILE", requires = "tls_key", conflicts_with = "register")]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A file with the secret path of that registration. Reviews on any other are ignored
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    path_file: Option<PathBuf>,
    /// Record these too. Each such write then waits for the webhook
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true, value_parser = one_of::<Chatter>())]
    include: Vec<Chatter>,
    /// Leave these namespaces out [default: in a pod, its own]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = name)]
    exclude_namespace: Vec<String>,
    /// Leave these types out, such as secrets or widgets.example.com
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = type_name)]
    exclude_resource: Vec<String>,
    /// Record only these API groups, beside the core group [default: all]
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', value_parser = name)]
    only_group: Vec<String>,
    /// Where to make the dry run of a ConfigMap that shows that the server calls [default: the pod's or the context's namespace]
    #[arg(long, value_name = "NAME", value_parser = name)]
    canary_namespace: Option<String>,
    /// Whose traps to name if the server does not call [default: by the server's version and address]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = one_of::<Provider>())]
    provider: Option<Provider>,
    #[command(flatten)]
    cluster: KubeconfigArgs,
    #[command(flatten)]
    capture: capture::Args,
}

fn url(text: &str) -> Result<Uri, String> {
    let is_usable = |url: &Uri| {
        let has_plain_host =
            url.authority().is_some_and(|host| !host.host().is_empty() && !host.as_str().contains('@'));
        url.scheme_str() == Some("https") && has_plain_host && url.query().is_none() && url.port_u16() != Some(0)
    };
    let url = text.trim().parse().ok().filter(is_usable);
    url.ok_or_else(|| {
        "expected the address at which the API server reaches whodid, such as https://10.0.0.7:8443".into()
    })
}

fn name(text: &str) -> Result<String, String> {
    let name = Some(text.trim().to_lowercase()).filter(|name| k8s::is_dns_subdomain(name));
    name.ok_or_else(|| "expected a name of letters, digits, `-` and `.`".into())
}

/// A built-in type may go by any of its names.
fn type_name(text: &str) -> Result<String, String> {
    let text = name(text)?;
    let built_in = BUILT_IN
        .iter()
        .find(|ty| ty.plural == text || ty.kind.eq_ignore_ascii_case(&text) || ty.short_names.contains(&text));
    match built_in {
        Some(ty) => Ok(k8s::qualified(&ty.group, &ty.plural)),
        None if text.contains('.') => Ok(text),
        None => Err("it is no built-in type; give a custom one as PLURAL.GROUP, such as widgets.example.com".into()),
    }
}

fn default_address(url: Option<&Uri>) -> SocketAddr {
    let host = url.and_then(Uri::host).unwrap_or_default().replace("localhost", "127.0.0.1");
    let loopback = host.trim_matches(['[', ']']).parse().ok().filter(IpAddr::is_loopback);
    let port = url.map_or(USUAL_PORT, |url| url.port_u16().unwrap_or(443));
    SocketAddr::new(loopback.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port)
}

fn read_path(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {} as text", file.display()))?;
    let path = text.trim_start_matches('\u{feff}').trim().trim_start_matches('/');
    ensure!(
        !path.is_empty() && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte)),
        "{} must hold one path of letters, digits, `-`, `.`, `_` and `/`",
        file.display()
    );
    Ok(format!("/{path}"))
}

impl Args {
    pub fn run(self) -> Result<()> {
        let cluster = Selection::from(self.cluster).load()?;
        ensure!(
            cluster.is_some() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            "there is no kubeconfig in $KUBECONFIG or ~/.kube/config; name one with --kubeconfig"
        );
        let own_namespace = fs::read_to_string(POD_NAMESPACE).ok().filter(|_| cluster.is_none());
        let of_context = cluster.as_ref().and_then(|selected| selected.namespace()).map(String::from);
        let canary_namespace =
            self.canary_namespace.or(own_namespace.clone()).or(of_context).unwrap_or("default".into());
        let listen = self.listen.unwrap_or_else(|| default_address(self.register.as_ref()));
        let address = match (self.register, self.tls_cert.zip(self.tls_key)) {
            (Some(url), _) => Address::Own(url),
            (None, files) => {
                let (cert, key) = files.context("give --register, or --tls-cert and --tls-key")?;
                let path = self.path_file.as_deref().map(read_path).transpose()?;
                if path.is_none() {
                    tracing::warn!("anyone who can reach {listen} can make up reviews; give --path-file");
                }
                Address::Given { pair: PairFiles { cert, key }.read()?, path }
            }
        };
        let core_group = (!self.only_group.is_empty()).then(String::new);
        let rules = Rules {
            included: self.include,
            excluded_types: self.exclude_resource,
            excluded_namespaces: match self.exclude_namespace.is_empty() {
                true => own_namespace.into_iter().collect(),
                false => self.exclude_namespace,
            },
            groups: core_group.into_iter().chain(self.only_group).collect(),
        };
        let usual_folder =
            cluster.as_ref().map_or(Some(store::AGENT_FOLDER.into()), |selected| selected.default_folder());
        let data_dir = self.capture.data_dir.clone().or(usual_folder);
        let data_dir = data_dir.context("there is no folder for the webhook's data; name one with --data-dir")?;
        let changes = self.capture.changes();
        let options =
            webhook::Options { cluster, listen, address, rules, canary_namespace, provider: self.provider, changes };
        self.capture.start(&data_dir)?.run(|recorder, shutdown| webhook::run(options, recorder, shutdown))
    }
}
