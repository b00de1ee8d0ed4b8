//! What happens to a cluster before it is asked about.

use std::path::PathBuf;

use anyhow::Result;
use lab::{
    audit::text,
    client::{Client, Credential},
    cluster::{ApiServer, Base},
    helm,
    objects::*,
    packages::HELM_3,
    wait_for, wait_until,
};
use serde_json::json;

use crate::truth::room::{label, with_finalizer};

pub const CONTROLLERS: &str = "deployment,replicaset,garbagecollector";
const SHOP: &str = "/api/v1/namespaces/shop";
const APPS: &str = "/apis/apps/v1/namespaces/shop/deployments";

/// Each is a user's name. Beside those that mean something in SQL, in a parameter or in a pattern stand those that a
/// wrong reading of them would match.
pub const ODD_NAMES: [&str; 13] = [
    "o'brien",
    "x'); DROP TABLE records; --",
    r"corp\tom",
    "corp\tom",
    r"trailing\",
    r"\N",
    "100%_sure",
    "100 ensure",
    "{p1:String}",
    "say \"two\nlines\"",
    "a.c[d]+(e)?$",
    "abcd",
    "Zoë 🦀",
];

/// A way into a cluster, for people whose names all begin alike.
pub struct Door<'a> {
    pub base: &'a Base,
    pub server: &'a ApiServer,
    pub prefix: &'a str,
}

impl Door<'_> {
    fn credential(&self, name: &str) -> Result<Credential> {
        Ok(Credential::cert(self.base.ca.client(&format!("{}{name}", self.prefix), &["system:masters"])?))
    }

    pub fn person(&self, name: &str) -> Result<Client> {
        self.server.endpoint.client(&self.credential(name)?)
    }

    fn kubeconfig(&self, name: &str) -> Result<PathBuf> {
        self.base.kubeconfig(&self.server.endpoint, &self.credential(name)?)
    }

    fn pods(&self, app: &str, count: usize) -> Result<Vec<String>> {
        wait_for(&format!("{count} pods of {app}"), || {
            let list = self.server.admin.get(&format!("{SHOP}/pods?labelSelector=app%3D{app}"))?.ok()?.body;
            let names = list["items"].as_array().into_iter().flatten().map(|pod| text(&pod["metadata"]["name"]).into());
            Ok(Some(names.collect::<Vec<String>>()).filter(|names| names.len() == count))
        })
    }
}

/// Pods that the controllers removed.
pub struct Gone {
    pub scaled_away: String,
    pub collected: String,
}

/// In the namespace `shop`. The two doors are to one cluster, and may be the same.
pub fn stories(first: &Door, second: &Door) -> Result<Gone> {
    let founder = first.person("founder")?;
    founder.post("/api/v1/namespaces", &named("shop"))?.ok()?;
    for name in ["web", "old", "api"] {
        founder.post(APPS, &deployment(name))?.ok()?;
    }

    founder.post(&format!("{SHOP}/secrets"), &secret("app-secret"))?.ok()?;
    second.person("remover")?.delete(&format!("{SHOP}/secrets/app-secret"))?.ok()?;
    first.person("restorer")?.post(&format!("{SHOP}/secrets"), &secret("app-secret"))?.ok()?;

    founder.post(&format!("{SHOP}/configmaps"), &with_finalizer("held"))?.ok()?;
    second.person("remover")?.delete(&format!("{SHOP}/configmaps/held"))?.ok()?;
    founder.patch(&format!("{SHOP}/configmaps/held"), &json!({"metadata": {"finalizers": null}}))?.ok()?;

    founder.post(&format!("{SHOP}/configmaps"), &named("flags"))?.ok()?;
    let (on, off) = (first.person("on")?, second.person("off")?);
    for (client, value) in [(&on, "on"), (&off, "off")].repeat(4) {
        client.patch(&format!("{SHOP}/configmaps/flags"), &label(value))?.ok()?;
    }

    let minter = second.person("minter")?;
    (0..12).try_for_each(|_| minter.post(&format!("{SHOP}/secrets"), &generated("token-"))?.ok().map(drop))?;

    helm::write_chart(first.base, 0)?;
    for (door, name, verb) in [(first, "installer", "install"), (second, "upgrader", "upgrade")] {
        helm::run(door.base, HELM_3, "secret", &door.kubeconfig(name)?, &format!("{verb} store ./chart -n shop"))?;
    }

    let gone = Gone { scaled_away: first.pods("web", 2)?.remove(0), collected: first.pods("old", 2)?.remove(0) };
    first.pods("api", 2)?;
    second.base.kubectl(&second.kubeconfig("scaler")?, "-n shop scale deploy/web --replicas=0")?;
    second.person("remover")?.delete(&format!("{APPS}/old"))?.ok()?;
    let image = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "api:2"}]}}}});
    first.person("roller")?.patch(&format!("{APPS}/api"), &image)?.ok()?;
    for (app, count) in [("web", 0), ("old", 0), ("api", 3)] {
        first.pods(app, count)?;
    }
    wait_until("the Deployment's status", || {
        Ok(first.server.admin.get(&format!("{APPS}/web"))?.body["status"]["replicas"].is_null())
    })?;
    Ok(gone)
}

/// In the namespace `odd`, each of [`ODD_NAMES`] tries to delete the Role of its own name, with that name in its user
/// agent. It then makes that Role, if the name is allowed.
pub fn odd_requests(door: &Door) -> Result<()> {
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/odd/roles";
    door.server.admin.post("/api/v1/namespaces", &named("odd"))?.ok()?;
    for name in ODD_NAMES {
        let client = door.person(name)?.with("user-agent", &format!("Tool/1 <{}>", name.replace('\n', " ")));
        let encoded: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        client.delete(&format!("{ROLES}/{encoded}"))?;
        client.post(ROLES, &named(name))?;
    }
    Ok(())
}
