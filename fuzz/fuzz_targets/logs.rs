//! Audit logs in every syntax and envelope, from their bytes to their records.
#![no_main]

use whodid::{
    capture::audit::{Options, Reader},
    pipeline::{imported::Portion, policy::Policy},
};

/// It is only ever put where a record must not look: in bodies, in a command and in a Status's message.
const HIDDEN: &str = "c3dvcmRmaXNoLXN3b3JkZmlzaA";
const VERBS: [&str; 6] = ["create", "update", "patch", "delete", "deletecollection", "get"];
const TIME: &str = "2026-01-05T04:18:33.120456Z";

/// An entry with a sound beginning, which random bytes would hardly ever have. `extra` goes into its object's metadata.
fn entry(kind: u8, extra: &str) -> String {
    let verb = VERBS[usize::from(kind / 2) % VERBS.len()];
    let body = format!(r#"{{"data":"{HIDDEN}","metadata":{{"name":"it","uid":"u","resourceVersion":"1"{extra}}}}}"#);
    if kind.is_multiple_of(2) {
        return format!(
            r#"{{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"1","requestURI":"/api/v1/nodes/it?command={HIDDEN}","verb":"{verb}","user":{{"username":"u"}},"responseStatus":{{"message":"{HIDDEN}","code":200}},"requestObject":{body},"responseObject":{body},"requestReceivedTimestamp":"{TIME}"}}"#
        );
    }
    format!(
        r#"{{"timestamp":"{TIME}","labels":{{"command.gke.io/command":"{HIDDEN}"}},"protoPayload":{{"serviceName":"k8s.io","methodName":"io.k8s.nodes.{verb}","resourceName":"core/v1/nodes/it","response":{body}}}}}"#
    )
}

fn wrap(shape: u8, entry: &str, extra: &str) -> String {
    let quoted = serde_json::Value::from(entry);
    match shape % 7 {
        0 => format!("{extra} {entry}\n"),
        1 => format!(r#"{{"items":[{entry},{entry}]{extra}}}"#),
        2 => format!(r#"{{"logEvents":[{{"timestamp":1767586713120,"message":{quoted}{extra}}}]}}"#),
        3 => format!(r#"[[{{"field":"@timestamp","value":"{extra}"}},{{"field":"@message","value":{quoted}}}]]"#),
        4 => format!("@timestamp,@message\n{extra},\"{}\"\n", entry.replace('"', "\"\"")),
        5 => format!("insertId: a\n{extra}\nmessage: {quoted}\n---\n"),
        _ => format!("{entry}\n"),
    }
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 2], u16, &str, &str, &[u8])| {
    let ([kind, shape], cut, inner, outer, noise) = input;
    let entry = entry(kind, inner);
    let log = wrap(shape, &entry[..entry.floor_char_boundary(cut.into())], outer);
    // Text with a quote can close a body and open a field that is recorded, and text with a backslash can do the reverse.
    let keeps_its_structure = !outer.contains(['"', '\\', '{']) && inner.is_empty();
    for (log, is_planted) in [(log.as_bytes(), !keeps_its_structure), (noise, true)] {
        let mut records = 0;
        let mut check = |portion: Portion| {
            for imported in portion.records {
                let json = serde_json::to_vec(&imported.record)?;
                assert!(is_planted || memchr::memmem::find(&json, HIDDEN.as_bytes()).is_none());
                records += 1;
            }
            Ok(())
        };
        let mut no_progress = |_: &_| {};
        let mut reader = Reader::new(
            Options { policy: if shape < 128 { Policy::All } else { Policy::Writes }, ..Options::default() },
            &mut check,
            &mut no_progress,
        );
        reader.log("log", Ok(log)).unwrap();
        let report = reader.finish().unwrap();
        // Nothing that was read goes missing, and nothing fails in silence.
        assert_eq!(records + report.left_out, report.events + report.saved_records);
        assert!(report.found() > 0 || !report.failures.is_empty());
    }
});
