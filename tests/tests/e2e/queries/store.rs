//! The store under kills, full disks, locks, corruption and its own limits.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use lab::{
    audit::text,
    capture::{Capture, binary, json_lines, whodid},
    client::Endpoint,
    cluster::Cluster,
    needs_root,
    objects::*,
    process::{PidNamespace, free_port, output},
    scene::{Mode, Scene},
    wait_until,
};
use rusqlite::Connection;
use serde_json::Value;

use crate::checks::{refused, says};

fn ask(folder: &Path, arguments: &str) -> Result<String> {
    output(whodid(arguments)?.arg("--data-dir").arg(folder))
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

#[test]
fn fifty_kills_lose_at_most_a_second_each_and_say_so() -> Result<()> {
    needs_root!();
    // A static executable is the quickest to attach to.
    let cluster = Cluster::with_flags("1.32.3", &[""; 0])?;
    let (folder, done) = (cluster.base.fresh_path("data"), AtomicBool::new(false));
    let start = || {
        Capture::start(
            &cluster.base,
            &mut whodid(&format!("agent -o none --pid {}", cluster.server.process.pid()))?,
            &folder,
        )
    };
    start()?.terminate()?;

    let (writes, lives) = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut writes = vec![];
            while !done.load(Ordering::Relaxed) {
                let sent = Timestamp::now();
                let reply = cluster.server.admin.post(SECRETS, &generated("s-")).unwrap().ok().unwrap();
                writes.push((reply.meta("name").to_owned(), sent, Timestamp::now()));
                thread::sleep(Duration::from_millis(10));
            }
            writes
        });
        let life = |round: u64| -> Result<_> {
            let (mut agent, ready) = (start()?, Timestamp::now());
            // Spread over 0 to 1.6 s, and with no relation to the store's own rhythm.
            thread::sleep(Duration::from_micros(round * 987_643 % 1_600_000));
            let killed = Timestamp::now();
            agent.process.kill();
            Ok(ready..killed - SignedDuration::from_secs(1))
        };
        let lives = (0..50).map(life).collect::<Result<Vec<_>>>();
        done.store(true, Ordering::Relaxed);
        (load.join().unwrap(), lives)
    });

    let (lives, records) = (lives?, json_lines(&ask(&folder, "log --resource secrets -o json")?)?);
    let stored: HashSet<_> = records.iter().map(|record| text(&record["object"]["name"])).collect();
    let gaps = serde_json::from_str::<Value>(&ask(&folder, "top -o json")?)?["coverage"]["gaps"].take();
    for (name, sent, answered) in writes.iter().filter(|(name, ..)| !stored.contains(name.as_str())) {
        assert!(
            gaps.as_array().unwrap().iter().any(|gap| time(&gap["from"]) <= *answered && *sent <= time(&gap["to"])),
            "{name} at {sent} is in no gap"
        );
        assert!(
            !lives.iter().any(|life| life.contains(sent) && life.contains(answered)),
            "{name} at {sent} is over a second before a kill"
        );
    }
    assert!(stored.len() == records.len() && stored.len() > 100, "{}", stored.len());
    // The gaps leave the time between them vouched for.
    assert!(gaps.as_array().unwrap().len() > 25, "{gaps}");
    assert_eq!(
        Connection::open(folder.join("whodid.db"))?
            .query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?,
        "ok"
    );
    Ok(())
}

#[test]
fn a_full_disk_becomes_a_gap() -> Result<()> {
    needs_root!();
    let cluster = Cluster::start()?;
    let (base, disk, port) = (&cluster.base, cluster.base.fresh_path("disk"), free_port()?);
    let namespace = PidNamespace::new(base.folder())?;
    let shell = |script: &str| output(namespace.command("sh").args(["-c", script]).arg(&disk).arg(binary().unwrap()));
    shell(r#"mkdir "$0" && mount -t tmpfs -o size=8m none "$0""#)?;
    let mut command = namespace.command(binary()?);
    command
        .args(["proxy", "--min-free-space", "0", "--listen", &format!("127.0.0.1:{port}"), "--kubeconfig"])
        .arg(cluster.kubeconfig()?);
    command
        .arg("--tls-cert")
        .arg(base.folder().join("server.crt"))
        .arg("--tls-key")
        .arg(base.folder().join("server.key"));
    let mut proxy = Capture::start(base, &mut command, &disk.join("data"))?;
    let admin = Endpoint { port, ..cluster.server.endpoint.clone() }.client(&base.admin)?;
    let stored = |query: &str| shell(&format!(r#""$1" {query} --data-dir "$0/data""#));
    admin.post(SECRETS, &secret("before"))?.ok()?;
    wait_until("the first record", || Ok(stored("log")?.contains("before")))?;

    shell(r#"! cat /dev/zero > "$0/ballast""#)?;
    wait_until("the store to fail", || {
        Ok(admin.post(SECRETS, &generated("s-"))?.status == 201
            && proxy.process.log().contains("the store output failed"))
    })?;
    let during = admin.post(SECRETS, &secret("during"))?.ok()?;
    proxy.record(during.audit_id())?;
    thread::sleep(Duration::from_millis(2500));
    shell(r#"rm "$0/ballast""#)?;
    proxy.process.wait_for_log("the store output works again")?;
    says(&stored("secret/during")?, &["not watching", "a gap on", "the store output failed", "lost)"]);
    says(&stored("secret/before")?, &["Created by"]);
    Ok(())
}

#[test]
fn locks_corruption_newer_formats_and_second_writers() -> Result<()> {
    let mut scene = Scene::start(Mode::Proxy, "")?;
    let (folder, kubeconfig) = (scene.capture.data_dir.clone(), scene.cluster.kubeconfig()?);
    let file = folder.join("whodid.db");
    let proxy = || -> Result<_> {
        let mut command = whodid("proxy --listen 127.0.0.1:0 --kubeconfig")?;
        command.arg(&kubeconfig);
        Ok(command)
    };
    refused(proxy()?.arg("--data-dir").arg(&folder), 1, "another whodid is writing");
    for path in fs::read_dir(&folder)?.map(|entry| entry.unwrap().path()).chain([folder.clone()]) {
        assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o077, 0, "{path:?}");
    }

    let intruder = Connection::open(&file)?;
    intruder.execute_batch("BEGIN IMMEDIATE")?;
    scene.capture.process.wait_for_log("the store output failed")?;
    scene.capture.record(scene.admin.post(SECRETS, &secret("locked-out"))?.ok()?.audit_id())?;
    thread::sleep(Duration::from_secs(7));
    drop(intruder);
    scene.capture.process.wait_for_log("the store output works again")?;
    says(&scene.ask("secret/locked-out")?, &["a gap on cp-1", "database is locked (1 lost)"]);
    scene.capture.terminate()?;

    // A restart reports its absence on stdout too.
    let mut restarted = Capture::start(&scene.cluster.base, &mut proxy()?, &folder)?;
    restarted.wait_for("the gap", |record| record["reason"] == "whodid was not running")?;
    restarted.terminate()?;

    Connection::open(&file)?.pragma_update(None, "user_version", 99)?;
    let newer = fs::read(&file)?;
    refused(proxy()?.arg("--data-dir").arg(&folder), 1, "written by a newer whodid");
    refused(&mut scene.command("log")?, 1, "written by a newer whodid");
    assert!(fs::read(&file)? == newer);

    let garbage = [b"not a database".as_slice(), &newer[14..]].concat();
    fs::write(&file, &garbage)?;
    refused(&mut scene.command("log")?, 1, "is corrupt");
    let mut fresh = Capture::start(&scene.cluster.base, &mut proxy()?, &folder)?;
    let report = fresh.process.wait_for_log("the store is corrupt")?;
    let aside = report.split("kept as ").nth(1).and_then(|rest| rest.split(',').next()).unwrap();
    assert!(fs::read(aside)? == garbage);
    wait_until("the new store", || Ok(ask(&folder, "top --since 1h")?.contains("begins only at")))
}

#[test]
fn size_age_and_free_space_bound_it() -> Result<()> {
    let scene = Scene::start(Mode::Proxy, "-o none --record all --max-store-size 4MiB")?;
    let since = Timestamp::now();
    scene.admin.post(SECRETS, &secret("first"))?.ok()?;
    for n in 0..1300 {
        scene.admin.get(&format!("/{0}?labelSelector={0}", "x".repeat(4000)))?;
        let size = scene.capture.store_bytes()?;
        assert!(size <= 4 << 20, "{size} bytes after {n} requests");
    }
    scene.admin.post(SECRETS, &secret("last"))?.ok()?;
    says(&scene.ask("secret/last")?, &["Created by"]);
    // The reads have made room, and the earlier write has outlasted them.
    says(&scene.ask(&format!("secret/first --since {since}"))?, &["Created by"]);
    says(&scene.ask(&format!("top --since {since}"))?, &["incomplete", "is full, and has dropped"]);

    let brief = Scene::on(scene.cluster, Mode::Proxy, "--retention 2s")?;
    brief.admin.post(SECRETS, &secret("old"))?.ok()?;
    assert_eq!(brief.log("--name old")?.len(), 1);
    wait_until("it to expire", || Ok(brief.log("--name old")?.is_empty()))?;

    let mut starved = Scene::on(brief.cluster, Mode::Proxy, "--min-free-space 1000PB")?;
    starved.capture.process.wait_for_log("lower --min-free-space")?;
    starved.capture.record(starved.admin.post(SECRETS, &secret("s"))?.ok()?.audit_id()).map(drop)
}

/// As after a stall of the disk, more than the store may hold arrives at once.
#[test]
fn a_backlog_does_not_pass_the_size_limit() -> Result<()> {
    use whodid::{metrics::Metrics, pipeline::*, record::*, shutdown::Shutdown, store::*};
    let folder = tempfile::tempdir()?;
    let metrics = Metrics::default();
    let store = Destination::new(Store::open(folder.path(), Limits { max_bytes: 4 << 20, ..Limits::NONE }, &metrics)?);
    let settings = Settings { policy: policy::Policy::All, ..Settings::default() };
    let pipeline = Pipeline::start(settings, vec![store], None, &metrics, &Shutdown::default())?;
    for n in 0..1100 {
        let path = "x".repeat(4000);
        let query = format!("labelSelector={path}");
        let verb = if n == 1099 { Verb::Delete } else { Verb::Get };
        pipeline.submit(Record::Request(Request { time: Time::now(), path, query, verb, ..Request::default() }));
    }
    wait_until("the last record", || Ok(!ask(folder.path(), "log --verb delete")?.is_empty()))?;
    let size = lab::capture::folder_bytes(folder.path())?;
    assert!((2 << 20..=4 << 20).contains(&size), "{size}");
    Ok(())
}

/// Each released format has a store here, with the records that the release printed for it.
#[test]
fn released_stores_open_whole() -> Result<()> {
    let fixtures = lab::workspace().join("tests/fixtures/stores");
    let versions = fs::read_dir(fixtures)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    assert!(!versions.is_empty());
    for version in versions {
        let folder = tempfile::tempdir()?;
        fs::copy(version.join("whodid.db"), folder.path().join("whodid.db"))?;
        let expected = json_lines(&fs::read_to_string(version.join("records.json"))?)?;
        let check = || -> Result<()> {
            let mut records = json_lines(&ask(folder.path(), "log -o json")?)?;
            // A later release may add fields that follow from the stored ones, and may change none.
            for (record, released) in records.iter_mut().zip(&expected) {
                let is_added =
                    |key: &str| ["action", "outcome", "dryRun"].contains(&key) && released.get(key).is_none();
                record.as_object_mut().unwrap().retain(|key, _| !is_added(key));
            }
            assert_eq!(records, expected);
            says(
                &ask(folder.path(), "secret/app-secret")?,
                &["Recreated by service account fleet/agent", "whodid was not running"],
            );
            says(&ask(folder.path(), "widget/w")?, &["went with its definition"]);
            assert_eq!(ask(folder.path(), "log --user deployer")?.lines().count(), 1);
            Ok(())
        };
        check()?;
        let file = folder.path().join("whodid.db");
        assert!(fs::read(&file)? == fs::read(version.join("whodid.db"))?, "a question changed the store");
        let mut store = whodid::store::Store::open(folder.path(), whodid::store::Limits::NONE, &Default::default())?;
        whodid::pipeline::Sink::write(&mut store, &Default::default())?;
        drop(store);
        assert_eq!(Connection::open(&file)?.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?, 3);
        check()?;
    }
    Ok(())
}

/// Run once for a new format: `cargo xtask test --ignored write_the_fixture`.
#[test]
#[ignore = "writes into the source tree"]
fn write_the_fixture() -> Result<()> {
    let mut scene = Scene::start(Mode::Agent, "")?;
    let fleet = scene.workload("fleet", "agent")?.with("x-forwarded-for", "192.0.2.1");
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    scene.kubectl("delete secret app-secret --as deployer --as-group system:masters")?;
    scene.capture.terminate()?;
    let mut again = whodid(&format!("agent --node-name cp-1 --pid {}", scene.cluster.server.process.pid()))?;
    scene.capture = Capture::start(&scene.cluster.base, &mut again, &scene.capture.data_dir.clone())?;
    fleet.post(SECRETS, &secret("app-secret"))?.ok()?;
    fleet.post(&format!("{CONFIG_MAPS}?dryRun=All"), &generated("c-"))?.ok()?;
    scene.endpoint.client(&lab::client::Credential::token("wrong"))?.get("/version")?;
    scene.cluster.server.install_widgets()?;
    scene.admin.post(WIDGETS, &widget(serde_json::json!({"name": "w"})))?.ok()?;
    scene.kubectl("delete crd widgets.example.com")?;
    scene.capture.terminate()?;

    let file = scene.capture.data_dir.join("whodid.db");
    let version: u32 = Connection::open(&file)?.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let target = lab::workspace().join(format!("tests/fixtures/stores/{version}"));
    anyhow::ensure!(!target.exists(), "format {version} has its fixture, and that must never change");
    fs::create_dir_all(&target)?;
    fs::write(target.join("records.json"), ask(&scene.capture.data_dir, "log -o json")?)?;
    Ok(fs::write(target.join("whodid.db"), fs::read(file)?)?)
}
