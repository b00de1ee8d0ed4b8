//! Pinned programs from conda-forge, fetched once into the user's cache.

use std::{
    env,
    fs::{self, File},
    io::{self, IsTerminal, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig};
use rattler_package_streaming::read::{extract_conda_via_buffering, extract_tar_bz2};
use ring::digest::{SHA256, digest};

pub const LATEST: &str = "1.34.3";
pub const HELM_3: &str = "3.19.0";
pub const HELM_4: &str = "4.2.0";

pub fn cache() -> Result<PathBuf> {
    let standard = || {
        Some(
            env::var_os("XDG_CACHE_HOME")
                .map(PathBuf::from)
                .or_else(|| Some(env::home_dir()?.join(".cache")))?
                .join("whodid-lab"),
        )
    };
    env::var_os("WHODID_LAB_CACHE")
        .map(PathBuf::from)
        .or_else(standard)
        .context("there is no home folder; set WHODID_LAB_CACHE")
}

/// The folder of an unpacked package.
pub fn package(name: &str, version: &str) -> Result<PathBuf> {
    let stem = format!("{name}-{version}");
    let pins = include_str!("packages.txt")
        .lines()
        .filter_map(|line| <[&str; 3]>::try_from(line.split(' ').collect::<Vec<_>>()).ok());
    let [subdir, file, sha256] = { pins }
        .find(|[_, file, _]| file.starts_with(&format!("{stem}-")))
        .with_context(|| format!("{stem} is not in tests/src/packages.txt"))?;
    cached(&stem, |folder| {
        let archive = download(&format!("{subdir}/{file}"), &stem);
        let archive =
            archive.with_context(|| format!("cannot download {file}; check the network, or set KUBEBUILDER_ASSETS"))?;
        ensure!(hex::encode(digest(&SHA256, &archive)) == sha256, "{file} does not have its pinned checksum");
        if file.ends_with(".conda") {
            extract_conda_via_buffering(archive.as_slice(), folder)
        } else {
            extract_tar_bz2(archive.as_slice(), folder)
        }?;
        Ok(())
    })
}

/// A folder in the cache, which `fill` makes if it is not there. It appears whole or not at all.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (cache, folder) = (cache()?, cache()?.join(name));
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !folder.exists() {
        let partial = cache.join(format!("{name}.part"));
        _ = fs::remove_dir_all(&partial);
        fill(&partial)?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder)
}

fn download(path: &str, label: &str) -> Result<Vec<u8>> {
    crate::pki::provider();
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()));
    let client = reqwest::blocking::Client::builder().timeout(Duration::from_secs(120)).build()?;
    let mut response = client.get(channel.base_url.url().join(path)?).send()?.error_for_status()?;
    let total = response.content_length().unwrap_or(0);
    // A terminal gets one line that counts up. A log gets a line for each quarter.
    let (step, end) = if io::stderr().is_terminal() { (1 << 20, '\r') } else { ((total / 4 + 1).max(4 << 20), '\n') };
    let mut archive = vec![];
    loop {
        write!(io::stderr(), "Downloading {label}: {} of {} MB{end}", archive.len() / 1_000_000, total / 1_000_000)?;
        if response.by_ref().take(step).read_to_end(&mut archive)? < step as usize {
            writeln!(io::stderr(), "Downloaded {label}: {} MB, unpacking", archive.len() / 1_000_000)?;
            return Ok(archive);
        }
    }
}

/// A program from `KUBEBUILDER_ASSETS`, if that is set and has it.
fn asset(program: &str) -> Option<PathBuf> {
    Some(PathBuf::from(env::var_os("KUBEBUILDER_ASSETS")?).join(program)).filter(|path| path.exists())
}

fn program(name: &str, version: &str, program: &str) -> Result<PathBuf> {
    asset(program).map_or_else(|| Ok(package(name, version)?.join("bin").join(program)), Ok)
}

pub fn etcd() -> Result<PathBuf> {
    program("etcd", "3.4.16", "etcd")
}

pub fn kubectl() -> Result<PathBuf> {
    program("kubernetes-client", LATEST, "kubectl")
}

pub fn helm(version: &str) -> Result<PathBuf> {
    Ok(package("kubernetes-helm", version)?.join("bin/helm"))
}

/// `kube-apiserver` or `kube-controller-manager`. `KUBEBUILDER_ASSETS` stands in for [`LATEST`].
pub fn server(name: &str, version: &str) -> Result<PathBuf> {
    if version == LATEST {
        program("kubernetes-server", version, name)
    } else {
        Ok(package("kubernetes-server", version)?.join("bin").join(name))
    }
}
