//! One test's namespace, on a control plane and an agent that tests share.

use std::{
    fs,
    ops::Deref,
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use anyhow::Result;
use lab::{
    audit::text,
    capture::Capture,
    client::Client,
    objects::{CRDS, named},
    process::Process,
    scene::{Mode, Scene},
    wait_for, wait_until,
};
use serde_json::{Value, json};

use super::answer::Answer;
use crate::{page::Desk, webhook::second_opinion};

/// A scene, with its controllers if it has any.
pub struct Stage {
    /// The stories' control plane has one beside the agent, and each of their histories is asked of it too.
    pub webhook: Option<Capture>,
    /// It is started for the first test that visits the page, and serves one at a time.
    pub desk: Mutex<Option<Desk>>,
    _controllers: Option<Process>,
    scene: Scene,
}

impl Stage {
    fn with_controllers(names: &str) -> Result<Self> {
        let scene = Scene::start(Mode::Agent, "")?;
        // The garbage collector looks for new types only twice a minute.
        scene.cluster.server.install_widgets()?;
        Ok(Self { webhook: None, desk: Mutex::default(), _controllers: Some(scene.cluster.controllers(names)?), scene })
    }

    fn with_webhook(self) -> Result<Self> {
        Ok(Self { webhook: Some(Capture::webhook(&self.cluster.base, &self.kubeconfig, "")?), ..self })
    }
}

impl Deref for Stage {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// A stage ends, and its folder goes, as soon as no test holds it.
type Shared = Mutex<Weak<Stage>>;

/// A test that holds a request open, or stops etcd, would change its neighbours' answers. It needs a scene of its own.
pub struct Room {
    pub scene: Arc<Stage>,
    pub namespace: &'static str,
}

fn share(shared: &Shared, start: impl FnOnce() -> Result<Stage>) -> Result<Arc<Stage>> {
    let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(stage) = shared.upgrade() {
        return Ok(stage);
    }
    let stage = Arc::new(start()?);
    *shared = Arc::downgrade(&stage);
    Ok(stage)
}

impl Room {
    pub fn new(namespace: &'static str) -> Result<Self> {
        static QUIET: Shared = Mutex::new(Weak::new());
        Self::on(
            share(&QUIET, || {
                Ok(Stage {
                    webhook: None,
                    desk: Mutex::default(),
                    _controllers: None,
                    scene: Scene::start(Mode::Agent, "")?,
                })
            })?,
            namespace,
        )
    }

    /// On a control plane whose controllers run, and which has Widgets.
    pub fn with_controllers(namespace: &'static str) -> Result<Self> {
        static BUSY: Shared = Mutex::new(Weak::new());
        Self::on_busy(share(&BUSY, || Stage::with_controllers("*")?.with_webhook())?, namespace)
    }

    /// On a control plane that no other test uses, with the named controllers.
    pub fn alone_with_controllers(namespace: &'static str, names: &str) -> Result<Self> {
        Self::on_busy(Arc::new(Stage::with_controllers(names)?), namespace)
    }

    fn on_busy(scene: Arc<Stage>, namespace: &'static str) -> Result<Self> {
        let room = Self::on(scene, namespace)?;
        room.wait_until_there(&room.core("serviceaccounts/default"))?;
        Ok(room)
    }

    fn on(scene: Arc<Stage>, namespace: &'static str) -> Result<Self> {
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

    pub fn kubectl_as(&self, person: &str, arguments: &str) -> Result<String> {
        let base = &self.scene.cluster.base;
        let kubeconfig = base.kubeconfig(&self.scene.endpoint, &self.scene.person(person)?)?;
        base.kubectl(&kubeconfig, &format!("{arguments} -n {}", self.namespace))
    }

    /// A query about this namespace.
    pub fn command(&self, question: &str) -> Result<Command> {
        self.scene.command(&format!("{question} -n {}", self.namespace))
    }

    pub fn ask(&self, question: &str) -> Result<Answer> {
        self.ask_anywhere(&format!("{question} -n {}", self.namespace))
    }

    /// A query about every namespace, unless it names one.
    pub fn ask_anywhere(&self, question: &str) -> Result<Answer> {
        let answer = Answer::of(&self.scene.command(question)?)?;
        self.scene.webhook.iter().try_for_each(|webhook| second_opinion::agrees(webhook, question, &answer))?;
        Ok(answer)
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

    pub fn wait_until_there(&self, path: &str) -> Result<()> {
        wait_until(&format!("the creation of {path}"), || Ok(self.scene.admin.get(path)?.status == 200))
    }

    /// Waits until a list has exactly `count` objects, and gives their names.
    pub fn wait_for_names(&self, list: &str, count: usize) -> Result<Vec<String>> {
        wait_for(&format!("{count} of {list}"), || {
            let reply = self.scene.admin.get(list)?.ok()?;
            let items = reply.body["items"].as_array().into_iter().flatten();
            let names: Vec<String> = items.map(|item| text(&item["metadata"]["name"]).into()).collect();
            Ok((names.len() == count).then_some(names))
        })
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
