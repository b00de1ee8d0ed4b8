//! A control-plane node in qemu. The guest can reach nothing outside, and its API server is on a
//! loopback port here. etcd, clients and controllers run on this side, where they are not emulated.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use lab::{
    client::{Client, Credential, Endpoint},
    cluster::Base,
    packages,
    process::{Process, Signal, free_port},
};
use serde_json::{Value, json};

use super::{
    guest::{Guest, KUBERNETES},
    qemu::{self, Shell},
};

/// For anything that the guest has to do.
const PATIENCE: Duration = Duration::from_secs(420);
/// The garbage collector would watch every type, which is much for an emulated server.
const CONTROLLERS: &str =
    "daemonset,deployment,replicaset,namespace,serviceaccount,root-ca-cert-publisher,endpoint,persistentvolume-binder";

pub struct Node<'a> {
    pub base: &'a Base,
    pub endpoint: Endpoint,
    pub admin: Client,
    pub kubeconfig: PathBuf,
    controllers: Vec<Process>,
    qemu: Process,
    console: PathBuf,
    shell: Shell,
}

impl<'a> Node<'a> {
    pub fn boot(base: &'a Base, folder: &Path, guest: &Guest) -> Result<Self> {
        let (port, console, shell) = (free_port()?, folder.join("console.log"), folder.join("shell"));
        // A server on this side makes the default roles in a moment. It must leave no Lease of its own.
        base.server(KUBERNETES, &["--feature-gates=APIServerIdentity=false"])?;
        let network = format!("{},model=virtio-net-pci", qemu::network(base, port, &guest.busybox));
        let mut qemu = Command::new("qemu-system-x86_64");
        // With two emulated CPUs, guests have locked up for no cause that was found.
        // The CPU is an old one, since vector instructions are emulated more slowly than plain code.
        qemu.args("-accel tcg -cpu Nehalem,+rdrand -smp 1 -m 6G -nodefaults -display none -no-reboot".split(' '))
            // The guest's clock goes by the instructions that it has run, so a slow or busy host brings
            // it no nearer to a timeout, and no more periodic work. It falls behind the host's.
            .args(["-icount", "shift=1", "-nic", &network])
            .args(["-serial", &format!("file:{}", console.display())])
            .args(["-serial", &format!("unix:{},server=on,wait=off", shell.display())])
            .args([
                "-append",
                "console=ttyS0 quiet mitigations=off init_on_alloc=0 softlockup_panic=1 oops=panic panic=-1",
            ]);
        qemu.arg("-kernel").arg(&guest.kernel).arg("-initrd").arg(&guest.initramfs).stdout(Stdio::null());
        let mut qemu = Process::spawn(&mut qemu, &folder.join("qemu.log")).context("install qemu-system-x86")?;
        let shell = Shell::connect(&mut qemu, &shell)?;
        let endpoint = Endpoint { port, ca: base.ca.pem() };
        let (admin, kubeconfig) = (endpoint.client(&base.admin)?, base.kubeconfig(&endpoint, &base.admin)?);
        Ok(Self { base, endpoint, admin, kubeconfig, controllers: vec![], qemu, console, shell })
    }

    /// Makes it a cluster that can run workloads.
    pub fn join(&mut self) -> Result<()> {
        self.wait_for_server()?;
        let label = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
        self.wait("the node to register", |node| Ok(node.admin.patch("/api/v1/nodes/cp-1", &label)?.status == 200))?;
        for (program, flags) in
            [("kube-controller-manager", vec![format!("--controllers={CONTROLLERS}")]), ("kube-scheduler", vec![])]
        {
            let credential = Credential::cert(self.base.ca.client(program, &["system:masters"])?);
            let mut command = Command::new(packages::server(program, KUBERNETES)?);
            command.arg("--kubeconfig").arg(self.base.kubeconfig(&self.endpoint, &credential)?).args(flags);
            command.args(["--leader-elect=false", "--secure-port=0"]).stdout(Stdio::null());
            self.controllers.push(Process::spawn(&mut command, &self.base.fresh_path("controller.log"))?);
        }
        // A pod that comes before these is retried only after a long pause.
        self.wait("the controllers", |node| {
            let needed = ["configmaps/kube-root-ca.crt", "serviceaccounts/default"];
            Ok(needed.iter().all(|path| {
                node.admin.get(&format!("/api/v1/namespaces/default/{path}")).is_ok_and(|reply| reply.status == 200)
            }))
        })
    }

    /// The process of the API server.
    pub fn server(&mut self) -> Result<String> {
        Ok(self.shell("pidof kube-apiserver")?.trim().into())
    }

    /// Kills the API server, and waits until the kubelet has brought up another.
    pub fn restart_server(&mut self) -> Result<()> {
        self.controllers.iter_mut().try_for_each(|controller| controller.signal(Signal::STOP))?;
        let old = self.server()?;
        self.shell(&format!("kill -KILL {old}"))?;
        self.wait("the API server to end", |node| Ok(node.server().ok().as_ref() != Some(&old)))?;
        self.wait_for_server()?;
        self.controllers.iter_mut().try_for_each(|controller| controller.signal(Signal::CONT))
    }

    /// Clients that keep retrying can starve an emulated server until its start-up hooks time out.
    /// So the kubelet is paused for as long as a server is starting.
    fn wait_for_server(&mut self) -> Result<()> {
        let mut starting = None;
        self.wait("the API server", |node| {
            if starting.as_ref().is_none_or(|pid| node.shell(&format!("kill -0 {pid}")).is_err()) {
                starting = node.server().ok();
                node.shell(&format!("killall -{} kubelet", if starting.is_some() { "STOP" } else { "CONT" }))?;
            }
            // A connection that is made before the server listens may never be answered.
            let request = node.endpoint.client(&node.base.admin)?.request("GET", "/readyz");
            Ok(request.timeout(Duration::from_secs(5)).send()?.status() == 200)
        })?;
        self.shell("killall -CONT kubelet")?;
        self.admin = self.endpoint.client(&self.base.admin)?;
        Ok(())
    }

    /// Asks until `probe` gives true. An error counts as "not yet", but the guest's end does not.
    pub fn wait(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        loop {
            self.qemu.check_alive()?;
            match probe(self) {
                Ok(true) => return Ok(()),
                outcome if start.elapsed() > PATIENCE => bail!("gave up waiting for {what}: {outcome:?}"),
                _ => thread::sleep(Duration::from_secs(1)),
            }
        }
    }

    /// Runs one line of shell as root in the guest.
    pub fn shell(&mut self, command: &str) -> Result<String> {
        self.shell.run(command)
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.base.kubectl(&self.kubeconfig, arguments)
    }

    pub fn pods(&self, namespace: &str) -> Result<Vec<Value>> {
        let list = self.admin.get(&format!("/api/v1/namespaces/{namespace}/pods"))?.ok()?;
        Ok(list.body["items"].as_array().cloned().unwrap_or_default())
    }

    /// Waits until the namespace has one pod, which is ready, and gives its name.
    pub fn ready_pod(&mut self, namespace: &str) -> Result<String> {
        let mut name = String::new();
        self.wait(&format!("a ready pod in {namespace}"), |node| {
            let [pod] = &node.pods(namespace)?[..] else { return Ok(false) };
            name = lab::audit::text(&pod["metadata"]["name"]).into();
            Ok(pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null())
        })?;
        Ok(name)
    }

    /// What helps to understand a failure.
    pub fn report(&mut self) -> String {
        let logs = self.shell("tail -n 15 /var/log/*.log /var/log/pods/*/*/*.log | cut -c -400; true");
        let console = String::from_utf8_lossy(&fs::read(&self.console).unwrap_or_default()).into_owned();
        let events = self.kubectl("get events -A --request-timeout 20s").unwrap_or_default();
        format!("{}\n{events}\n{console}", logs.unwrap_or_default())
    }
}
