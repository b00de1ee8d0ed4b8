//! AdmissionReviews, from reading to the record of what they would store.
#![no_main]

use std::sync::LazyLock;

use whodid::{
    capture::webhook::{Attempt, Describer},
    diff::Values,
    k8s::uri::Redaction,
    metrics::Metrics,
    pipeline::sanitize,
    record::{Record, Request, Time},
    render::Format,
};

static DESCRIBER: LazyLock<Describer> = LazyLock::new(|| Describer::new(Some(Values::Safe), Metrics::default()));

/// Operation, resource and subresource.
const REQUESTS: [[&str; 3]; 9] = [
    ["CREATE", "secrets", ""],
    ["UPDATE", "secrets", ""],
    ["DELETE", "secrets", ""],
    ["UPDATE", "pods", "status"],
    ["UPDATE", "replicationcontrollers", "scale"],
    ["CREATE", "pods", "eviction"],
    ["CREATE", "pods", "binding"],
    ["CREATE", "bindings", ""],
    ["CONNECT", "pods", "exec"],
];

/// It is only ever put where a record must not look: under `data`, and in a command.
const HIDDEN: &str = "c3dvcmRmaXNoLXN3b3JkZmlzaA";

/// Puts `rest` into an object with a sound beginning, which random bytes would hardly ever have.
fn object(place: u8, version: u8, rest: &str) -> String {
    let hidden = format!(r#""data":{{"a":"{HIDDEN}{version}"}},"command":["{HIDDEN}{version}"]"#);
    let metadata = format!(r#""name":"it","uid":"u","resourceVersion":"{version}""#);
    match place % 5 {
        0 => format!(r#"{{{hidden},"metadata":{{{metadata}{rest}}}}}"#),
        1 => format!(r#"{{{hidden},"metadata":{{{metadata},"managedFields":[{{"manager":"m"{rest}}}]}}}}"#),
        2 => format!(r#"{{{hidden},"metadata":{{{metadata}}},"spec":{{"replicas":{version}{rest}}}}}"#),
        3 => format!(r#"{{{hidden},"metadata":{{{metadata}}}{rest}}}"#),
        _ => rest.into(),
    }
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 3], &str, &str, &[u8])| {
    let ([request, old_place, new_place], old, new, noise) = input;
    let is_planted = [old.as_bytes(), new.as_bytes(), noise]
        .iter()
        .any(|text| memchr::memmem::find(text, HIDDEN.as_bytes()).is_some());
    let [operation, resource, subresource] = REQUESTS[usize::from(request) % REQUESTS.len()];
    let (old, new) = (object(old_place, 1, old), object(new_place, 2, new));
    let review = format!(
        r#"{{"request":{{"operation":"{operation}","resource":{{"version":"v1","resource":"{resource}"}},
        "subResource":"{subresource}","userInfo":{{"username":"someone"}},"oldObject":{old},"object":{new}}}}}"#
    );
    for attempt in [review.as_bytes(), noise].into_iter().filter_map(|json| Attempt::read(json, Time(0), &DESCRIBER)) {
        let mut request = Request { possible_effects: vec![attempt.effect], ..attempt.request };
        sanitize(&mut request, Redaction::On);
        let record = Record::Request(request);
        for format in [Format::Text, Format::Json, Format::Audit] {
            let mut line = vec![];
            format.write(&mut line, &record).unwrap();
            assert!(!line.trim_ascii_end().contains(&b'\n'));
            assert!(is_planted || memchr::memmem::find(&line, HIDDEN.as_bytes()).is_none());
        }
    }
});
