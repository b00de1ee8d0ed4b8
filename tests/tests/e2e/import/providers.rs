//! Native events, written again as each provider wraps them. docs/import.md says where each shape is from.

use lab::audit::text;
use serde_json::{Value, json};

use super::{gzip, lines};

pub const AKS_ID: &str =
    "/SUBSCRIPTIONS/S1/RESOURCEGROUPS/OPS/PROVIDERS/MICROSOFT.CONTAINERSERVICE/MANAGEDCLUSTERS/PROD";
const STREAM: &str = "kube-apiserver-audit-0f3a";
const AKS_COLUMNS: [(&str, &str); 14] = [
    ("TimeGenerated", "stageTimestamp"),
    ("AuditId", "auditID"),
    ("Stage", "stage"),
    ("RequestUri", "requestURI"),
    ("Verb", "verb"),
    ("User", "user"),
    ("SourceIps", "sourceIPs"),
    ("UserAgent", "userAgent"),
    ("ObjectRef", "objectRef"),
    ("ResponseStatus", "responseStatus"),
    ("RequestObject", "requestObject"),
    ("ResponseObject", "responseObject"),
    ("RequestReceivedTime", "requestReceivedTimestamp"),
    ("StageReceivedTime", "stageTimestamp"),
];

fn logged(event: &Value) -> jiff::Timestamp {
    text(&event["stageTimestamp"]).parse().unwrap()
}

fn each(events: &[Value], wrap: impl Fn(&Value) -> Value) -> Vec<Value> {
    events.iter().map(wrap).collect()
}

pub fn csv(separator: u8, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(vec![]);
    rows.into_iter().for_each(|row| table.write_record(row).unwrap());
    String::from_utf8(table.into_inner().unwrap()).unwrap()
}

pub fn insights_csv(events: &[Value], separator: u8, date: &str) -> String {
    let row = |event: &Value| vec![logged(event).strftime(date).to_string(), event.to_string()];
    csv(separator, [vec!["@timestamp".into(), "@message".into()]].into_iter().chain(events.iter().map(row)))
}

pub fn firehose(events: &[Value], cluster: &str) -> Vec<u8> {
    let item =
        |event: &Value| json!({"id": "1", "timestamp": logged(event).as_millisecond(), "message": event.to_string()});
    let message = |kind: &str, items: Vec<Value>| {
        let group = format!("/aws/eks/{cluster}/cluster");
        gzip(
            json!({"messageType": kind, "owner": "1234", "logGroup": group, "logStream": STREAM, "logEvents": items})
                .to_string(),
        )
    };
    let control = message("CONTROL_MESSAGE", vec![json!({"message": "CWL CONTROL MESSAGE: Checking health"})]);
    [control]
        .into_iter()
        .chain(events.chunks(50).map(|some| message("DATA_MESSAGE", each(some, item))))
        .flatten()
        .collect()
}

pub fn aks_record(log: &str, time: &str) -> Value {
    json!({"category": "kube-audit", "resourceId": AKS_ID, "time": time, "properties": {"log": format!("{log}\n"), "pod": "kube-apiserver-7"}})
}

/// Each shape that has whole events, by its name.
pub fn wrapped(events: &[Value]) -> Vec<(&'static str, Vec<u8>)> {
    let prefixed = |prefix: &dyn Fn(&Value) -> String| {
        events.iter().map(|event| format!("{} {event}\n", prefix(event))).collect::<String>()
    };
    let insights_time = |event: &Value| logged(event).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string();
    let item = |event: &Value| {
        let mut item = event.clone();
        item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
        item
    };
    let lists: Vec<_> = events
        .chunks(100)
        .map(|some| json!({"kind": "EventList", "metadata": {}, "items": each(some, item)}))
        .collect();
    let filtered = each(
        events,
        |event| json!({"logStreamName": STREAM, "timestamp": logged(event).as_millisecond(), "message": event.to_string()}),
    );
    let rows = each(
        events,
        |event| json!([{"field": "@timestamp", "value": insights_time(event)}, {"field": "@message", "value": event.to_string()}]),
    );
    let aks = each(events, |event| aks_record(&event.to_string(), text(&event["stageTimestamp"])));
    let diagnostics = each(
        events,
        |event| json!({"Category": "kube-audit", "TimeGenerated": event["stageTimestamp"], "log_s": event.to_string()}),
    );
    let gelf = each(
        events,
        |event| json!({"version": "1.1", "timestamp": logged(event).as_second(), "short_message": event.to_string()}),
    );
    let texts = [
        ("native", lines(events)),
        ("indented", events.iter().map(|event| format!("{event:#}\n")).collect()),
        ("EventList", lines(&lists)),
        ("filter-log-events", format!("{:#}", json!({"events": filtered, "searchedLogStreams": []}))),
        ("its messages", format!("{:#}", json!(each(events, |event| event.to_string().into())))),
        ("aws logs tail", prefixed(&|event| format!("{} {STREAM}", logged(event)))),
        ("Insights", format!("{:#}", json!({"results": rows, "statistics": {}, "status": "Complete"}))),
        (
            "Insights console",
            json!(each(events, |event| json!({"@timestamp": insights_time(event), "@message": event}))).to_string(),
        ),
        ("Insights CSV", insights_csv(events, b',', "%Y-%m-%d %H:%M:%S%.3f")),
        ("AKS storage", lines(&aks)),
        ("AKS Event Hubs", json!({"records": aks}).to_string()),
        ("AzureDiagnostics", format!("{:#}", json!(diagnostics))),
        ("OpenShift", prefixed(&|_| "master-0.ocp.example".into())),
        ("OVH", lines(&gelf)),
        ("OVH websocket", lines(&each(&gelf, |gelf| json!({"message": gelf.to_string()})))),
    ];
    let compressed = [
        ("rotated", events.chunks(200).flat_map(|some| gzip(lines(some))).collect()),
        ("S3 export", gzip(prefixed(&|event| format!("{:.3}", logged(event))))),
        ("Firehose", firehose(events, "prod")),
        ("Firehose, compressed twice", gzip(firehose(events, "prod"))),
    ];
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain(compressed).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The table AKSAudit as the command line prints it.
pub fn aks_table(events: &[Value]) -> String {
    let text = |value: &Value| if value.is_null() { "None".into() } else { cell(value) };
    let row = |event: &Value| {
        AKS_COLUMNS.iter().map(|(column, key)| (column.to_string(), Value::from(text(&event[key])))).collect()
    };
    format!("{:#}", json!(each(events, row)))
}

/// The same as the portal exports it.
pub fn aks_csv(events: &[Value], separator: u8, date: &str) -> String {
    let heading = |(column, _): &(&str, &str)| {
        if column.contains("Time") { format!("{column} [UTC]") } else { column.to_string() }
    };
    let value = |value: &Value, column: &str| match column.contains("Time") {
        true => text(value).parse::<jiff::Timestamp>().unwrap().strftime(date).to_string(),
        false => cell(value),
    };
    let row = |event: &Value| AKS_COLUMNS.iter().map(|(column, key)| value(&event[key], column)).collect();
    csv(separator, [AKS_COLUMNS.iter().map(heading).collect()].into_iter().chain(events.iter().map(row)))
}

pub fn gke_entry(event: &Value, cluster: &str) -> Value {
    let object = |key: &str| text(&event["objectRef"][key]);
    let group = if object("apiGroup").is_empty() { "core" } else { object("apiGroup") };
    let scope = if object("namespace").is_empty() { "" } else { "namespaces" };
    let name = event["responseObject"]["metadata"]["name"]
        .as_str()
        .filter(|_| event["verb"] == "create")
        .unwrap_or(object("name"));
    let parts =
        [group, object("apiVersion"), scope, object("namespace"), object("resource"), name, object("subresource")];
    let (path, query) = text(&event["requestURI"]).split_once('?').unwrap_or((text(&event["requestURI"]), ""));
    let (method, resource) = match event["objectRef"].is_null() {
        true => ("io.k8s".into(), path.trim_start_matches('/').to_owned()),
        false => (
            format!("io.k8s.short.v1.{}", object("resource")),
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"),
        ),
    };
    let codes = [(400, 3), (422, 3), (401, 16), (403, 7), (404, 5), (409, 10), (500, 13)];
    let code = codes.iter().find(|(http, _)| event["responseStatus"]["code"] == *http);
    let mut labels = event.get("annotations").cloned().unwrap_or(json!({}));
    if query.contains("dryRun=All") {
        labels["command.gke.io/dryRun"] = "All".into();
    }
    if query.contains("command=") {
        labels["command.gke.io/command"] = query.into();
    }
    let is_first = event["stage"] == "ResponseStarted" || event["verb"] != "watch";
    json!({
        "insertId": event["auditID"], "labels": labels,
        "timestamp": event[if is_first { "requestReceivedTimestamp" } else { "stageTimestamp" }],
        "operation": {"id": event["auditID"], "first": is_first, "last": event["stage"] == "ResponseComplete"},
        "resource": {"type": "k8s_cluster", "labels": {"project_id": "acme", "location": "us-east4", "cluster_name": cluster}},
        "protoPayload": {
            "serviceName": "k8s.io", "methodName": format!("{method}.{}", text(&event["verb"])), "resourceName": resource,
            "authenticationInfo": {"principalEmail": event["user"]["username"], "authoritySelector": event["impersonatedUser"]["username"]},
            "requestMetadata": {"callerIp": event["sourceIPs"].as_array().unwrap().last(), "callerSuppliedUserAgent": text(&event["userAgent"])},
            "status": code.map_or(json!({}), |(_, code)| json!({"code": code, "message": text(&event["responseStatus"]["message"])})),
            "request": event["requestObject"], "response": event["responseObject"],
        },
    })
}

/// As gcloud prints them, the newest first, and as a bucket gets them.
pub fn gke(events: &[Value]) -> [(&'static str, String); 3] {
    let answered = events.iter().rev().filter(|event| event["stage"] != "RequestReceived");
    let entries: Vec<_> = answered.map(|event| gke_entry(event, "prod")).collect();
    let yaml = entries.iter().map(|entry| format!("---\n{}", serde_saphyr::to_string(entry).unwrap())).collect();
    [("GKE as JSON", format!("{:#}", json!(entries))), ("GKE as lines", lines(&entries)), ("GKE as YAML", yaml)]
}
