//! Debian's packages for the guest. They are unpacked into the lab's cache, never installed.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use lab::{packages::cached, process::output};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

const NEEDS: &str = "the VM is made from Debian 12's packages; run this on Debian 12, after `apt-get update`";

fn unpack(label: &str, names: impl FnOnce() -> Result<Vec<String>>) -> Result<PathBuf> {
    cached(&format!("debian-{label}"), |folder| {
        let downloads = tempfile::tempdir()?;
        eprintln!("Downloading Debian's {label}");
        output(Command::new("apt-get").arg("download").args(names()?).current_dir(&downloads))?;
        fs::read_dir(&downloads)?
            .try_for_each(|file| output(Command::new("dpkg-deb").arg("-x").arg(file?.path()).arg(folder)).map(drop))
    })
    .context(NEEDS)
}

pub fn runtime() -> Result<PathBuf> {
    let names = ["busybox-static", "containerd", "containernetworking-plugins", "libc6", "libseccomp2", "runc"];
    unpack("container-runtime", || Ok(names.map(Into::into).into()))
}

pub fn kernel(kernel: Kernel) -> Result<PathBuf> {
    let latest = match kernel {
        Kernel::Linux6_1 => "linux-image-cloud-amd64",
        Kernel::Linux6_12 => "linux-image-6.12-cloud-amd64",
    };
    unpack(latest, || {
        let report = output(Command::new("apt-cache").env("LC_ALL", "C").args(["depends", latest]))?;
        let image = report.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(vec![image.with_context(|| format!("apt does not know {latest}"))?.into()])
    })
}
