//! Large, malformed and made-up reviews, and what must reach no output.

use std::{
    sync::{Arc, Barrier},
    thread,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{
    audit::text,
    capture::whodid,
    client::{Client, Credential, Endpoint, Http, Reply},
    cluster::TOKEN,
    objects::*,
    scene::{Mode, Scene},
};
use serde_json::{Value, json};

use super::{REGISTRATIONS, registrations};
use crate::{
    checks::{no_leaks, refused},
    truth::answer::ask,
};

/// A client of the webhook's own port, and the secret path.
fn intruder(scene: &Scene) -> Result<(Client, String)> {
    let config = registrations(&scene.admin)?.remove(0)["webhooks"][0]["clientConfig"].take();
    let (port, path) =
        text(&config["url"]).trim_start_matches("https://127.0.0.1:").split_once('/').context("no path")?;
    let endpoint =
        Endpoint { port: port.parse()?, ca: String::from_utf8(BASE64_STANDARD.decode(text(&config["caBundle"]))?)? };
    Ok((endpoint.client_over(Http::One, &Credential::default())?, format!("/{path}")))
}

/// The server sends the uid first.
fn review(name: &str, object: &Value) -> String {
    let rest = json!({
        "operation": "CREATE", "resource": {"version": "v1", "resource": "configmaps"}, "namespace": "default", "name": name,
        "userInfo": {"username": "framed"}, "object": object,
    });
    format!(r#"{{"request":{{"uid":"7",{}}}"#, &rest.to_string()[1..])
}

/// Runs `meanwhile` while `count` reviews of `bytes` each lack only their last byte. Gives their replies too.
fn while_flooded<T>(
    client: &Client,
    path: &str,
    count: usize,
    bytes: usize,
    meanwhile: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Result<Reply>>)> {
    let padded = |padding: usize| review("flood", &json!({"data": "x".repeat(padding)}));
    let body = padded(bytes - padded(0).len());
    let barrier = Arc::new(Barrier::new(count + 1));
    thread::scope(|scope| {
        let send = |_| {
            let (barrier, body) = (barrier.clone(), body.clone().into_bytes());
            let pause = move || (0..2).for_each(|_| _ = barrier.wait());
            scope.spawn(move || client.post_in_two_parts(path, body, pause))
        };
        let senders: Vec<_> = (0..count).map(send).collect();
        barrier.wait();
        let outcome = meanwhile();
        barrier.wait();
        Ok((outcome?, senders.into_iter().map(|sender| sender.join().unwrap()).collect()))
    })
}

#[test]
fn no_review_causes_a_denial_or_a_leak_or_a_stored_change() -> Result<()> {
    let mut scene = Scene::start(Mode::Webhook, "")?;
    let admin = &scene.admin;
    // This is about size. Whether a busy machine moves 12 MB in a second is for a benchmark to say.
    let path = format!("{REGISTRATIONS}/{}", text(&registrations(admin)?[0]["metadata"]["name"]));
    let patience = json!([{"op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 30}]);
    admin.send("PATCH", &path, "application/json-patch+json", patience.to_string())?.ok()?;
    // JSON escapes each of these to six bytes, and a review has both versions.
    admin.post(CONFIG_MAPS, &json!({"metadata": {"name": "large"}, "data": {"a": "<".repeat(1_000_000)}}))?.ok()?;
    admin.patch(&format!("{CONFIG_MAPS}/large"), &json!({"metadata": {"labels": {"size": "large"}}}))?.ok()?;
    let large = scene
        .capture
        .wait_for("the patch", |record| record["action"] == "updated" && record["object"]["name"] == "large")?;
    assert_eq!(
        json!([large["user"]["name"], large["effects"][0]["changes"]]),
        json!(["kubernetes-admin", [{"path": "metadata.labels.size", "op": "added", "to": "large"}]])
    );

    admin.post(SECRETS, &secret("s"))?.ok()?;
    admin.patch(&format!("{SECRETS}/s"), &json!({"stringData": {"password": "swordfish-1"}}))?.ok()?;
    admin.post(PODS, &pod("db"))?.ok()?;
    admin.post(&format!("{PODS}/db/exec?command=swordfish-2&stdout=true"), &json!({}))?;
    admin.post("/apis/authentication.k8s.io/v1/tokenreviews", &json!({"spec": {"token": TOKEN}}))?.ok()?;
    ask(&scene.capture, "pod/db")?.says("Last exec asked for by kubernetes-admin");
    ask(&scene.capture, "secret/s")?.says("data.password changed");

    let (client, path) = intruder(&scene)?;
    let send = |path: &str, body: String| client.send("POST", path, "application/json", body);
    let object = json!({"metadata": {"name": "made-up", "uid": "u"}, "data": {"a": SECRET_VALUE}});
    assert_eq!(send("/", review("guessed", &object))?.status, 404);
    assert_eq!(send(&path, review("made-up", &object))?.body["response"], json!({"uid": "7", "allowed": true}));
    let made_up = scene.capture.wait_for("its record", |record| record["user"]["name"] == "framed")?;
    assert_eq!(json!([made_up["object"]["name"], made_up["effects"]]), json!(["made-up", null]));
    assert_ne!(made_up["outcome"], "stored");

    let huge = review("huge", &json!({"data": "x".repeat(21 << 20)}));
    let cut = review("cut", &object)[..120].to_owned();
    let deep = review("deep", &json!("DEEP"))
        .replace("\"DEEP\"", &format!("{{\"a\":{}{}}}", "[".repeat(50_000), "]".repeat(50_000)));
    let wrong_types = format!(r#"{{"request":{{"uid":"7","operation":"{SECRET_VALUE}"}}}}"#);
    for (body, status) in
        [(huge, 200), (cut, 200), (deep, 200), (wrong_types, 200), ("{}".into(), 400), ("\0".into(), 400)]
    {
        let reply = send(&path, body)?;
        assert_eq!(
            json!([reply.status, reply.body["response"]["allowed"]]),
            json!([status, (status == 200).then_some(true)])
        );
    }
    let lost = |scene: &Scene| {
        let gaps = scene.capture.records()?.into_iter().filter(|record| record["kind"] == "gap");
        anyhow::Ok(gaps.filter_map(|gap| gap["lost"].as_u64()).sum::<u64>())
    };
    lab::wait_until("the gap", || Ok(lost(&scene)? == 5))?;

    // Together these are more than may wait to be read.
    let ((), replies) = while_flooded(&client, &path, 5, 13 << 20, || Ok(()))?;
    for reply in replies {
        assert_eq!(reply?.body["response"]["allowed"], true);
    }
    lab::wait_until("the gap for the flood", || Ok(lost(&scene)? > 5))?;
    ask(&scene.capture, "cm/large")?.says("had no room for some reviews");

    // These leave no room even for a canary, unless one is being read just as they come.
    let mut rounds = 0;
    let shed = lab::wait_for("a write and a canary with no room", || {
        rounds += 1;
        let (answer, _) = while_flooded(&client, &path, 3, (16 << 20) - 600, || {
            admin.post(CONFIG_MAPS, &named(&format!("shed-{rounds}")))?.ok()?;
            ask(&scene.capture, &format!("cm/shed-{rounds}"))
        })?;
        Ok(answer.text.starts_with("Created by an unknown caller").then_some(answer))
    })?;
    shed.says("The webhook has no review of that write.").never_says("did not call").never_says("firewall");

    let records = scene.capture.stop()?;
    assert!(
        records
            .iter()
            .all(|record| record["object"]["name"] != "guessed" && record["object"]["resource"] != "tokenreviews")
    );
    no_leaks(&scene.capture, ["swordfish", &BASE64_STANDARD.encode("swordfish-1"), TOKEN, &path])
}

#[test]
fn bad_flags_are_refused_with_their_cause() -> Result<()> {
    for (flags, code, cause) in [
        ("", 2, "--register"),
        ("--register http://127.0.0.1:1", 2, "such as https://"),
        ("--register https://127.0.0.1:1 --exclude-resource widget", 2, "PLURAL.GROUP"),
        ("--register https://127.0.0.1:1 --include pods", 2, "node-status"),
        ("--register https://127.0.0.1:1", 1, "there is no kubeconfig"),
    ] {
        refused(&mut whodid(&format!("webhook {flags}"))?, code, cause);
    }
    Ok(())
}
