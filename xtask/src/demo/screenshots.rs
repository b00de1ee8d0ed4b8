//! Pictures of each view and report, to be looked at after a change of the page.

use std::{fs, path::Path};

use anyhow::Result;
use jiff::Timestamp;
use lab::{
    browser::Browser,
    scene::Scene,
    ui::{Ui, Visitor},
};

use super::incident::Incident;

const WINDOWS: [(&str, u32, u32); 2] = [("wide", 1400, 900), ("narrow", 400, 850)];

pub fn take(scene: &Scene, ui: &Ui, incident: &Incident, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let period = format!("since={}&until={}", incident.began, Timestamp::now());
    let pod = &incident.lost_pod;
    let views = [
        ("overview", format!("overview?namespace=shop&{period}")),
        ("timeline", format!("timeline?namespace=shop&{period}")),
        ("requests", format!("requests?namespace=shop&resource=pods&{period}")),
        ("pod", format!("object?namespace=shop&resource=pods&name={pod}")),
        ("fight", "object?namespace=shop&resource=deploy&name=worker".into()),
        ("caller", "caller?user=on-call".into()),
        ("release", "release?namespace=shop&name=shop".into()),
        ("incomplete", "timeline?namespace=shop&resource=deploy,rs&since=2m".into()),
        ("empty", "overview?namespace=elsewhere".into()),
        ("failure", "overview?resource=deploymnt".into()),
    ];
    let mut reports = vec![];
    for (name, question) in [("changes-report", "changes".into()), ("history-report", format!("pod/{pod}"))] {
        let file = std::path::absolute(folder.join(format!("{name}.html")))?;
        fs::write(&file, scene.ask(&format!("{question} -n shop --since {} -o html", incident.began))?)?;
        reports.push((name, format!("file://{}", file.display())));
    }

    let browser = Browser::start()?;
    for ((window, width, height), theme) in WINDOWS.iter().flat_map(|window| [(window, "light"), (window, "dark")]) {
        browser.resize(*width, *height)?;
        browser.prefer_theme(theme)?;
        let save = |name: &str| browser.screenshot(&folder.join(format!("{name}-{window}-{theme}.png")), true);
        for (name, view) in &views {
            Visitor(&browser).opens(&ui.at(view))?;
            save(name)?;
        }
        for (name, address) in &reports {
            browser.go(address)?;
            save(name)?;
        }
    }
    println!("The screenshots are in {}.", folder.display());
    Ok(())
}
