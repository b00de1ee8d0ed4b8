//! More than one page can show, from an audit log.

use std::fs;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use lab::{
    capture::whodid,
    ui::{Ui, Visitor},
};
use serde_json::json;

const WRITES: usize = 12_000;
const PODS: usize = 2600;

/// A write a second, each to a pod of one ReplicaSet. The third is by `rare`, and the others by one of two more.
fn log() -> Result<String> {
    let start: Timestamp = "2026-01-05T08:00:00Z".parse()?;
    let event = |number: usize| {
        let (name, time) = (format!("web-{}", number % PODS), start + SignedDuration::from_secs(number as i64));
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "set", "controller": true});
        let metadata = json!({"name": name, "namespace": "shop", "uid": name, "resourceVersion": (number + 1).to_string(), "ownerReferences": [owner]});
        json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "RequestResponse", "stage": "ResponseComplete",
            "auditID": format!("id-{number}"), "verb": "patch", "requestURI": format!("/api/v1/namespaces/shop/pods/{name}"),
            "user": {"username": if number == 2 { "rare" } else { ["even", "odd"][number % 2] }}, "responseStatus": {"code": 200},
            "objectRef": {"apiVersion": "v1", "resource": "pods", "namespace": "shop", "name": name},
            "responseObject": {"apiVersion": "v1", "kind": "Pod", "metadata": metadata},
            "requestReceivedTimestamp": time, "stageTimestamp": time,
        })
    };
    Ok((0..WRITES).map(|number| format!("{}\n", event(number))).collect())
}

#[test]
fn a_huge_result_is_paged_or_summarised_and_none_of_it_is_dropped() -> Result<()> {
    let Some(browser) = super::browser()? else { return Ok(()) };
    let page = Visitor(&browser);
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("audit.log"), log()?)?;
    let ui =
        Ui::start(whodid("ui --no-open --audit-log audit.log")?.current_dir(&folder), &folder.path().join("ui.log"))?;

    page.opens(&ui.address)?
        .reads("main", &["incomplete", "policy is unknown", "12,000 requests", "earlier writes"])?;
    // Its one write is far before the latest page of everybody's.
    page.filters("user", "rare")?.reads("#changes", &["only the matching ones are listed", "pod shop/web-2"])?;

    page.filters("user", "")?.follows(".bar", "Timeline")?;
    page.reads(
        ".timeline h2, .timeline .note, .pager",
        &["2,601 objects, 12,000 requests", "too many", "Lanes 1 to 2,500 of 2,601"],
    )?;
    let drawn = "const picture = JSON.parse(document.querySelector('.timeline').dataset.picture);
                 return [picture.lanes.flatMap((lane) => lane.marks).reduce((sum, mark) => sum + mark[3], 0), document.querySelectorAll('.depth-1').length]";
    let first: [usize; 2] = serde_json::from_value(page.run(drawn)?)?;
    let second: [usize; 2] = serde_json::from_value(page.follows(".pager", "Next")?.run(drawn)?)?;
    assert_eq!([first[0] + second[0], first[1] + second[1]], [WRITES, PODS]);

    let times = "return [...document.querySelectorAll('.row > time')].map((time) => time.dateTime)";
    let mut seen: Vec<String> = vec![];
    page.opens(&ui.at("requests?name=web-1*0"))?;
    loop {
        seen.extend(serde_json::from_value::<Vec<String>>(page.run(times)?)?);
        if !page.text(".pager")?.contains("Earlier") {
            break;
        }
        page.follows(".pager", "Earlier")?;
    }
    let is_asked_for =
        |number: &usize| (number % PODS).to_string().strip_prefix('1').is_some_and(|rest| rest.ends_with('0'));
    let matches = (0..WRITES).filter(is_asked_for).count();
    assert!(matches > 400 && seen.is_sorted_by(|later, earlier| later > earlier));
    assert_eq!(seen.len(), matches);
    Ok(())
}
