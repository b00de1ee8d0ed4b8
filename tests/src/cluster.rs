//! etcd, kube-apiserver and kube-controller-manager, with audit logging off unless asked for.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result};
use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    client::{Client, Credential, Endpoint},
    packages,
    pki::Authority,
    process::{Process, free_port, output},
    wait_until,
};

/// A static token of `token-user`, who may do anything.
pub const TOKEN: &str = "static-token-0f3a9c";
/// One of `many-groups`, who may too, and is in 100 more groups.
pub const MANY_GROUPS_TOKEN: &str = "static-token-77d1be";

/// What API servers share: etcd, the certificates and a folder.
pub struct Base {
    pub etcd: Process,
    pub etcd_port: u16,
    pub ca: Authority,
    pub front_proxy_ca: Authority,
    pub admin: Credential,
    folder: TempDir,
}

pub struct ApiServer {
    pub process: Process,
    pub endpoint: Endpoint,
    pub admin: Client,
}

/// One API server on an etcd of its own.
pub struct Cluster {
    pub server: ApiServer,
    pub base: Base,
    version: String,
}

impl Base {
    pub fn start() -> Result<Self> {
        // In memory where possible, since etcd waits for the disk on every write.
        let builder = tempfile::Builder::new().prefix("whodid-lab-").clone();
        let roomy = rustix::fs::statvfs("/dev/shm").is_ok_and(|space| {
            space.f_bavail * space.f_frsize > 4 << 30 && !space.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC)
        });
        let folder = if roomy { builder.tempdir_in("/dev/shm") } else { builder.tempdir() }?;
        let path = folder.path();
        let (ca, front_proxy_ca) = (Authority::new("kubernetes")?, Authority::new("front-proxy-ca")?);
        fs::write(path.join("ca.crt"), ca.pem())?;
        fs::write(path.join("front-proxy-ca.crt"), front_proxy_ca.pem())?;
        ca.server(&["127.0.0.1", "localhost"])?.save(path, "server")?;
        front_proxy_ca.client("front-proxy-client", &[])?.save(path, "front-proxy")?;
        let signer = KeyPair::generate()?;
        fs::write(path.join("sa.key"), signer.serialize_pem())?;
        fs::write(path.join("sa.pub"), signer.public_key_pem())?;
        let groups: String = (0..100).map(|n| format!(",group-{n}")).collect();
        fs::write(
            path.join("tokens.csv"),
            format!(
                "{TOKEN},token-user,uid-1,\"system:masters,ops\"\n{MANY_GROUPS_TOKEN},many-groups,uid-2,\"system:masters{groups}\"\n"
            ),
        )?;

        let (etcd_port, peer) = (free_port()?, format!("http://127.0.0.1:{}", free_port()?));
        let mut etcd = Command::new(packages::etcd()?);
        etcd.arg("--data-dir").arg(path.join("etcd")).args([
            format!("--listen-client-urls=http://127.0.0.1:{etcd_port}"),
            format!("--advertise-client-urls=http://127.0.0.1:{etcd_port}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]);
        let etcd = Process::spawn(etcd.stdout(Stdio::null()), &path.join("etcd.log"))?;
        let admin = Credential::cert(ca.client("kubernetes-admin", &["system:masters"])?);
        Ok(Self { etcd, etcd_port, ca, front_proxy_ca, admin, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A path in the lab's folder that has not been used.
    pub fn fresh_path(&self, name: &str) -> PathBuf {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        self.folder().join(format!("{}-{name}", NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// The flags that turn an audit log on, and where it is written.
    pub fn audit_flags(&self, policy: &str) -> Result<(Vec<String>, PathBuf)> {
        let (file, log) = (self.fresh_path("policy.yaml"), self.fresh_path("audit.log"));
        fs::write(&file, policy)?;
        Ok((
            vec![
                format!("--audit-policy-file={}", file.display()),
                format!("--audit-log-path={}", log.display()),
                "--audit-log-maxsize=10000".into(),
            ],
            log,
        ))
    }

    pub fn server(&self, version: &str, flags: &[impl AsRef<str>]) -> Result<ApiServer> {
        self.launch(Command::new(packages::server("kube-apiserver", version)?), free_port()?, flags)
    }

    /// Adds the server's flags to `command`, runs it, and waits until it serves.
    pub fn launch(&self, mut command: Command, port: u16, flags: &[impl AsRef<str>]) -> Result<ApiServer> {
        for (flag, file) in [
            ("client-ca-file", "ca.crt"),
            ("tls-cert-file", "server.crt"),
            ("tls-private-key-file", "server.key"),
            ("service-account-key-file", "sa.pub"),
            ("service-account-signing-key-file", "sa.key"),
            ("token-auth-file", "tokens.csv"),
            ("requestheader-client-ca-file", "front-proxy-ca.crt"),
            ("proxy-client-cert-file", "front-proxy.crt"),
            ("proxy-client-key-file", "front-proxy.key"),
        ] {
            command.arg(format!("--{flag}={}", self.folder().join(file).display()));
        }
        command
            .args([format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_port), format!("--secure-port={port}")])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--authorization-mode=Node,RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--allow-privileged",
                "--disable-admission-plugins=ServiceAccount",
                "--requestheader-allowed-names=front-proxy-client",
                "--requestheader-username-headers=X-Remote-User",
                "--requestheader-group-headers=X-Remote-Group",
                "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            ]);
        command.args(flags.iter().map(AsRef::as_ref)).stdout(Stdio::null());
        let mut process = Process::spawn(&mut command, &self.fresh_path("apiserver.log"))?;
        let endpoint = Endpoint { port, ca: self.ca.pem() };
        let admin = endpoint.client(&self.admin)?;
        wait_until("the API server", || {
            process.check_alive()?;
            let needed = [
                "/readyz",
                "/api/v1/namespaces/default",
                "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
            ];
            Ok(needed.iter().all(|path| admin.get(path).is_ok_and(|reply| reply.status == 200)))
        })?;
        Ok(ApiServer { process, endpoint, admin })
    }

    pub fn kubeconfig(&self, endpoint: &Endpoint, credential: &Credential) -> Result<PathBuf> {
        let path = self.fresh_path("kubeconfig");
        endpoint.write_kubeconfig(&path, credential)?;
        Ok(path)
    }

    /// kubectl or helm, kept away from the user's own configuration.
    pub fn tool(&self, program: &Path, kubeconfig: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.folder())
            .env("KUBECONFIG", kubeconfig);
        command
    }

    /// `arguments` are split at spaces.
    pub fn kubectl(&self, kubeconfig: &Path, arguments: &str) -> Result<String> {
        output(self.tool(&packages::kubectl()?, kubeconfig).args(arguments.split(' ')))
    }
}

impl ApiServer {
    /// Makes a service account that may do anything, and a token for it that is bound to `pod`.
    pub fn service_account(&self, namespace: &str, name: &str, pod: &str) -> Result<Credential> {
        let create = |path: &str, body: Value| {
            self.admin.post(path, &body).and_then(|reply| if reply.status == 409 { Ok(reply) } else { reply.ok() })
        };
        create("/api/v1/namespaces", json!({"metadata": {"name": namespace}}))?;
        let inside = format!("/api/v1/namespaces/{namespace}");
        create(&format!("{inside}/serviceaccounts"), json!({"metadata": {"name": name}}))?;
        self.grant("cluster-admin", &format!("system:serviceaccount:{namespace}:{name}"))?;
        let mut object = crate::objects::pod(pod);
        object["spec"]["serviceAccountName"] = json!(name);
        create(&format!("{inside}/pods"), object)?;
        let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}});
        let reply = create(&format!("{inside}/serviceaccounts/{name}/token"), request)?;
        Ok(Credential::token(reply.body["status"]["token"].as_str().context("no token")?))
    }

    /// Binds a ClusterRole to a user, and waits until the authorizer knows.
    pub fn grant(&self, role: &str, user: &str) -> Result<()> {
        const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
        let binding = json!({
            "metadata": {"generateName": "lab-"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": user}],
        });
        self.admin.post(&format!("{RBAC}/clusterrolebindings"), &binding)?.ok()?;
        let rule = self.admin.get(&format!("{RBAC}/clusterroles/{role}"))?.ok()?.body["rules"][0].take();
        let attributes = json!({"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": rule["resources"][0], "name": rule["resourceNames"][0]});
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        wait_until("a role binding", || {
            Ok(
                self.admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)?.body["status"]["allowed"]
                    == true,
            )
        })
    }

    /// Installs the namespaced custom resource `widgets.example.com`.
    pub fn install_widgets(&self) -> Result<()> {
        self.admin.post(crate::objects::CRDS, &crate::objects::widget_definition())?.ok()?;
        wait_until("the CRD", || Ok(self.admin.get("/apis/example.com/v1/widgets")?.status == 200))
    }
}

impl Cluster {
    pub fn start() -> Result<Self> {
        Self::with_flags(packages::LATEST, &[""; 0])
    }

    pub fn with_flags(version: &str, flags: &[impl AsRef<str>]) -> Result<Self> {
        Self::on(Base::start()?, version, flags)
    }

    pub fn on(base: Base, version: &str, flags: &[impl AsRef<str>]) -> Result<Self> {
        Ok(Self { server: base.server(version, flags)?, base, version: version.into() })
    }

    /// With a Metadata audit log of every request, at the returned path.
    pub fn audited(version: &str, more: &[&str]) -> Result<(Self, PathBuf)> {
        let base = Base::start()?;
        let (mut flags, log) = base.audit_flags(crate::audit::EVERYTHING)?;
        flags.extend(more.iter().map(|flag| flag.to_string()));
        Ok((Self::on(base, version, &flags)?, log))
    }

    /// A kubeconfig for `kubernetes-admin`.
    pub fn kubeconfig(&self) -> Result<PathBuf> {
        self.base.kubeconfig(&self.server.endpoint, &self.base.admin)
    }

    /// Runs the named controllers, each with a service account of its own.
    pub fn controllers(&self, names: &str) -> Result<Process> {
        let credential = Credential::cert(self.base.ca.client("system:kube-controller-manager", &[])?);
        let mut command = Command::new(packages::server("kube-controller-manager", &self.version)?);
        command
            .arg("--kubeconfig")
            .arg(self.base.kubeconfig(&self.server.endpoint, &credential)?)
            .arg(format!("--controllers={names}"));
        command.args(["--use-service-account-credentials", "--leader-elect=false", "--secure-port=0"]);
        Process::spawn(command.stdout(Stdio::null()), &self.base.fresh_path("controllers.log"))
    }
}
