//! The page over a million records of 2,000 objects, in real Chromium.

use std::{path::Path, process::Stdio, time::Instant};

use anyhow::{Result, ensure};
use lab::{
    browser::Browser,
    capture::whodid,
    ui::{Ui, Visitor},
};
use serde_json::json;
use whodid::{
    metrics::Metrics,
    pipeline::Sink,
    store::{Limits, Store},
};

use super::{
    median,
    store::{
        self, BATCH,
        cluster::{Cluster, FEW_OBJECTS},
    },
};

const RECORDS: usize = 1_000_000;
const FRAMES: usize = 240;

/// Each view with its address, and something that it must show.
const VIEWS: [(&str, &str, &str); 9] = [
    ("overview", "overview", "followed"),
    ("  people only", "overview?humans=1", "person-"),
    ("  one field", "overview?field=spec.replicas", "spec.replicas"),
    ("timeline", "timeline", "2,000 objects"),
    ("  with routine", "timeline?all=1", "2,000 objects, 1,000,000 requests"),
    ("  one namespace", "timeline?namespace=team-7", "100 objects"),
    ("requests", "requests", "earlier requests"),
    ("object", "object?resource=deploy&namespace=team-7&name=app-7", "Last changed by person-"),
    ("caller", "caller?user=person-7@corp.example", "10.3.0.7"),
];

/// Each is what a wheel or a touchpad sends in one frame. A gesture turns round halfway.
const GESTURES: [(&str, &str); 4] = [
    ("at rest", ""),
    ("zoom", "wheel({ deltaY: -4 * way, ctrlKey: true })"),
    ("pan", "wheel(frame < 20 ? { deltaY: -10, ctrlKey: true } : { deltaX: -12 * way })"),
    ("scroll", "lanes.scrollTop += 120 * way"),
];

fn fill(folder: &Path) -> Result<()> {
    let mut cluster = Cluster::of_few_objects(RECORDS);
    let since = cluster.time_of(0);
    let mut store = Store::open(folder, Limits::NONE, &Metrics::default())?;
    (0..RECORDS / BATCH).try_for_each(|_| store.write(&store::batch(cluster.by_ref().take(BATCH).collect(), since)))?;
    store::close(store, folder, since)
}

/// The seconds from the start of the navigation until the answer has been painted, by the page's own clock.
fn open(visitor: &Visitor, address: &str) -> Result<f64> {
    visitor.0.go(address)?;
    let painted = "return new Promise(function look(done) {
        const isThere = document.querySelector('main[aria-busy=false]');
        requestAnimationFrame(() => isThere ? setTimeout(() => done(performance.now())) : look(done));
    })";
    Ok(serde_json::from_value::<f64>(visitor.run(painted)?)? / 1000.0)
}

/// The milliseconds between frames, shortest first. `step` runs once in each.
fn frames(visitor: &Visitor, step: &str) -> Result<Vec<f64>> {
    let script = format!(
        "const canvas = document.querySelector('canvas.marks'), lanes = document.querySelector('#lanes');
         const box = canvas.getBoundingClientRect(), times = [], before = canvas.toDataURL();
         const wheel = (turn) => canvas.dispatchEvent(new WheelEvent('wheel', {{ ...turn, clientX: box.x + box.width / 2, cancelable: true }}));
         for (let frame = 0; frame <= {FRAMES}; frame++) {{
             const way = frame < {FRAMES} * 0.6 ? 1 : -1;
             {step};
             await new Promise(requestAnimationFrame);
             times.push(performance.now());
         }}
         return [times.slice(1).map((time, index) => time - times[index]), canvas.toDataURL() !== before]"
    );
    let (mut gaps, has_moved): (Vec<f64>, bool) =
        serde_json::from_value(visitor.0.run(&format!("return (async () => {{ {script} }})()"), json!([]))?)?;
    ensure!(has_moved != step.is_empty(), "the picture moved when it should not, or the reverse, with `{step}`");
    gaps.sort_by(f64::total_cmp);
    Ok(gaps)
}

pub fn run(rounds: usize) -> Result<()> {
    let folder = tempfile::tempdir_in(lab::workspace().join("target"))?;
    let data = folder.path().join("data");
    fill(&data)?;
    let read_all = || {
        let began = Instant::now();
        let status =
            whodid("log -o json --data-dir")?.arg(&data).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        ensure!(status.success(), "`whodid log` ended with {status}");
        Ok(began.elapsed().as_secs_f64())
    };
    let reading = median((0..3).map(|_| read_all()).collect::<Result<Vec<_>>>()?);
    let browser = Browser::start()?;
    let visitor = Visitor(&browser);
    let start = || Ui::start(whodid("ui --no-open --data-dir")?.arg(&data), &folder.path().join("ui.log"));

    println!(
        "\nThe page over {RECORDS} records of {FEW_OBJECTS} objects (medians of {rounds} runs, with a warm page cache)"
    );
    println!(
        "Each time is from the start of `whodid ui` until the answer is painted. `whodid log` reads all in {reading:.1} s."
    );
    println!("{:<20}{:>10}{:>10}{:>12}{:>10}", "view", "median", "slowest", "of reading", "peak");
    for (name, view, proof) in VIEWS {
        let (mut times, mut peak) = (vec![], 0.0_f64);
        for _ in 0..rounds {
            let began = Instant::now();
            let ui = start()?;
            times.push(began.elapsed().as_secs_f64() + open(&visitor, &ui.at(view))?);
            visitor.reads("main", &[proof])?.check_console()?;
            peak = peak.max(ui.process.memory("VmHWM")?);
            browser.go("about:blank")?;
        }
        let (slowest, time) = (times.iter().copied().fold(0.0, f64::max), median(times));
        println!("{name:<20}{time:>8.2} s{slowest:>8.2} s{:>12.2}{peak:>6.0} MiB", time / reading);
    }

    let ui = start()?;
    println!("\nFrames of the timeline with all {RECORDS} records, in ms, over {FRAMES} frames of each gesture");
    println!("{:<20}{:>10}{:>10}{:>10}{:>12}", "gesture", "median", "95%", "longest", "of rest");
    let mut at_rest = None;
    for (name, step) in GESTURES {
        open(&visitor, &ui.at("timeline?all=1"))?;
        let gaps = frames(&visitor, step)?;
        let mean = gaps.iter().sum::<f64>() / FRAMES as f64;
        let [middle, high, longest] = [FRAMES / 2, FRAMES * 95 / 100, FRAMES - 1].map(|rank| gaps[rank]);
        println!("{name:<20}{middle:>10.1}{high:>10.1}{longest:>10.1}{:>12.2}", mean / *at_rest.get_or_insert(mean));
    }
    visitor.check_console().map(drop)
}
