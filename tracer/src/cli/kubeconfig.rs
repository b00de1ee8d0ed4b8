//! The flags that choose a cluster, as kubectl's do.

use std::path::PathBuf;

use crate::kubeconfig::Selection;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeconfigArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl From<KubeconfigArgs> for Selection {
    fn from(KubeconfigArgs { kubeconfig, context }: KubeconfigArgs) -> Self {
        Self { kubeconfig, context }
    }
}
