//! Whether this machine and this process can trace.

use std::{fs, path::Path};

use procfs::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

use super::Check;

const OLDEST_KERNEL: (u8, u8) = (5, 15);
const USE_PROXY: &str = "use `whodid proxy`, which needs no probes";

pub fn checks() -> Vec<Check> {
    let uname = rustix::system::uname();
    [
        ("architecture", architecture(&uname.machine().to_string_lossy())),
        ("kernel", kernel(&uname.release().to_string_lossy())),
        ("uprobes", uprobes()),
        ("privileges", privileges()),
        ("lockdown", lockdown(&fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default())),
        ("/proc", proc_mount()),
    ]
    .into_iter()
    .map(|(subject, outcome)| Check { subject: subject.into(), outcome })
    .collect()
}

fn architecture(machine: &str) -> Result<String, String> {
    if machine == "x86_64" {
        Ok(machine.into())
    } else {
        Err(format!("this machine is {machine}, and the probes are for x86-64; {USE_PROXY}"))
    }
}

fn kernel(release: &str) -> Result<String, String> {
    let (major, minor) = OLDEST_KERNEL;
    match release.parse::<KernelVersion>() {
        Ok(version) if (version.major, version.minor) < OLDEST_KERNEL => {
            Err(format!("Linux {release} is too old; upgrade to {major}.{minor} or later, or {USE_PROXY}"))
        }
        _ => Ok(format!("Linux {release}")),
    }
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

fn lockdown(modes: &str) -> Result<String, String> {
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Err(format!(
            "the kernel is locked down for confidentiality, which forbids tracing; \
             boot with lockdown=integrity, or {USE_PROXY}"
        )),
        mode => Ok(mode.unwrap_or("none").into()),
    }
}

/// Processes are found in /proc and then named to the kernel, so the two must agree on numbers.
fn proc_mount() -> Result<String, String> {
    if fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str()) {
        return Ok("matches this PID namespace".into());
    }
    Err("it is not mounted for this PID namespace; mount it with `mount -t proc proc /proc`".into())
}

/// Objects pass through the agent's memory, and must not reach a disk by way of a crash.
pub(super) fn forbid_core_dumps() -> rustix::io::Result<()> {
    use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // That limit does not hold where the kernel pipes cores to a program.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unusable_host_gets_a_remedy() {
        assert!(kernel("5.10.0-33-amd64").unwrap_err().contains("upgrade to 5.15"));
        assert!(kernel("5.15.0-1051-azure").is_ok());
        assert!(architecture("aarch64").unwrap_err().contains("whodid proxy"));
        assert!(lockdown("none integrity [confidentiality]\n").unwrap_err().contains("lockdown=integrity"));
        assert_eq!(lockdown("none [integrity] confidentiality\n").unwrap(), "integrity");
    }
}
