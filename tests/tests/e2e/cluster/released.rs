//! Plugins and agents are upgraded at different times, so each must work with the other's last release.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use anyhow::Result;
use lab::{
    audit::text,
    backend::EchoServer,
    capture::{self, Capture, json_lines},
    client::{Client, Credential},
    cluster::Cluster,
    helm, needs_root,
    objects::*,
    packages::HELM_3,
    process::{Process, free_port, output},
    released, wait_until,
};
use serde_json::{Value, json};

use crate::checks::says;

#[derive(Clone, Copy)]
enum Version {
    Released,
    Current,
}

/// One node, whose agent is reached by port-forward.
struct Installation {
    _agent: Capture,
    cluster: Cluster,
    kubeconfig: PathBuf,
}

impl Installation {
    fn start(agent: Version) -> Result<Self> {
        let (cluster, port) = (Cluster::start()?, free_port()?);
        let (base, admin) = (&cluster.base, &cluster.server.admin);
        EchoServer::start(&base.ca)?.serve_node(admin, "cp-1", "plain")?;
        admin.post("/api/v1/namespaces", &named("whodid"))?.ok()?;
        let (pods, mut object) = ("/api/v1/namespaces/whodid/pods", pod("whodid-cp-1"));
        object["metadata"]["labels"] = json!({"app.kubernetes.io/name": "whodid"});
        object["spec"]["nodeName"] = json!("cp-1");
        object["spec"]["hostPID"] = json!(true);
        object["spec"]["containers"][0]["ports"] = json!([{"name": "query", "containerPort": port}]);
        admin.post(pods, &object)?.ok()?;
        admin.patch(&format!("{pods}/whodid-cp-1/status"), &json!({"status": {"phase": "Running"}}))?.ok()?;

        let pid = cluster.server.process.pid();
        let flags = format!("agent --pid {pid} --node-name cp-1 --query-listen 127.0.0.1:{port}");
        let mut command = match agent {
            Version::Released => released::whodid(&flags)?,
            Version::Current => capture::whodid(&flags)?,
        };
        let agent = Capture::start(base, &mut command, &base.fresh_path("data"))?;
        Ok(Self { _agent: agent, kubeconfig: cluster.kubeconfig()?, cluster })
    }

    fn plugin(&self, version: Version, question: &str) -> Result<Command> {
        match version {
            Version::Released => released::plugin(&self.cluster.base, &self.kubeconfig, question),
            Version::Current => capture::plugin(&self.cluster.base, &self.kubeconfig, question),
        }
    }

    fn text(&self, plugin: Version, question: &str) -> Result<String> {
        output(&mut self.plugin(plugin, question)?)
    }

    fn json(&self, plugin: Version, question: &str) -> Result<Value> {
        let answer = self.text(plugin, &format!("{question} -o json"))?;
        Ok(if question.starts_with("log") { json!({"records": json_lines(&answer)?}) } else { answer.parse()? })
    }

    /// Each record of the answer as "user verb name".
    fn requests(&self, plugin: Version, question: &str) -> Result<Vec<String>> {
        let describe = |record: &Value| {
            [&record["user"]["name"], &record["verb"], &record["object"]["name"]].map(text).join(" ").trim().to_owned()
        };
        Ok(self.json(plugin, question)?["records"].as_array().into_iter().flatten().map(describe).collect())
    }

    /// Each row of a `top --by user` as "user count".
    fn counts(&self, plugin: Version, filters: &str) -> Result<Vec<String>> {
        let top = self.json(plugin, &format!("top --by user {filters}"))?;
        let describe = |row: &Value| format!("{} {}", text(&row["key"]["user"]), row["count"]).trim().to_owned();
        Ok(top["rows"].as_array().into_iter().flatten().map(describe).collect())
    }

    fn credential(&self, name: &str) -> Result<Credential> {
        Ok(Credential::cert(self.cluster.base.ca.client(name, &["system:masters"])?))
    }

    fn person(&self, name: &str) -> Result<Client> {
        self.cluster.server.endpoint.client(&self.credential(name)?)
    }

    /// Real changes, and between them a no-op, a refusal, a bad token and an Event, which a store may keep apart.
    fn make_history(&self) -> Result<()> {
        let (base, endpoint) = (&self.cluster.base, &self.cluster.server.endpoint);
        helm::write_chart(base, 0)?;
        for author in ["carol", "dave"] {
            let kubeconfig = base.kubeconfig(endpoint, &self.credential(author)?)?;
            helm::run(base, HELM_3, "configmap", &kubeconfig, "upgrade --install shop ./chart")?;
        }
        let (alice, bob) = (self.person("dev-alice")?, self.person("dev-bob")?);
        for name in ["token-a", "token-b", "other"] {
            alice.post(SECRETS, &secret(name))?.ok()?;
        }
        alice.patch(&format!("{SECRETS}/token-a"), &json!({}))?.ok()?;
        assert_eq!(bob.post(SECRETS, &secret("token-a"))?.status, 409);
        assert_eq!(endpoint.client(&Credential::token("wrong"))?.delete(&format!("{SECRETS}/other"))?.status, 401);
        let event = json!({"metadata": {"name": "news"}, "involvedObject": {"namespace": "default"}});
        bob.post("/api/v1/namespaces/default/events", &event)?.ok()?;
        bob.patch(&format!("{SECRETS}/token-a"), &json!({"stringData": {"turn": "2"}}))?.ok()?;
        bob.delete(&format!("{SECRETS}/token-b"))?.ok().map(drop)
    }

    /// The questions that both releases know, about what [`Self::make_history`] did.
    fn check_history(&self, plugin: Version) -> Result<()> {
        let token_a =
            ["dev-alice create token-a", "dev-alice patch token-a", "dev-bob create token-a", "dev-bob patch token-a"];
        assert_eq!(self.requests(plugin, "secret/token-a")?, token_a);
        assert_eq!(self.requests(plugin, "log --name token-a")?, token_a);
        assert_eq!(
            self.requests(plugin, "log --user dev-bob")?,
            ["dev-bob create token-a", "dev-bob create news", "dev-bob patch token-a", "dev-bob delete token-b"]
        );
        assert_eq!(self.requests(plugin, "log --status 401")?, ["delete other"]);
        says(&self.text(plugin, "secret/token-a")?, &["Last changed by dev-bob", "Created by dev-alice"]);
        says(&self.text(plugin, "secret/token-b")?, &["Deleted by dev-bob"]);
        assert_eq!(self.counts(plugin, "--resource secrets")?, ["dev-alice 4", "dev-bob 3", "1"]);
        let release = self.json(plugin, "helm shop")?;
        let revisions = release["revisions"].as_array().into_iter().flatten();
        let authors: Vec<_> = revisions.map(|made| json!([made["revision"], made["record"]["user"]["name"]])).collect();
        assert_eq!(authors, [json!([1, "carol"]), json!([2, "dave"])]);
        Ok(())
    }
}

#[test]
#[ignore = "builds the last release"]
fn the_plugin_gets_right_answers_from_a_released_agent() -> Result<()> {
    needs_root!();
    let (site, plugin) = (Installation::start(Version::Released)?, Version::Current);
    site.make_history()?;
    // A released agent cannot say how far it has got, so here the test has to wait for it.
    wait_until("the last write", || Ok(site.requests(plugin, "log --name token-b")?.len() == 2))?;
    site.check_history(plugin)?;

    // The agent knows neither wildcards nor actions, so the plugin has to apply them.
    let creates = ["dev-alice create token-a", "dev-alice create token-b"];
    assert_eq!(site.requests(plugin, "log --name token-* --user *-alice --verb create")?, creates);
    assert_eq!(site.requests(plugin, "secret/token-* --action created")?, creates);
    assert_eq!(site.requests(plugin, "log --action deleted -n def*")?, ["dev-bob delete token-b"]);
    assert_eq!(site.counts(plugin, "--user dev-* --name *-a --name other")?, ["dev-alice 3", "dev-bob 2"]);
    assert_eq!(site.counts(plugin, "--resource secrets --action updated,deleted")?, ["dev-bob 2"]);

    site.cluster.server.admin.post(SECRETS, &secret("fresh"))?.ok()?;
    for question in ["secret/fresh", "top --resource secrets", "helm shop"] {
        let coverage = site.json(plugin, question)?["coverage"].take();
        assert!(
            coverage["complete"] == false && coverage["limitCodes"].to_string().contains("old-agent"),
            "{coverage}"
        );
    }
    let untouched = site.text(plugin, "secret/untouched")?;
    assert!(untouched.contains("incomplete") && !untouched.contains("Nobody tried"), "{untouched}");
    Ok(())
}

#[test]
#[ignore = "builds the last release"]
fn the_released_plugin_gets_right_answers_from_the_agent() -> Result<()> {
    needs_root!();
    let (site, plugin) = (Installation::start(Version::Current)?, Version::Released);
    for round in 0..10 {
        site.cluster.server.admin.post(CONFIG_MAPS, &named(&format!("fresh-{round}")))?.ok()?;
        let answer = site.text(plugin, &format!("configmap/fresh-{round}"))?;
        assert!(answer.contains("Created by kubernetes-admin") || answer.contains("incomplete"), "{answer}");
    }
    says(&site.text(plugin, "secret/untouched")?, &["Nobody tried", "no gaps"]);

    let followed = site.cluster.base.fresh_path("followed");
    let mut follow = site.plugin(plugin, "log -f --user dev-bob")?;
    let mut follower = Process::spawn(follow.stdout(File::create(&followed)?), &site.cluster.base.fresh_path("log"))?;
    follower.wait_for_log("Coverage")?;
    site.make_history()?;
    // The current plugin returns only when the agent has caught up.
    site.check_history(Version::Current)?;
    site.check_history(plugin)?;

    let ids = |plugin| -> Result<Vec<Value>> {
        let log = site.json(plugin, "log -n default")?;
        Ok(log["records"].as_array().into_iter().flatten().map(|record| record["id"].clone()).collect())
    };
    assert_eq!(ids(plugin)?, ids(Version::Current)?);
    assert_eq!(site.counts(plugin, "-n default")?, site.counts(Version::Current, "-n default")?);
    wait_until("the followed records", || Ok(fs::read_to_string(&followed)?.matches("dev-bob").count() == 4))
}
