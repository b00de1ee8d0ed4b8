//! Whether this machine and this process can trace.

use std::{fs, path::Path};

use rustix::thread::{CapabilitySet, capabilities};

use super::{Check, probes};
use crate::gobin::Architecture;

const USE_PROXY: &str = "use `whodid proxy`, which needs no probes";

pub fn checks() -> Vec<Check> {
    let check = |subject: &str, outcome| Check { subject: subject.into(), outcome };
    let mut checks = vec![
        check("architecture", architecture()),
        check("uprobes", uprobes()),
        check("privileges", privileges()),
        check("/proc", proc_mount()),
    ];
    // Its version says too little: RHEL's 5.14 has the BPF of a far later one.
    if Check::require_all(&checks).is_ok() {
        let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
        checks.push(check("kernel", kernel(probes::try_load(), &lockdown)));
    }
    checks
}

fn architecture() -> Result<String, String> {
    let name = Architecture::NATIVE.map(|native| native.to_string());
    name.ok_or_else(|| {
        format!("this machine is {}, and the probes are for x86-64 and arm64; {USE_PROXY}", std::env::consts::ARCH)
    })
}

/// `lockdown` lists the modes, with the current one in brackets. It is empty in a pod, which has no securityfs.
fn kernel(trial: anyhow::Result<()>, lockdown: &str) -> Result<String, String> {
    let linux = format!("Linux {}", rustix::system::uname().release().to_string_lossy());
    let mode = lockdown.split(['[', ']']).nth(1).unwrap_or("not known");
    let Err(error) = trial else { return Ok(format!("{linux} took a trial probe; lockdown: {mode}")) };
    // On arm64, a program that has both calls and a tail call needs 6.0.
    let oldest = if Architecture::NATIVE == Some(Architecture::Arm64) { "6.0" } else { "5.15" };
    let unlock = if mode == "confidentiality" { "boot with lockdown=integrity, or " } else { "" };
    Err(format!(
        "{linux} failed a trial: {error:#}; it needs the BPF of Linux {oldest} or later, with the JIT on and no \
         policy that forbids bpf(2); {unlock}upgrade it, or {USE_PROXY}"
    ))
}

fn uprobes() -> Result<String, String> {
    if Path::new("/sys/bus/event_source/devices/uprobe/type").exists() {
        return Ok("available".into());
    }
    Err(format!(
        "/sys/bus/event_source/devices/uprobe is missing; \
         mount /sys, boot a kernel with CONFIG_UPROBE_EVENTS, or {USE_PROXY}"
    ))
}

fn privileges() -> Result<String, String> {
    const REMEDY: &str = "run whodid as root (with sudo), or in a privileged pod with hostPID";
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [(CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"), (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE")];
    let missing: Vec<_> =
        needed.iter().filter(|(capability, _)| !held.contains(*capability)).map(|(_, name)| *name).collect();
    if !missing.is_empty() {
        return Err(format!("missing {}; {REMEDY}", missing.join(" and ")));
    }
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if !users.is_empty() && !users.split_whitespace().eq(["0", "0", "4294967295"]) {
        return Err(format!("root in a user namespace cannot load probes; on the host, {REMEDY}"));
    }
    Ok("CAP_SYS_ADMIN and CAP_SYS_PTRACE".into())
}

/// Processes are found in /proc and then named to the kernel, so the two must agree on numbers.
fn proc_mount() -> Result<String, String> {
    if fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str()) {
        return Ok("matches this PID namespace".into());
    }
    Err("it is not mounted for this PID namespace; mount it with `mount -t proc proc /proc`".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_decides_and_lockdown_only_adds_a_remedy() {
        let locked = "none integrity [confidentiality]\n";
        assert!(kernel(Ok(()), locked).unwrap().ends_with("lockdown: confidentiality"));
        assert!(kernel(Ok(()), "").unwrap().ends_with("lockdown: not known"));
        let refused = |lockdown| kernel(Err(anyhow::anyhow!("refused")), lockdown).unwrap_err();
        assert!(refused(locked).contains("lockdown=integrity"));
        assert!(!refused("none [integrity] confidentiality\n").contains("lockdown"));
    }
}
