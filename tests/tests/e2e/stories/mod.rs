//! What changed and why, with the real controllers. In each story a bystander does something
//! similar at the same moment, and must not be named. Most are then followed in the browser too.

mod admission;
mod fields;
mod fights;
mod habits;
mod overview;
mod owners;
mod removals;

use std::thread;

use anyhow::Result;
use lab::{audit::text, client::Reply, objects::deployment};
use serde_json::{Value, json};

use crate::truth::{answer::Answer, room::Room};

pub const BYSTANDER: &str = "bystander";

/// Runs the two at the same moment.
fn together<T: Send>(own: impl FnOnce() -> Result<T>, bystanders: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let other = scope.spawn(bystanders);
        let result = own()?;
        other.join().unwrap().map(|_| result)
    })
}

/// An owner reference to the object in a reply.
fn reference(owner: &Reply) -> Value {
    let [api_version, kind] = [&owner.body["apiVersion"], &owner.body["kind"]];
    json!({"apiVersion": api_version, "kind": kind, "name": owner.meta("name"), "uid": owner.meta("uid"), "controller": true})
}

impl Room {
    /// `founder` makes a Deployment of two pods, whose names this gives.
    fn deploy(&self, name: &str) -> Result<Vec<String>> {
        self.person("founder")?.post(&self.path("apps/v1", "deployments"), &deployment(name))?.ok()?;
        self.pods(name, 2)
    }

    fn pods(&self, app: &str, count: usize) -> Result<Vec<String>> {
        self.wait_for_names(&self.core(&format!("pods?labelSelector=app%3D{app}")), count)
    }
}

impl Answer {
    /// Neither form names the bystander.
    #[track_caller]
    fn spares_the_bystander(&self) -> &Self {
        assert!(!self.json.to_string().contains(BYSTANDER), "{}\n{}", self.text, self.json);
        self.never_says(BYSTANDER)
    }

    /// Each cause is `BASIS RESOURCE USER`, nearest first, with a service account's name alone.
    #[track_caller]
    fn has_causes(&self, expected: &[&str]) -> &Self {
        let describe = |cause: &Value| {
            let user = text(&cause["record"]["user"]["name"]).rsplit(':').next().unwrap();
            format!("{} {} {user}", text(&cause["basis"]), text(&cause["object"]["resource"]))
        };
        let causes: Vec<_> = self.json["causes"].as_array().unwrap().iter().map(describe).collect();
        assert_eq!(causes, expected, "{}", self.text);
        self.spares_the_bystander()
    }
}
