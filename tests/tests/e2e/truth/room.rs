//! One test's namespace, on a control plane and an agent that tests share.

use std::{
    fs,
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use anyhow::Result;
use lab::{
    capture::Capture,
    client::Client,
    objects::{CRDS, named},
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::{Value, json};

use super::answer::Answer;

/// The scene ends, and its folder goes, as soon as no test holds it.
static SHARED: Mutex<Weak<Scene>> = Mutex::new(Weak::new());

/// A test that holds a request open, or stops etcd, would change its neighbours' answers. It needs a scene of its own.
pub struct Room {
    pub scene: Arc<Scene>,
    pub namespace: &'static str,
}

fn shared_scene() -> Result<Arc<Scene>> {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(scene) = shared.upgrade() {
        return Ok(scene);
    }
    let scene = Arc::new(Scene::start(Mode::Agent, "")?);
    *shared = Arc::downgrade(&scene);
    Ok(scene)
}

impl Room {
    pub fn new(namespace: &'static str) -> Result<Self> {
        let scene = shared_scene()?;
        scene.admin.post("/api/v1/namespaces", &named(namespace))?.ok()?;
        Ok(Self { scene, namespace })
    }

    /// The path in this namespace of a core resource or object, such as `secrets/a`.
    pub fn core(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    /// The same for another API, such as `apps/v1`.
    pub fn path(&self, api: &str, rest: &str) -> String {
        format!("/apis/{api}/namespaces/{}/{rest}", self.namespace)
    }

    /// The client of someone who may do anything.
    pub fn person(&self, name: &str) -> Result<Client> {
        self.scene.endpoint.client(&self.scene.person(name)?)
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.scene.kubectl(&format!("{arguments} -n {}", self.namespace))
    }

    /// A query about this namespace.
    pub fn command(&self, question: &str) -> Result<Command> {
        self.scene.command(&format!("{question} -n {}", self.namespace))
    }

    pub fn ask(&self, question: &str) -> Result<Answer> {
        Answer::of(&self.command(question)?)
    }

    /// A query about every namespace, unless it names one.
    pub fn ask_anywhere(&self, question: &str) -> Result<Answer> {
        Answer::of(&self.scene.command(question)?)
    }

    /// One more agent on the same server, with a store of its own.
    pub fn agent(&self, flags: &str) -> Result<Capture> {
        Capture::agent(&self.scene.cluster.base, &self.scene.cluster.server, flags)
    }

    /// One more agent, which records every write except those that the audit rule `left_out` matches.
    pub fn agent_without(&self, mut left_out: Value) -> Result<Capture> {
        left_out["level"] = json!("None");
        let writes = json!({"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [left_out, writes]});
        let file = self.scene.cluster.base.fresh_path("policy.json");
        fs::write(&file, policy.to_string())?;
        self.agent(&format!("--policy {}", file.display()))
    }

    /// Installs a namespaced custom resource, which is stored in the first of `versions`.
    pub fn define(&self, group: &str, plural: &str, kind: &str, versions: &[&str]) -> Result<()> {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let served: Vec<_> = versions
            .iter()
            .map(|name| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema}))
            .collect();
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {
            "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind}, "versions": served,
        }});
        self.scene.admin.post(CRDS, &definition)?.ok()?;
        let list = self.path(&format!("{group}/{}", versions[0]), plural);
        wait_until("the CRD", || Ok(self.scene.admin.get(&list)?.status == 200))
    }

    /// Waits for a controller to remove an object from the cluster.
    pub fn wait_until_gone(&self, path: &str) -> Result<()> {
        wait_until(&format!("the removal of {path}"), || Ok(self.scene.admin.get(path)?.status == 404))
    }
}

/// A merge patch that changes any object.
pub fn label(value: &str) -> Value {
    json!({"metadata": {"labels": {"state": value}}})
}

/// An object that stays after its deletion is asked for.
pub fn with_finalizer(name: &str) -> Value {
    json!({"metadata": {"name": name, "finalizers": ["example.com/hold"]}})
}
