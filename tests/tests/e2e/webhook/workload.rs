//! Mixed writes by several people to a few shared objects, so that they race each other and the controllers.

use anyhow::Result;
use lab::{
    audit::text,
    client::{Client, Reply},
    dice::Dice,
    objects::*,
};
use serde_json::{Value, json};

pub const NAMESPACE: &str = "busy";
/// Its quota allows few ConfigMaps.
pub const CRAMPED: &str = "cramped";
pub const DEPLOYMENT_NAMES: [&str; 3] = ["web", "api", "guarded"];

pub fn core(rest: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{rest}")
}

pub fn path(api: &str, rest: &str) -> String {
    format!("/apis/{api}/namespaces/{NAMESPACE}/{rest}")
}

pub fn prepare(admin: &Client) -> Result<()> {
    for name in [NAMESPACE, CRAMPED] {
        admin.post("/api/v1/namespaces", &named(name))?.ok()?;
    }
    let quota = json!({"metadata": {"name": "few"}, "spec": {"hard": {"configmaps": "4"}}});
    admin.post(&format!("/api/v1/namespaces/{CRAMPED}/resourcequotas"), &quota)?.ok()?;
    for name in DEPLOYMENT_NAMES {
        admin.post(&path("apps/v1", "deployments"), &deployment(name))?.ok()?;
    }
    let budget = json!({"metadata": {"name": "guarded"}, "spec": {"minAvailable": "100%", "selector": {"matchLabels": {"app": "guarded"}}}});
    admin.post(&path("policy/v1", "poddisruptionbudgets"), &budget)?.ok()?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"});
    let scaler = json!({"metadata": {"name": "hot"}, "spec": {"scaleTargetRef": target, "maxReplicas": 3}});
    admin.post(&path("autoscaling/v1", "horizontalpodautoscalers"), &scaler)?.ok()?;
    admin.post(&core("configmaps"), &named("hot"))?.ok()?;
    admin.post("/api/v1/nodes", &named("worker"))?.ok().map(drop)
}

pub struct Person {
    pub name: String,
    pub client: Client,
    pub dice: Dice,
    /// How many writes it has sent.
    pub writes: usize,
}

impl Person {
    fn send(&mut self, method: &str, path: &str, body: &Value) -> Result<Reply> {
        self.writes += 1;
        self.client.json(method, path, body)
    }

    fn delete(&mut self, path: &str) -> Result<Reply> {
        self.send("DELETE", path, &json!({}))
    }

    /// A value that no other write has.
    fn mark(&self) -> String {
        format!("{}-{}", self.name, self.writes)
    }

    fn some_pod(&mut self) -> Result<Option<Value>> {
        let mut pods = self.client.get(&core("pods"))?.body["items"].take();
        let count = pods.as_array().map_or(0, Vec::len);
        Ok((count > 0).then(|| pods[self.dice.below(count)].take()))
    }

    /// Creates, changes or deletes one of a few objects that everyone shares.
    fn churn(&mut self, collection: &str, object: impl Fn(&str) -> Value) -> Result<Reply> {
        let name = format!("shared-{}", self.dice.below(12));
        let own = format!("{collection}/{name}");
        let label = json!({"metadata": {"labels": {"by": self.mark()}}});
        match self.dice.below(10) {
            0..3 => self.send("POST", collection, &object(&name)),
            3..6 => self.send("PATCH", &own, &label),
            6 => self.send("PATCH", &format!("{own}?dryRun=All"), &label),
            7 => self.send("PATCH", &own, &json!({})),
            8 => self.send("DELETE", &own, &json!({"dryRun": ["All"]})),
            _ => self.delete(&own),
        }
    }

    fn contend(&mut self) -> Result<Reply> {
        let hot = core("configmaps/hot");
        let data = json!({"turn": self.mark()});
        match self.dice.below(4) {
            0 => {
                let mut current = self.client.get(&hot)?.body;
                current["data"] = data;
                self.send("PUT", &hot, &current)
            }
            1 => {
                self.writes += 1;
                let object =
                    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hot"}, "data": data});
                let path = format!("{hot}?force=true&fieldManager={}", self.name);
                self.client.send("PATCH", &path, "application/apply-patch+yaml", object.to_string())
            }
            _ => self.send("PATCH", &hot, &json!({"data": data})),
        }
    }

    /// Takes a pod one step through its life, as a scheduler, a kubelet or a drain would.
    fn tend_pod(&mut self) -> Result<()> {
        let Some(pod) = self.some_pod()? else { return Ok(()) };
        let name = text(&pod["metadata"]["name"]);
        let own = core(&format!("pods/{name}"));
        let eviction = |options: Value| json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        match self.dice.below(8) {
            _ if pod["metadata"]["deletionTimestamp"].is_string() => {
                self.send("DELETE", &own, &json!({"gracePeriodSeconds": 0}))
            }
            0..4 if pod["spec"]["nodeName"].is_null() => {
                let binding = json!({"metadata": {"name": name}, "target": {"name": "worker"}});
                self.send("POST", &format!("{own}/binding"), &binding)
            }
            0..4 => self.send(
                "PATCH",
                &format!("{own}/status"),
                &json!({"status": {"phase": "Running", "message": self.mark()}}),
            ),
            4 => self.send("POST", &format!("{own}/eviction"), &eviction(json!({"dryRun": ["All"]}))),
            5 | 6 => self.send("POST", &format!("{own}/eviction"), &eviction(json!({}))),
            _ => self.delete(&own),
        }
        .map(drop)
    }

    fn sweep(&mut self) -> Result<Reply> {
        let mut object = generated("swept-");
        object["metadata"]["labels"] = json!({"of": self.name});
        for _ in 0..4 {
            self.send("POST", &core("configmaps"), &object)?;
        }
        self.delete(&core(&format!("configmaps?labelSelector=of%3D{}", self.name)))
    }

    fn finalize(&mut self) -> Result<Reply> {
        let name = format!("held-{}", self.dice.below(6));
        let own = core(&format!("configmaps/{name}"));
        match self.dice.below(3) {
            0 => {
                self.send("POST", &core("configmaps"), &json!({"metadata": {"name": name, "finalizers": ["a.b/hold"]}}))
            }
            1 => self.delete(&own),
            _ => self.send("PATCH", &own, &json!({"metadata": {"finalizers": null}})),
        }
    }

    fn edit_deployment(&mut self) -> Result<Reply> {
        let own = path("apps/v1", &format!("deployments/{}", self.dice.pick(&DEPLOYMENT_NAMES)));
        let replicas = json!({"spec": {"replicas": 1 + self.dice.below(5)}});
        if self.dice.percent(85) {
            return self.send("PATCH", &format!("{own}/scale"), &replicas);
        }
        let containers = json!([{"name": "main", "image": format!("web:{}", self.dice.below(2))}]);
        self.send("PATCH", &own, &json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    }

    pub fn act(&mut self) -> Result<()> {
        let service = |name: &str| json!({"metadata": {"name": name}, "spec": {"selector": {"app": "none"}, "ports": [{"port": 80}]}});
        let role = |name: &str| json!({"metadata": {"name": name}, "rules": []});
        match self.dice.below(100) {
            0..20 => self.contend(),
            20..32 => self.churn(&core("configmaps"), named),
            32..44 => self.churn(&core("secrets"), secret),
            44..54 => self.churn(&path("example.com/v1", "widgets"), |name| widget(json!({"name": name}))),
            54..58 => self.churn(&core("services"), service),
            58..62 => self.churn("/apis/rbac.authorization.k8s.io/v1/clusterroles", role),
            62..72 => self.churn(&format!("/api/v1/namespaces/{CRAMPED}/configmaps"), named),
            72..80 => self.finalize(),
            80..82 => self.sweep(),
            82..85 => self.edit_deployment(),
            // The watch shows another version of this type than the review does.
            85..87 => {
                let most = json!({"spec": {"maxReplicas": 3 + self.writes}});
                self.send("PATCH", &path("autoscaling/v1", "horizontalpodautoscalers/hot"), &most)
            }
            87 => {
                let is_cordoned = self.dice.percent(50);
                self.send("PATCH", "/api/v1/nodes/worker", &json!({"spec": {"unschedulable": is_cordoned}}))
            }
            88 => self.send(
                "PATCH",
                "/api/v1/nodes/worker/status",
                &json!({"status": {"nodeInfo": {"bootID": self.mark()}}}),
            ),
            _ => return self.tend_pod(),
        }
        .map(drop)
    }
}
