//! What a full store gives up, and in which order.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use lab::{
    capture::folder_bytes,
    client::Credential,
    cluster::Cluster,
    needs_root,
    objects::*,
    scene::{Mode, Scene},
    wait_until,
};
use serde_json::json;

use super::{MIB, answer, answer_when_caught_up, format_1, has_code, items, proxy_in, wait_until_stored};

const EVENTS: &str = "/api/v1/namespaces/default/events";

#[test]
fn events_and_status_writes_go_before_real_changes() -> Result<()> {
    needs_root!();
    let scene = Scene::start(Mode::Agent, "-o none --ring-buffer-size 64MiB --max-store-size 4MiB")?;
    let (admin, start) = (&scene.admin, Timestamp::now());
    let ask = |question: &str| answer_when_caught_up(&scene.capture.data_dir, question);
    admin.post(PODS, &pod("web"))?.ok()?;
    wait_until_stored(&scene.capture.data_dir, "web")?;

    // The server ignores this query and the store keeps it, so that 1,200 records are more than fit.
    let padding = format!("?labelSelector={}", "x".repeat(3800));
    let mut rounds = vec![];
    for round in 0..600 {
        let event = json!({"metadata": {"name": format!("web.{round}")}, "involvedObject": {"namespace": "default"}});
        let status = json!({"status": {"message": round.to_string()}});
        rounds.push([
            admin.post(&format!("{EVENTS}{padding}"), &event)?.ok()?,
            admin.patch(&format!("{PODS}/web/status{padding}"), &status)?.ok()?,
        ]);
    }
    let history = ask("pod/web --verb create")?;
    assert_eq!(history["records"][0]["effects"][0]["op"], "created", "the real change is gone: {history}");
    for (index, resource) in ["events", "pods/status"].into_iter().enumerate() {
        let log = ask(&format!("log --resource {resource} --since {start}"))?;
        let is_kept = |round: usize| {
            items(&log["records"]).iter().any(|record| record["auditId"] == rounds[round][index].audit_id())
        };
        assert!(!is_kept(0) && is_kept(599), "only the oldest writes to {resource} should be gone");
        assert!(has_code(&log, "limitCodes", "dropped") && log["coverage"]["complete"] == false, "{}", log["coverage"]);
    }

    let stranger = scene.endpoint.client(&Credential::token("wrong"))?;
    assert_eq!(stranger.get(PODS)?.status, 401);

    // When nothing of less worth is left, the oldest real changes go too.
    for round in 0..1200 {
        admin.post(&format!("{CONFIG_MAPS}{padding}"), &named(&format!("pile-{round}")))?.ok()?;
    }
    let newest = ask("configmap/pile-1199")?;
    assert_eq!(items(&newest["records"]).len(), 1, "{newest}");
    assert!(has_code(&newest, "noteCodes", "cut-by-size"), "{}", newest["coverage"]);
    let history = ask(&format!("pod/web --verb create --since {start}"))?;
    assert!(items(&history["records"]).is_empty() && has_code(&history, "limitCodes", "begins-late"), "{history}");
    // The refusal is still kept, but it is from before the period over which `top` gives its rates.
    for (period, rows) in [(format!("--since {start}"), 1), (String::new(), 0)] {
        let top = ask(&format!("top --status 401 {period}"))?;
        assert_eq!(items(&top["rows"]).len(), rows, "{top}");
    }
    Ok(())
}

#[test]
fn an_oversized_store_shrinks_while_idle_and_says_so() -> Result<()> {
    const LIMIT: u64 = 8 * MIB;
    let cluster = Cluster::start()?;
    let folder = cluster.base.fresh_path("data");
    let mut patches = format_1::spread(SignedDuration::from_hours(24), (0..25_000).map(|n| format!("map-{n}")));
    patches.iter_mut().for_each(|patch| patch.padding = 3500);
    format_1::write(&folder, &patches)?;
    assert!(folder_bytes(&folder)? > 10 * LIMIT);

    let proxy = proxy_in(&cluster, &folder, "--max-store-size 8MiB")?;
    wait_until("the store to shrink", || Ok(folder_bytes(&folder)? <= LIMIT))
        .with_context(|| format!("it still has {:?} bytes", folder_bytes(&folder)))?;
    assert!(proxy.capture.process.log().contains("shrinking"), "{}", proxy.capture.process.log());
    let log = answer(&folder, "log --name map-0 --name map-24500 --name map-24999")?;
    let kept: Vec<_> = items(&log["records"]).iter().map(|record| &record["object"]["name"]).collect();
    assert_eq!(kept, ["map-24500", "map-24999"]);
    assert!(has_code(&log, "noteCodes", "cut-by-size"), "{}", log["coverage"]);
    Ok(())
}
