//! What a server's command line, and the public certificates that it names, say about the server.

use std::{
    fs::File,
    io::Read,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::k8s::authority;

/// No certificate file is read further than this.
const PEM_BYTES: u64 = 256 << 10;

pub struct ServerSettings {
    pub etcd_prefix: String,
    pub address: SocketAddr,
    /// Names the cluster; see [`authority::names`].
    pub authority: Option<Arc<str>>,
}

impl ServerSettings {
    /// `command_line` has its arguments apart by NUL, as in /proc.
    pub fn read(pid: u32, command_line: &str) -> Self {
        let flag = |name| flag(command_line, name);
        let host = ["advertise-address", "bind-address"].into_iter().find_map(|name| flag(name)?.parse().ok());
        let port = flag("secure-port").and_then(|port| port.parse().ok());
        // The serving certificate's authority is the one that kubeconfigs hold, and usually signs clients too.
        let authority = ["tls-cert-file", "client-ca-file"]
            .into_iter()
            .find_map(|name| authority::names(&read_in_process(pid, flag(name)?)?).into_iter().next());
        Self {
            etcd_prefix: flag("etcd-prefix").unwrap_or("/registry").into(),
            address: SocketAddr::new(host.unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED)), port.unwrap_or(6443)),
            authority,
        }
    }
}

/// The last value of a flag, in any spelling that the server takes.
fn flag<'a>(command_line: &'a str, name: &str) -> Option<&'a str> {
    let mut found = None;
    let mut arguments = command_line.split('\0');
    while let Some(argument) = arguments.next() {
        let (flag, value) = argument.split_once('=').map_or((argument, None), |(flag, value)| (flag, Some(value)));
        if flag.strip_prefix("--").is_some_and(|flag| flag.replace('_', "-") == name) {
            found = value.or_else(|| arguments.next()).or(found);
        }
    }
    found
}

/// Reads a regular file as the process sees it. The process chose the path, so it cannot lead out
/// of the process's root, and is not opened for reading until it is known to be no device or pipe.
fn read_in_process(pid: u32, path: &str) -> Option<Vec<u8>> {
    let start = File::open(format!("/proc/{pid}/{}", if path.starts_with('/') { "root" } else { "cwd" })).ok()?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let handle = File::from(openat2(&start, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve).ok()?);
    handle.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
    let file = File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle))).ok()?;
    let mut bytes = vec![];
    file.take(PEM_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_of_a_flag_wins() {
        let read = |command_line| ServerSettings::read(std::process::id(), command_line);
        let plain = read("server\0--v=2\0");
        assert_eq!([plain.etcd_prefix, plain.address.to_string()], ["/registry", "0.0.0.0:6443"]);
        let set = read("server\0--etcd-prefix=/a\0--etcd_prefix\0/b\0--bind-address=::1\0--secure-port\08443\0");
        assert_eq!([set.etcd_prefix, set.address.to_string()], ["/b", "[::1]:8443"]);
    }

    #[test]
    fn only_a_regular_file_is_read() {
        let read = |path| read_in_process(std::process::id(), path);
        assert!(read("/dev/zero").is_none() && read("/").is_none());
        assert!(read("Cargo.toml").is_some_and(|bytes| bytes.starts_with(b"[package]")));
    }
}
