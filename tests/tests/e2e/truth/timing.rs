//! A request takes time, and so does its record. Neither makes an answer false.

use std::{
    io::Write,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use lab::{
    cluster::Cluster,
    needs_root,
    objects::*,
    process::Signal,
    raw::{Connection, Head},
    scene::{Mode, Scene},
    wait_until, webhook,
};
use serde_json::json;

use super::{
    answer::{Answer, time},
    room::{Room, label},
};

/// A PATCH that the server has begun to handle.
struct OpenPatch {
    connection: Connection,
    body: String,
}

impl OpenPatch {
    /// Sends the headers, and returns when the server asks for the body.
    fn begin(scene: &Scene, user: &str, path: &str) -> Result<Self> {
        let (mut connection, body) =
            (Connection::open(&scene.endpoint, &scene.person(user)?)?, label("new").to_string());
        let headers = format!(
            "Content-Type: application/merge-patch+json\r\nContent-Length: {}\r\nExpect: 100-continue\r\n",
            body.len()
        );
        let head = connection.send(format!("PATCH {path}"), headers, "")?;
        ensure!(head.status() == 100, "{}", head.0);
        Ok(Self { connection, body })
    }

    fn send_body(&mut self) -> Result<()> {
        self.connection.stream.write_all(self.body.as_bytes())?;
        Ok(self.connection.stream.flush()?)
    }

    fn finish(mut self) -> Result<()> {
        let head = Head::read(&mut self.connection.stream)?;
        ensure!(head.status() == 200, "{}", head.0);
        Ok(())
    }
}

fn ask(scene: &Scene, question: &str) -> Result<Answer> {
    Answer::of(&scene.command(question)?)
}

/// Asks `history`, `log` and `top` about one object.
fn ask_every_way(scene: &Scene, ty: &str, name: &str) -> Result<Vec<Answer>> {
    let filters = format!("--resource {ty} --name {name} --verb patch,deletecollection");
    let questions = [format!("{ty}/{name}"), format!("log {filters}"), format!("top {filters}")];
    Answer::of_each(&questions.iter().map(|question| scene.command(question)).collect::<Result<Vec<_>>>()?)
}

#[test]
fn a_write_is_in_the_answer_as_soon_as_it_was_answered() -> Result<()> {
    needs_root!();
    let room = Room::new("at-once")?;
    let write = |name: &str| room.scene.admin.post(&room.core("secrets"), &secret(name))?.ok().map(drop);
    for round in 1..=5 {
        write(&format!("history-{round}"))?;
        room.ask(&format!("secret/history-{round}"))?.never_says("Nobody tried").starts("Created by kubernetes-admin");
        write(&format!("log-{round}"))?;
        let found = room.ask(&format!("log --name log-{round}"))?;
        assert_eq!(found.each("records", "/verb"), json!(["create"]));
        write(&format!("top-{round}"))?;
        assert_eq!(room.ask("top --resource secrets")?.each("rows", "/count"), json!([3 * round]));
    }
    Ok(())
}

#[test]
fn coverage_ends_before_a_request_that_is_still_open() -> Result<()> {
    needs_root!();
    const OBJECTS: usize = 2000;
    let cluster = Cluster::start()?;
    let admin = cluster.server.admin.clone();
    (0..OBJECTS).try_for_each(|n| admin.post(CONFIG_MAPS, &named(&format!("item-{n}")))?.ok().map(drop))?;
    admin.post(CONFIG_MAPS, &webhook::hooked("last"))?.ok()?;
    admin.post(SECRETS, &secret("stuck"))?.ok()?;
    // The server deletes in the order of names, and waits before the last one until `release` is dropped.
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    webhook::hold_deletes(&cluster, "default", move |_| _ = released.lock().unwrap().recv())?;
    let mut scene = Scene::on(cluster, Mode::Agent, "")?;

    let sweeper = scene.endpoint.client(&scene.person("sweeper")?)?;
    let sweep = thread::spawn(move || sweeper.delete(CONFIG_MAPS)?.ok());
    wait_until("the first deletion", || Ok(admin.get(&format!("{CONFIG_MAPS}/item-0"))?.status == 404))?;
    let during_sweep = ask_every_way(&scene, "configmaps", "item-0")?;
    ensure!(!sweep.is_finished(), "the webhook did not hold the request");
    drop(release);
    sweep.join().unwrap()?;
    let after_sweep = ask(&scene, "configmaps/item-0")?;

    scene.cluster.base.etcd.signal(Signal::STOP)?;
    let mut patch = OpenPatch::begin(&scene, "patcher", &format!("{SECRETS}/stuck"))?;
    patch.send_body()?;
    let during_patch = ask_every_way(&scene, "secrets", "stuck")?;
    scene.cluster.base.etcd.signal(Signal::CONT)?;
    patch.finish()?;
    let after_patch = ask(&scene, "secrets/stuck")?;

    for (during, after, headline) in
        [(during_sweep, after_sweep, "Deleted by sweeper"), (during_patch, after_patch, "Last changed by patcher")]
    {
        for answer in &during {
            answer.is_limited_by("behind");
        }
        let began = time(&after.starts(headline).says("no gaps").json["records"][0]["time"])?;
        for answer in &during {
            assert!(time(&answer.json["coverage"]["to"])? <= began, "it began at {began}: {}", answer.json);
        }
    }
    Ok(())
}

#[test]
fn a_slow_request_matches_every_period_that_it_overlaps() -> Result<()> {
    needs_root!();
    const OBJECTS: u32 = 12;
    const EACH: Duration = Duration::from_millis(500);
    let scene = Scene::start(Mode::Agent, "")?;
    scene.admin.post(SECRETS, &secret("slow"))?.ok()?;
    for n in 0..OBJECTS {
        scene.admin.post(CONFIG_MAPS, &webhook::hooked(&format!("item-{n:02}")))?.ok()?;
    }
    let (sender, halfway) = mpsc::channel();
    webhook::hold_deletes(&scene.cluster, "default", move |name| {
        if name == "item-06" {
            _ = sender.send(Timestamp::now());
        }
        thread::sleep(EACH);
    })?;
    // The patch's body comes only after the whole sweep, which takes six seconds.
    let mut patch = OpenPatch::begin(&scene, "patcher", &format!("{SECRETS}/slow"))?;
    scene.endpoint.client(&scene.person("sweeper")?)?.delete(CONFIG_MAPS)?.ok()?;
    patch.send_body()?;
    patch.finish()?;
    let halfway = halfway.try_recv()?;

    let patched = ask(&scene, &format!("secret/slow --since {halfway}"))?;
    patched.never_says("Nobody tried").starts("Last changed by patcher");
    ask(&scene, &format!("cm/item-11 --since {halfway}"))?.never_says("Nobody tried").starts("Deleted by sweeper");
    for period in [format!("--since {halfway}"), format!("--until {halfway}")] {
        let filters = format!("--user patcher --user sweeper {period}");
        let users = ask(&scene, &format!("log {filters}"))?.each("records", "/user/name");
        assert!(users == json!(["patcher", "sweeper"]) || users == json!(["sweeper", "patcher"]), "{period}: {users}");
        assert_eq!(ask(&scene, &format!("top {filters}"))?.each("rows", "/count"), json!([1, 1]), "{period}");
    }

    let swept = ask(&scene, "cm/item-11")?;
    swept.says("a burst").never_says("within 1s");
    let burst = time(&swept.json["burst"]["to"])?.duration_since(time(&swept.json["burst"]["from"])?);
    assert!(burst >= SignedDuration::try_from(EACH * (OBJECTS - 1))?, "{}", swept.json["burst"]);
    assert!(time(&patched.json["records"][0]["effects"][0]["time"])? > halfway, "{}", patched.json);
    let sweep = ask(&scene, "log --user sweeper")?;
    let effects = &sweep.json["records"][0]["effects"];
    assert!(time(&effects[5]["time"])? < halfway && halfway < time(&effects[6]["time"])?, "{halfway}: {effects}");
    Ok(())
}
