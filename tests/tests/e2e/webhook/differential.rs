//! The webhook's records against the agent's, on the same server.

use std::{collections::BTreeMap, ops::RangeInclusive, thread};

use anyhow::Result;
use lab::{
    audit::text,
    capture::{Capture, json_lines, whodid},
    dice::Dice,
    needs_root,
    objects::*,
    process::output,
    scene::{Mode, Scene},
};
use serde_json::Value;

use super::workload::{self, Person};
use crate::checks::no_leaks;

const PEOPLE: usize = 5;
const CONTROLLERS: &str =
    "deployment,replicaset,resourcequota,disruption,endpoint,endpointslice,garbagecollector,serviceaccount";

/// One stored change. The resourceVersion alone tells it from all others.
struct Change<'a> {
    record: &'a Value,
    effect: &'a Value,
}

impl Change<'_> {
    fn is_covered(&self) -> bool {
        let is_node_status = self.effect["resource"] == "nodes" && self.record["object"]["subresource"] == "status";
        !is_node_status && !matches!(text(&self.effect["resource"]), "events" | "leases")
    }

    /// The server writes a Service's address and a disruption budget in its own name, within another's request.
    fn user(&self) -> &str {
        text(&self.record["user"]["name"])
    }

    fn facts(&self) -> [&Value; 9] {
        ["op", "resource", "namespace", "name", "uid", "owners", "generation", "newGeneration", "wasTerminating"]
            .map(|key| &self.effect[key])
    }
}

fn changes<'a>(records: &'a [Value], versions: &RangeInclusive<u64>) -> BTreeMap<u64, Change<'a>> {
    let mut changes = BTreeMap::new();
    for record in records {
        for effect in record["effects"].as_array().into_iter().flatten() {
            // Only what the first lists confirm has no version.
            let Ok(version) = text(&effect["resourceVersion"]).parse() else { continue };
            let change = Change { record, effect };
            if versions.contains(&version) && change.is_covered() {
                assert!(changes.insert(version, change).is_none(), "a change is there twice: {record}");
            }
        }
    }
    changes
}

fn stored(capture: &Capture) -> Result<Vec<Value>> {
    json_lines(&output(whodid("log -o json --data-dir")?.arg(&capture.data_dir))?)
}

#[test]
fn every_stored_change_is_there_once_and_none_has_the_wrong_caller() -> Result<()> {
    compare(1500)
}

#[test]
#[ignore = "too long for every run"]
fn so_it_is_after_5_000_writes() -> Result<()> {
    compare(5000)
}

fn compare(writes: usize) -> Result<()> {
    needs_root!();
    let mut scene = Scene::start(Mode::Agent, "")?;
    scene.cluster.server.install_widgets()?;
    let _controllers = scene.cluster.controllers(CONTROLLERS)?;
    let mut webhook = Capture::webhook(&scene.cluster.base, &scene.kubeconfig, "")?;
    let marker = || {
        Ok::<u64, anyhow::Error>(
            scene.admin.post(CONFIG_MAPS, &generated("m-"))?.ok()?.meta("resourceVersion").parse()?,
        )
    };

    let first = marker()?;
    workload::prepare(&scene.admin)?;
    let mut dice = Dice::new(13);
    let person = |number: usize| {
        let name = format!("person-{number}");
        Ok(Person { client: scene.endpoint.client(&scene.person(&name)?)?, name, dice: dice.fork(), writes: 0 })
    };
    let people = (0..PEOPLE).map(person).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let work = |mut person: Person| {
            scope.spawn(move || {
                while person.writes < writes / PEOPLE {
                    person.act()?;
                }
                anyhow::Ok(())
            })
        };
        people.into_iter().map(work).collect::<Vec<_>>().into_iter().try_for_each(|person| person.join().unwrap())
    })?;
    let versions = first..=marker()?;
    let printed = webhook.stop()?;
    scene.capture.terminate()?;
    let (truth, seen) = (stored(&scene.capture)?, stored(&webhook)?);
    let (expected, found) = (changes(&truth, &versions), changes(&seen, &versions));

    for (version, change) in &found {
        assert!(expected.contains_key(version), "it shows what was not stored: {}", change.record);
    }
    let mut unnamed = BTreeMap::<String, usize>::new();
    let mut callers = 0;
    for (version, truth) in &expected {
        let change = found.get(version).unwrap_or_else(|| panic!("it lacks {} of {}", truth.effect, truth.record));
        let both = format!("\nagent:   {}\nwebhook: {}", truth.record, change.record);
        assert_eq!(change.facts(), truth.facts(), "{both}");
        // The agent reads an autoscaler as it is stored, which is not as it was asked for.
        if change.effect["changes"].is_array()
            && change.effect["changesCut"].is_null()
            && change.record["object"]["group"] != "autoscaling"
        {
            assert_eq!(change.effect["changes"], truth.effect["changes"], "{both}");
        }
        let is_own_type = truth.record["object"]["resource"] == truth.effect["resource"];
        if change.user().is_empty() {
            let candidates = change.record["candidates"].as_array().into_iter().flatten();
            let has_caller = candidates.into_iter().any(|user| user["name"] == truth.user());
            assert!(
                has_caller || change.record["review"] == "missing" || !is_own_type,
                "the caller is no candidate: {both}"
            );
            let kind = format!("{} {} {}", change.record["review"], change.effect["op"], change.effect["resource"]);
            *unnamed.entry(kind).or_default() += usize::from(is_own_type);
        } else {
            assert!(change.user() == truth.user() || (!is_own_type && change.user() == "system:apiserver"), "{both}");
        }
        callers += usize::from(is_own_type);
    }
    let mut outcomes = BTreeMap::<String, usize>::new();
    printed.iter().for_each(|record| {
        *outcomes.entry(format!("{} {}", text(&record["review"]), record["action"])).or_default() += 1
    });
    let without = unnamed.values().sum::<usize>();
    println!("{} changes, {without} of {callers} without their caller: {unnamed:?}\n{outcomes:#?}", expected.len());
    assert!(without * 100 <= callers && expected.len() > writes / 3, "{without} of {callers}: {unnamed:?}");
    for outcome in ["admitted \"dry run\"", "not-seen \"unknown\"", "no-op \"no change\"", "confirmed \"evicted\""] {
        assert!(outcomes.contains_key(outcome), "the workload had no {outcome}: {outcomes:?}");
    }
    no_leaks(&webhook, [])
}
