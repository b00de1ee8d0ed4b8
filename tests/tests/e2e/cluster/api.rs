//! The query API, called directly.

use anyhow::Result;
use lab::{
    capture::whodid,
    client::Reply,
    objects::*,
    process::free_port,
    scene::{Mode, Scene},
};
use serde_json::{Value, json};

use crate::checks::refused;

#[test]
fn it_takes_typed_calls_and_refuses_the_rest() -> Result<()> {
    let port = free_port()?;
    let scene = Scene::start(Mode::Proxy, &format!("--record all --query-listen 127.0.0.1:{port}"))?;
    let http = reqwest::blocking::Client::builder().no_proxy().build()?;
    let post = |path: &str| http.post(format!("http://127.0.0.1:{port}{path}"));
    let request = |call: &Value| post("/v1/query").header("content-type", "application/json").body(call.to_string());
    let records = |filter: Value, after: &Value| json!({"records": {"filter": filter, "order": {"time": {"after": after, "lastSeq": 1 << 30}}}});
    let sql = "x'; DROP TABLE records; --";
    scene.admin.post(SECRETS, &secret("s"))?.ok()?;
    for _ in 0..500 {
        scene.admin.get(&format!("/{0}?labelSelector={0}", "x".repeat(4000)))?;
    }

    // This call waits until the capture has vouched for the present.
    let extent = Reply::of(request(&json!({"extent": {}})))?.ok()?.body;
    assert_eq!(json!([extent["watches"][0]["origin"]["node"], extent["watches"][0]["until"]]), json!(["cp-1", null]));
    let page = Reply::of(request(&records(json!({"users": [sql], "names": [{"is": sql}]}), &Value::Null)))?.ok()?.body;
    assert_eq!(page, json!({"items": [], "next": null}));
    // What is too much for one page comes in several.
    let (mut after, mut pages, mut all) = (Value::Null, 0, vec![]);
    while pages == 0 || !after.is_null() {
        let mut page = Reply::of(request(&records(json!({}), &after)))?.ok()?.body;
        all.extend(page["items"].as_array().cloned().unwrap());
        (after, pages) = (page["next"].take(), pages + 1);
    }
    assert!(pages > 1 && all.len() == 501 && all == scene.log("")?, "{pages} pages, {} records", all.len());

    let extent = json!({"extent": {}});
    for (request, status, cause) in [
        (post("/v2/query").body("{}"), 404, "/v1/query"),
        (post("/v1/query").header("content-type", "text/plain").body(extent.to_string()), 403, "Content-Type"),
        (request(&extent).header("host", "rebound.example"), 403, "loopback Host"),
        (request(&json!({"sql": "SELECT 1"})), 400, "does not know this call"),
        (request(&records(json!({"colours": ["red"]}), &Value::Null)), 400, "colours"),
        (request(&records(json!({"users": vec!["u"; 300]}), &Value::Null)), 413, "256 values"),
        (request(&records(json!({"users": ["u".repeat(66_000)]}), &Value::Null)), 413, "65536 bytes"),
    ] {
        let response = request.send()?;
        assert_eq!((response.status().as_u16(), response.text()?.contains(cause)), (status, true), "{cause}");
    }
    refused(&mut whodid("proxy --query-listen :9465")?, 2, "must be on loopback");
    Ok(())
}
