//! Callers' text stays text.

use std::fs;

use anyhow::Result;
use lab::{needs_root, objects::*, ui::Visitor};
use serde_json::json;

use super::run_shown_command;
use crate::truth::room::Room;

const AGENT: &str = r#""><img/src=x/onerror=window.owned=1></script><b>agent"#;
/// A role's name may have anything but `/` and `%`.
const NAME: &str = "<img src=x onerror='window.owned=1'>&amp;\"#?name\u{202e}";
const SHOWN_NAME: &str = "<img src=x onerror='window.owned=1'>&amp;\"#?name\\u{202e}";
const USER: &str = "<svg onload=window.owned=1>$(user)";
/// The server checks the values of an object's own labels, but not those in a CronJob's template.
const LABEL: &str = "</style><script>window.owned=1</script><i>label";

/// No element and no script has come of any of them.
fn is_intact(page: &Visitor) -> Result<()> {
    let harm =
        "return [window.owned ?? 0, document.querySelectorAll('img, b, i, [onload], [onerror], main script').length]";
    assert_eq!(page.check_console()?.run(harm)?, json!([0, 0]));
    assert!(!page.run("return document.documentElement.outerHTML")?.to_string().contains(SECRET_VALUE));
    Ok(())
}

#[test]
fn markup_is_shown_as_text_in_the_page_and_in_reports() -> Result<()> {
    needs_root!();
    let room = Room::new("markup")?;
    let attacker = room.person(USER)?.with("user-agent", AGENT);
    attacker.post(&room.path("rbac.authorization.k8s.io/v1", "roles"), &json!({"metadata": {"name": NAME}}))?.ok()?;
    attacker.post(&room.core("secrets"), &secret("plain"))?.ok()?;
    let mut template = deployment("web")["spec"]["template"].take();
    template["spec"]["restartPolicy"] = json!("Never");
    let job = json!({"metadata": {"name": "web"}, "spec": {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}}});
    attacker.post(&room.path("batch/v1", "cronjobs"), &job)?.ok()?;
    let labels = json!({"spec": {"jobTemplate": {"metadata": {"labels": {"tier": LABEL}}}}});
    attacker.patch(&room.path("batch/v1", "cronjobs/web"), &labels)?.ok()?;
    assert_eq!(attacker.post(&room.core("configmaps"), &json!({"metadata": {"name": NAME}}))?.status, 422);

    let mut reports = vec![];
    for (question, parts) in
        [("changes", [USER, SHOWN_NAME, LABEL]), ("history cronjob/web role/*", [USER, LABEL, SHOWN_NAME])]
    {
        let file = room.scene.cluster.base.fresh_path("report.html").with_extension("html");
        fs::write(&file, lab::process::output(&mut room.command(&format!("{question} -o html"))?)?)?;
        reports.push((file, parts));
    }
    room.visit(|page| {
        page.reads("#changes", &[USER, LABEL, AGENT, SHOWN_NAME])?.reads("#refusals", &[USER, AGENT])?;
        is_intact(page)?;
        page.0.click(&page.find("form", &[], "input[name=user]", "")?)?;
        let suggested = "return [...document.querySelectorAll('#user-suggestions option')].map((option) => option.value)";
        lab::wait_until("the suggestions", || Ok(page.run(suggested)?.as_array().unwrap().contains(&json!(USER))))?;

        page.follows("#changes", SHOWN_NAME)?.reads("h1", &[SHOWN_NAME])?.reads(".summary", &["Created by", USER])?;
        page.unfolds(&[], AGENT)?.reads(".facts", &["User agent", AGENT])?;
        is_intact(page)?;
        // The filters' boxes hold the name as it is, so the same object is still asked about.
        page.switches("Routine too")?.reads(".summary", &["Created by", USER])?;
        page.follows(".history .who", USER)?.reads("h1", &[USER])?.reads("#places", &[AGENT])?;
        assert!(run_shown_command(page, "#places")?.contains("onerror"));
        is_intact(page)?;
        page.follows(".title", "Their requests")?.reads(".rows", &[USER, LABEL])?;
        is_intact(page)?;

        page.follows(".bar", "Timeline")?.filters("resource", "roles")?.reads(".timeline", &[USER, SHOWN_NAME])?;
        page.filters("resource", "cronjobs")?.filters("field", "spec.jobTemplate")?;
        let (left, lane) = page.point_in("canvas.marks", 0.0, 1.0 / 6.0)?;
        let mark = "const picture = JSON.parse(document.querySelector('.timeline').dataset.picture);
                    const share = picture.lanes[0].marks[0][0] * picture.tick / (picture.to - picture.from);
                    return 12 + share * (document.querySelector('canvas.marks').clientWidth - 24)";
        page.0.move_mouse(&[(left + page.run(mark)?.as_f64().unwrap(), lane)], false)?;
        page.waits_until("#tooltip", LABEL, true)?.reads("#tooltip", &[USER])?;
        is_intact(page)?;
        page.filters("resource", LABEL)?.reads(".failure", &["cannot be answered"])?;
        is_intact(page)?;

        for (file, parts) in &reports {
            page.0.go(&format!("file://{}", file.display()))?;
            page.reads("main", parts)?.reads("main", &[AGENT])?;
            is_intact(page)?;
            // It is styled, and has fetched nothing for that.
            let state = "return [getComputedStyle(document.querySelector('.row')).display, performance.getEntriesByType('resource').length,
                                 document.querySelectorAll('script, [src], a').length]";
            assert_eq!(page.run(state)?, json!(["grid", 0, 0]));
            assert!(!fs::read_to_string(file)?.contains(&*room.scene.capture.data_dir.to_string_lossy()));
        }
        Ok(page)
    })
}
