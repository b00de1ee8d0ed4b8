//! A webhook's record whose place a later one takes.

use std::{
    fs,
    sync::{Mutex, mpsc},
    thread,
};

use anyhow::Result;
use lab::{
    capture::json_lines,
    clickhouse::ClickHouse,
    needs_python,
    objects::*,
    scene::{Mode, Scene},
    wait_until, webhook,
};

use super::{Source, each, has_begun, same};

#[test]
fn only_the_later_record_is_in_answers() -> Result<()> {
    needs_python!();
    let server = ClickHouse::shared()?;
    let database = Source::database(&server, "replaced");
    let scene = Scene::start(Mode::Webhook, &database.0)?;
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    webhook::hold_deletes(&scene.cluster, "default", move |_| _ = released.lock().unwrap().recv())?;
    scene.admin.post(CONFIG_MAPS, &webhook::hooked("slow"))?.ok()?;
    has_begun(&server, "replaced", "cp-1")?;
    let file = scene.cluster.base.fresh_path("followed");
    let _follower = database.follow("--name slow", &file)?;

    let first = thread::scope(|scope| -> Result<_> {
        let deletion = scope.spawn(|| scene.admin.delete(&format!("{CONFIG_MAPS}/slow"))?.ok());
        let first = database.wait_for("cm/slow", |answer| answer["records"][1].is_object());
        drop(release);
        deletion.join().unwrap()?;
        Ok(first?["records"][1].take())
    })?;
    assert_ne!(first["review"], "confirmed");

    let sources = [Source::store(&scene.capture.data_dir), database];
    let until = format!("--until {}", sources[1].vouched_now()?);
    let ask = |question: &str| same(&sources.each_ref(), &format!("{question} {until}"));
    let history = ask("cm/slow")?;
    assert_eq!(each(&history["records"], "/review"), ["confirmed", "confirmed"]);
    assert_eq!(history["records"][1]["replaces"], first["id"]);
    assert_eq!(ask("log --name slow")?["records"].as_array().map(Vec::len), Some(2));
    assert_eq!(ask("top --name slow")?["rows"][0]["count"], 2);
    assert_eq!(each(&ask("top --name slow --by action")?["rows"], "/key/action"), ["created", "deleted"]);
    assert_eq!(ask("changes cm/slow")?["changes"].as_array().map(Vec::len), Some(2));
    assert_eq!(server.number("SELECT count() FROM replaced.requests WHERE name = 'slow'")?, 2);
    // Whoever follows has seen the first, and gets the second too.
    wait_until("both records", || Ok(json_lines(&fs::read_to_string(&file)?)?.len() == 3))
}
