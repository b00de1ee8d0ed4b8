//! Orders of writes that real controllers show only by chance.

use super::*;
use crate::query::sketch::events;

/// Who is named for the script's last write, which is by the controller `c` of the object `owner`.
fn named(manner: Manner, script: &str) -> String {
    let family = events(script, 1);
    let past = Past::new(family.last().unwrap(), manner, &family, |event| event.uid() == "owner");
    past.reason().and_then(|(event, _)| event.user()).unwrap_or("nobody").into()
}

#[test]
fn a_creation_or_deletion_answers_one_reason_or_names_nobody() {
    let start = "ann create owner; c create pod1; c create pod2; wait 20;";
    for (rest, expected) in [
        ("bob delete pod1; c create pod3", "bob"),
        ("bob delete pod1; c create pod3; cy delete pod2; c create pod4", "cy"),
        ("bob delete pod1; cy delete pod2; c create pod3", "nobody"),
        ("bob delete pod1; cy delete pod2; c create pod3; c create pod4", "nobody"),
        ("bob delete pod1; cy delete pod2; c create pod2", "cy"),
        ("kubelet update pod1 status.phase=Running>Failed; c create pod3", "kubelet"),
        ("bob update owner spec.replicas=2>3; c create pod3", "bob"),
        ("bob update owner spec.replicas=2>3; c create pod3; c create pod4", "nobody"),
        ("bob update owner spec.replicas=2>3; cy delete pod1; c create pod3", "nobody"),
        ("bob update owner spec.replicas=2>3; cy update owner spec.replicas=3>4; c create pod3", "bob"),
        ("bob update owner spec.replicas=2>3; cy update owner metadata.labels.a=x>y; c create pod3", "bob"),
        ("bob update owner spec.replicas=2>3; cy update owner spec.template.a=x>y; c create pod3", "bob"),
        ("bob update owner spec.replicas=2>1; c create pod3", "nobody"),
        ("bob update owner spec.replicas=2>1; c delete pod1", "bob"),
        ("bob update owner spec.replicas=2>1; cy update owner spec.replicas=1>0; c delete pod1; c delete pod2", "cy"),
        ("bob update owner spec.replicas=2>3; c delete pod1", "nobody"),
        ("bob update pod1 metadata.labels.app=a>b; c create pod3", "nobody"),
        ("wait 3600; c create pod3", "nobody"),
    ] {
        assert_eq!(named(Manner::Replicas, &format!("{start}{rest}")), expected, "{rest}");
    }
}

#[test]
fn an_edit_that_cannot_move_pods_is_no_reason() {
    let start = "ann create owner; c create pod0; wait 20;";
    let image = "bob update owner spec.template.a=x>y;";
    let idle = "cy update owner spec.revisionHistoryLimit=10>5;";
    let rise = "cy update owner spec.replicas=2>3;";
    for (manner, rest, expected) in [
        (Manner::Stateful, format!("{image} {idle} c create pod1"), "ann"),
        (Manner::Stateful, format!("{image} {idle} c delete pod0"), "bob"),
        (Manner::Stateful, format!("{image} {idle} c delete pod0; c create pod0"), "bob"),
        (Manner::Stateful, format!("{image} {rise} c create pod2"), "cy"),
        (Manner::Stateful, format!("{image} {rise} c create pod2; c delete pod0; c create pod0"), "bob"),
        (Manner::Stateful, format!("{image} c delete pod0; {rise} c create pod0"), "bob"),
        (Manner::Stateful, format!("bob update owner spec.replicas=1>0; c delete pod0; {rise} c create pod0"), "cy"),
        (Manner::Daemon, format!("{image} {idle} c delete pod0"), "bob"),
        (Manner::Daemon, format!("{image} {idle} c delete pod0; c create pod1"), "bob"),
        (Manner::Job, format!("{idle} node update pod0 status.phase=Running>Succeeded; c create pod1"), "ann"),
        (Manner::Job, format!("{idle} node update pod0 status.phase=Running>Failed; c create pod1"), "node"),
    ] {
        assert_eq!(named(manner, &format!("{start}{rest}")), expected, "{rest}");
    }
}

#[test]
fn an_update_follows_the_last_change_that_can_have_asked_for_it() {
    let start = "ann create owner; c create pod; wait 3600; ci update owner spec.template.a=x>y;";
    let bob = "bob update owner spec.replicas=2>5;";
    for (manner, rest, expected) in [
        (Manner::Deployment, "c update pod spec.replicas=2>1; wait 300; c update pod spec.replicas=1>0", "ci"),
        (Manner::Deployment, "wait 3600; c update pod spec.replicas=2>1", "nobody"),
        (Manner::Deployment, &format!("{bob} c update pod spec.replicas=2>5"), "bob"),
        (Manner::Deployment, &format!("{bob} c update pod spec.replicas=2>1"), "ci"),
        (
            Manner::Deployment,
            &format!("{bob} cy update owner spec.replicas=5>7; c update pod spec.replicas=2>5"),
            "bob",
        ),
        (Manner::Deployment, "bob update pod spec.replicas=2>9; c update pod spec.replicas=9>2", "nobody"),
        (Manner::Custom, "c update pod data.a=1>2", "ci"),
        (Manner::Custom, "c update pod data.a=1>2; c update pod data.a=2>3", "nobody"),
        (Manner::Custom, "wait 600; c update pod data.a=1>2", "nobody"),
        (Manner::Custom, "bob delete owner; wait 3600; c delete pod", "bob"),
    ] {
        assert_eq!(named(manner, &format!("{start}{rest}")), expected, "{rest}");
    }
}
