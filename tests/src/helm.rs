//! Real helm, with whodid's chart or one of a single ConfigMap.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::rand::{SecureRandom, SystemRandom};

use crate::{cluster::Base, packages, process::output};

/// whodid's own.
pub fn chart() -> PathBuf {
    crate::workspace().join("deploy/helm/whodid")
}

/// What deploy/whodid.yaml should hold.
pub fn manifest() -> Result<String> {
    let mut helm = Command::new(packages::helm(packages::HELM_3)?);
    let rendered = output(helm.env_clear().args(["template", "whodid", "--namespace", "default"]).arg(chart()))?;
    Ok(format!("# The chart with its default values. `cargo xtask manifest` writes this file.\n{rendered}"))
}

/// Writes the chart `./chart`. `ballast` random bytes make a release that does not compress.
pub fn write_chart(base: &Base, ballast: usize) -> Result<()> {
    let chart = base.folder().join("chart");
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: shop\nversion: 1.0.0\n")?;
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n  revision: \"{{ .Release.Revision }}\"\n";
    fs::write(chart.join("templates/map.yaml"), template)?;
    let mut random = vec![0; ballast];
    SystemRandom::new().fill(&mut random).map_err(|_| anyhow::anyhow!("no randomness"))?;
    Ok(fs::write(chart.join("values.yaml"), format!("ballast: \"{}\"\n", BASE64_STANDARD.encode(random)))?)
}

/// `arguments` are split at spaces. `driver` is `secret` or `configmap`.
pub fn run(base: &Base, version: &str, driver: &str, kubeconfig: &Path, arguments: &str) -> Result<String> {
    output(
        base.tool(&packages::helm(version)?, kubeconfig)
            .current_dir(base.folder())
            .env("HELM_DRIVER", driver)
            .args(arguments.split(' ')),
    )
}
