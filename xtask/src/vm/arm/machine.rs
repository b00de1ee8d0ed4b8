//! An arm64 machine in qemu, with an API server and the agent. etcd and the clients run on this side.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use lab::{
    audit,
    capture::json_lines,
    client::Endpoint,
    cluster::Base,
    go::Arch,
    next_server,
    process::{Process, free_port},
};
use serde_json::Value;

use crate::next::OFF_READ_PATH;
use crate::vm::{
    debian::{self, Kernel},
    initramfs::{self, add_modules, copy},
    qemu::{self, Shell},
};

/// For anything that the guest has to do.
const PATIENCE: Duration = Duration::from_secs(420);
pub const SERVER: &str = "/bin/next-server";
const METRICS: &str = "127.0.0.1:9464";

pub struct Machine<'a> {
    pub base: &'a Base,
    pub endpoint: Endpoint,
    pub shell: Shell,
    /// What the server and the agent print arrives in these two files.
    pub audit_log: PathBuf,
    records: PathBuf,
    /// Those of the agent whose probes are off the read path.
    writes: PathBuf,
    console: PathBuf,
    qemu: Process,
}

impl<'a> Machine<'a> {
    pub fn boot(base: &'a Base, kernel: Kernel, whodid: &Path) -> Result<Self> {
        let (root, busybox) = (base.fresh_path("root"), debian::busybox(Arch::Amd64)?);
        copy(&debian::busybox(Arch::Arm64)?, &root.join("bin"))?;
        copy(&next_server::executable(Arch::Arm64)?, &root.join("bin"))?;
        fs::copy(whodid, root.join("bin/whodid")).with_context(|| format!("cannot copy {}", whodid.display()))?;
        for (_, file) in next_server::FILES {
            copy(&base.folder().join(file), &root.join("etc"))?;
        }
        fs::write(root.join("etc/policy.yaml"), audit::EVERYTHING)?;
        let kernel =
            add_modules(&debian::kernel(kernel, Arch::Arm64)?, &["drivers/char/virtio_console"], &busybox, &root)?;
        let initramfs = initramfs::pack(&root, include_str!("init.sh"), &busybox)?;

        println!("Booting {}", kernel.file_name().unwrap_or_default().display());
        let endpoint = Endpoint { port: free_port()?, ca: base.ca.pem() };
        let [console, socket, audit_log, records, writes] =
            ["console.log", "shell", "audit.log", "records", "writes"].map(|name| base.fresh_path(name));
        let mut qemu = Command::new("qemu-system-aarch64");
        qemu.args("-M virt -accel tcg -cpu cortex-a72 -smp 1 -m 2G -nodefaults -display none -no-reboot".split(' '))
            .args(["-netdev", &format!("{},id=net", qemu::network(base, endpoint.port, &busybox))])
            .args(["-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-serial-pci"])
            .args(["-serial", &format!("file:{}", console.display())])
            .args(["-append", "console=ttyAMA0 quiet mitigations=off init_on_alloc=0 oops=panic panic=-1"]);
        let ports =
            [("socket,server=on,wait=off", &socket), ("file", &audit_log), ("file", &records), ("file", &writes)];
        for (number, (backend, path)) in (1..).zip(ports) {
            qemu.args(["-chardev", &format!("{backend},id=port{number},path={}", path.display())]);
            qemu.args(["-device", &format!("virtserialport,chardev=port{number},nr={number}")]);
        }
        qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initramfs).stdout(Stdio::null());
        let mut qemu = Process::spawn(&mut qemu, &base.fresh_path("qemu.log")).context("install qemu-system-arm")?;
        let shell = Shell::connect(&mut qemu, &socket)?;
        let mut machine = Self { base, endpoint, shell, audit_log, records, writes, console, qemu };
        let booted = machine.wait("the guest", |machine| Ok(machine.console().contains("booted Linux")));
        booted.with_context(|| machine.console())?;
        machine.shell.run(&format!("date -s @{}", UNIX_EPOCH.elapsed()?.as_secs()))?;
        Ok(machine)
    }

    /// Asks until `probe` gives true.
    pub fn wait(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !probe(self).with_context(|| format!("while waiting for {what}"))? {
            self.qemu.check_alive()?;
            ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
            thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    pub fn start_server(&mut self) -> Result<()> {
        let files = next_server::file_flags(Path::new("/etc")).join(" ");
        self.shell.run(&format!(
            "{SERVER} {files} --etcd-servers=http://10.0.2.100:2379 --secure-port=6443 --bind-address=0.0.0.0 \
             --advertise-address=10.0.2.15 --audit-policy-file=/etc/policy.yaml --audit-log-path=- \
             >/dev/audit 2>/var/log/server.log & echo $! >/var/server.pid"
        ))?;
        self.wait("the API server", |machine| {
            machine.shell.run("kill -0 $(cat /var/server.pid)")?;
            next_server::is_ready(machine.base, &machine.endpoint)
        })
    }

    pub fn start_agent(&mut self) -> Result<()> {
        self.shell.run(&format!(
            "(whodid agent --pid $(cat /var/server.pid) --record all -o json --metrics-listen {METRICS} >/dev/records; \
             echo $? >/var/agent.status) >/var/log/agent.log 2>&1 &"
        ))?;
        self.wait("the agent", |machine| {
            ensure!(machine.agent_status()?.is_empty(), "the agent has ended");
            Ok(machine.shell.run("cat /var/log/agent.log")?.contains("ready:"))
        })
    }

    /// Starts a second agent, whose probes are off the read path.
    pub fn start_write_agent(&mut self) -> Result<()> {
        self.shell.run(&format!(
            "(whodid agent --pid $(cat /var/server.pid) {OFF_READ_PATH} -o json >/dev/writes; echo it has ended) \
             >/var/log/writes.log 2>&1 &"
        ))?;
        self.wait("the second agent", |machine| {
            let log = machine.write_agent_log()?;
            ensure!(!log.contains("it has ended"), "the second agent has ended");
            Ok(log.contains("ready:"))
        })
    }

    pub fn write_agent_log(&mut self) -> Result<String> {
        self.shell.run("cat /var/log/writes.log")
    }

    /// Its records, once [`Self::stop_agent`] has ended it too.
    pub fn writes(&mut self) -> Result<Vec<Value>> {
        self.wait("the second agent to end", |machine| Ok(machine.write_agent_log()?.contains("it has ended")))?;
        json_lines(&String::from_utf8_lossy(&fs::read(&self.writes)?))
    }

    /// Empty for as long as it runs.
    fn agent_status(&mut self) -> Result<String> {
        Ok(self.shell.run("cat /var/agent.status 2>/dev/null; true")?.trim().into())
    }

    /// Ends it cleanly, and gives all its records.
    pub fn stop_agent(&mut self) -> Result<Vec<Value>> {
        self.shell.run("kill $(pidof whodid)")?;
        self.wait("the agent to end", |machine| Ok(!machine.agent_status()?.is_empty()))?;
        let status = self.agent_status()?;
        ensure!(status == "0", "the agent ended with status {status}");
        self.records()
    }

    pub fn records(&self) -> Result<Vec<Value>> {
        json_lines(&String::from_utf8_lossy(&fs::read(&self.records)?))
    }

    pub fn metric(&mut self, series: &str) -> Result<u64> {
        let text = self.shell.run(&format!("wget -qO- http://{METRICS}/metrics"))?;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("the agent has no metric {series}"))?.parse()?)
    }

    fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.console).unwrap_or_default()).into()
    }

    /// What helps to understand a failure.
    pub fn report(&mut self) -> String {
        let logs = self.shell.run("tail -n 30 /var/log/*.log | cut -c -400");
        format!("{}\n{}", logs.unwrap_or_default(), self.console())
    }
}
