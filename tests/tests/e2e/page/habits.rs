//! The page's controls, and what it says when something is missing or wrong.

use std::{thread, time::Duration};

use anyhow::Result;
use jiff::{Timestamp, tz::Offset};
use lab::{
    browser::keys,
    capture::{Capture, json_lines, whodid},
    needs_root,
    objects::*,
    scene::{Mode, Scene},
    ui::{Ui, Visitor},
};
use serde_json::{Value, json};

use super::run_shown_command;
use crate::truth::room::{Room, label};

fn period(page: &Visitor) -> Result<(Timestamp, Timestamp)> {
    let [since, until] = ["since", "until"].map(|end| page.parameter(end));
    Ok((since?.unwrap_or_default().parse()?, until?.unwrap_or_default().parse()?))
}

#[test]
fn a_period_is_chosen_by_dragging_by_keys_and_by_typing() -> Result<()> {
    needs_root!();
    let room = Room::with_controllers("periods")?;
    let began = Timestamp::now();
    room.kubectl_as("early", "create deployment web --image=web:1")?;
    room.wait_for_names(&room.core("pods"), 1)?;
    // The two must be far enough apart to drag between them.
    thread::sleep(Duration::from_secs(1));
    let middle = Timestamp::now();
    thread::sleep(Duration::from_secs(1));
    room.kubectl_as("late", "create configmap notes")?;
    room.scene.workload("periods", "robot")?.patch(&room.core("configmaps/notes"), &label("seen"))?.ok()?;
    let ended = Timestamp::now();

    room.visit(|page| {
        page.filters("since", &began.to_string())?.filters("until", &ended.to_string())?;
        page.reads("#changes", &["sa periods/robot", "late", "early"])?;
        let shown: Value = run_shown_command(page, "#changes")?.parse()?;
        assert_eq!(shown["changes"].as_array().unwrap().len(), page.text("#changes .row > time")?.lines().count());

        // The chart begins after its labels, which take less than a tenth of it.
        let share = middle.duration_since(began).div_duration_f64(ended.duration_since(began));
        let points = [page.point_in("#activity-chart", 0.07 + 0.93 * share, 0.4)?, page.point_in("#activity-chart", 0.999, 0.4)?];
        page.then_waits(|| page.0.move_mouse(&points, true))?.reads("#changes", &["sa periods/robot", "late"])?;
        assert!(!page.text("#changes")?.contains("early") && period(page)?.0 > began);
        page.then_waits(|| page.0.back())?.reads("#changes", &["late", "early"])?;
        page.run("document.querySelector('#activity-chart').focus()")?;
        page.0.press(&[keys::LEFT])?;
        page.0.press(&[keys::SHIFT, keys::LEFT])?;
        page.then_waits(|| page.0.press(&[keys::ENTER]))?;
        let (since, until) = period(page)?;
        assert!((ended.duration_since(began).div_duration_f64(until.duration_since(since)) - 60.0).abs() < 3.0);
        page.then_waits(|| page.0.back())?.switches("People only")?.reads("#changes", &["late", "early"])?;
        assert!(!page.text("#changes")?.contains("sa periods/robot"));

        page.switches("People only")?.follows(".bar", "Timeline")?;
        let nesting = "return [...document.querySelectorAll('.labels li')].map((lane) => `${lane.className} ${lane.querySelector('.kind').textContent}`)";
        let lanes = page.run(nesting)?.to_string();
        assert!(lanes.contains(r#""depth-0 deployment","depth-1 replicaset","depth-2 pod""#), "{lanes}");
        let requests = json_lines(&run_shown_command(page, ".timeline")?)?.len();
        page.reads(".timeline h2", &[&format!(", {requests} requests")])?;
        let (since, until) = period(page)?;
        let zoom_in = page.find(".moves", &[], "#move-in", "")?;
        let (zoomed_since, zoomed_until) = period(page.then_waits(|| page.0.click(&zoom_in))?)?;
        assert!(since < zoomed_since && zoomed_until < until);
        let points = [page.point_in("canvas.marks", 0.1, 0.5)?, page.point_in("canvas.marks", 0.9, 0.5)?];
        assert!(period(page.then_waits(|| page.0.move_mouse(&points, true))?)?.0 < since);
        // The tabs keep the period that the gestures have chosen.
        let panned = period(page)?;
        assert_eq!(period(page.follows(".bar", "Requests")?)?, panned);

        page.goes_back()?.run("document.querySelector('#lanes').focus()")?;
        page.0.press(&[keys::DOWN])?;
        // Zooming in stays with the lane's marks, though the middle of the period has none.
        let lane = page.text(":focus")?;
        for _ in 0..3 {
            assert_eq!(page.then_waits(|| page.0.press(&["+"]))?.text(":focus")?, lane);
        }
        page.then_waits(|| page.0.press(&[keys::ENTER]))?.reads(".history", &["History"])?;
        page.0.press(&[keys::TAB])?;
        page.reads(":focus", &["Skip to the answer"])
    })
}

#[test]
fn the_page_follows_and_says_what_it_cannot_know() -> Result<()> {
    needs_root!();
    let Some(browser) = super::browser()? else { return Ok(()) };
    let page = Visitor(&browser);
    let mut scene = Scene::start(Mode::Agent, "-o none")?;
    let start = |flags: &str| Ui::start(&mut scene.command(flags)?, &scene.cluster.base.fresh_path("ui.log"));
    let mut ui = start("ui --no-open -n default --resource secrets")?;
    // This machine's database need not have the name by which a browser knows its zone.
    browser.devtools("Emulation.setTimezoneOverride", json!({"timezoneId": "Asia/Calcutta"}))?;
    page.opens(&ui.address)?.reads("#changes", &["No recorded change matches.", "Clear the filters"])?;

    page.follows(".bar", "Live")?;
    scene.admin.post(SECRETS, &secret("first"))?.ok()?;
    page.waits_until("#changes", "secret first", true)?.unfolds(&["secret first"], "")?;
    scene.admin.post(SECRETS, &secret("second"))?.ok()?;
    page.waits_until("#changes", "secret second", true)?
        .reads("#changes", &["secret second", "secret first", "Audit ID"])?;

    let written: Timestamp =
        lab::audit::text(&scene.json("secret/first")?["records"][0]["effects"][0]["time"]).parse()?;
    let [in_india, in_utc] = [19_800, 0]
        .map(|ahead| Offset::from_seconds(ahead).unwrap().to_datetime(written).strftime("%H:%M:%S").to_string());
    page.follows(".bar", "Live")?.follows("#changes", "secret first")?.reads(".headline", &[&in_india])?;
    assert_eq!(page.parameter("tz")?, None, "a link has turned the browser's zone into a chosen one");
    page.reads(".command", &["--tz Asia/Calcutta"])?.follows(".bar", "UTC")?.reads(".headline", &[&in_utc])?;
    // A time is typed in the zone that the page shows, and then means that moment in any zone.
    page.follows(".bar", "Local")?.filters("since", &in_india)?.reads(".history", &["created"])?;
    assert_eq!(page.parameter("since")?.unwrap().parse::<Timestamp>()?.as_second(), written.as_second());
    page.filters("since", "teatime")?.reads(".failure", &["cannot be answered", "teatime", "expected an age"])?;

    let is_dark = "return getComputedStyle(document.body).backgroundColor === 'rgb(15, 18, 24)'";
    browser.prefer_theme("dark")?;
    assert_eq!(page.run(is_dark)?, true);
    browser.click(&page.find(".bar", &[], "#theme", "")?)?;
    assert_eq!(page.opens(&ui.address)?.run(is_dark)?, false);

    scene.capture.terminate()?;
    let mut again = whodid(&format!("agent --pid {} --node-name cp-1 -o none", scene.cluster.server.process.pid()))?;
    let _again = Capture::start(&scene.cluster.base, &mut again, &scene.capture.data_dir)?;
    browser.resize(360, 700)?;
    for view in [
        "overview",
        "timeline",
        "requests",
        "object?resource=secret&name=first",
        "caller?user=kubernetes-admin",
        "release?name=shop",
    ] {
        page.opens(&ui.at(view))?.reads(".incomplete", &["This answer is incomplete", "a gap on cp-1"])?;
        assert_eq!(page.run("return document.documentElement.scrollWidth <= innerWidth")?, true, "{view} is too wide");
    }
    // It looks at what the next frame shows. A short gap is so narrow that a hatch line can fill one of its rows.
    let hatched = "return new Promise((done) => requestAnimationFrame(() => setTimeout(done))).then(() => {
        const canvas = document.querySelector('canvas.marks, canvas.activity');
        const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
        return data.some((red, at) => at % 4 === 0 && red === 255 && data[at + 1] === 246 && data[at + 2] === 224);
    })";
    for (view, has_gap) in [("overview", true), ("timeline", true), (&format!("timeline?until={written}"), false)] {
        assert_eq!(page.opens(&ui.at(view))?.run(hatched)?, has_gap, "{view}");
    }

    page.opens(&ui.at("overview?live=1"))?;
    ui.process.kill();
    page.waits_until("#lost", "whodid has stopped answering", true).map(drop)
}
