//! The admission webhook. Each story is put to it too, by [`second_opinion`].

mod chart;
mod differential;
mod faults;
mod inputs;
mod joins;
mod recipes;
pub mod second_opinion;
mod workload;

use anyhow::{Context, Result};
use lab::client::Client;
use serde_json::Value;

const REGISTRATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// All that whodid has made.
fn registrations(admin: &Client) -> Result<Vec<Value>> {
    let list = admin.get(&format!("{REGISTRATIONS}?labelSelector=app.kubernetes.io/name%3Dwhodid"))?.ok()?;
    list.body["items"].as_array().cloned().context("no list")
}
