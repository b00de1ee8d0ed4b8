//! What a file with no events looks like, and what to do about it.

use super::report::beginning;

/// What follows "it", for the text that begins with `head`.
pub fn describe(head: &str) -> String {
    let first = head.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let tight: String = head.chars().filter(|sign| !sign.is_whitespace()).take(4096).collect();
    let has = |text: &str| tight.contains(text);
    let has_empty_list = ["events", "results", "records", "items"].iter().any(|key| has(&format!("\"{key}\":[]")));
    let is_archive = head.starts_with("PK\u{3}") || head.starts_with("BZh") || has("ustar") || has("7zXZ");
    let is_binary = head.chars().take(512).any(|sign| sign == '\0' || sign == char::REPLACEMENT_CHARACTER);
    let (looks, advice) = match () {
        () if first.is_empty() => {
            return "is empty; check that audit logging is on, and the command that made it".into();
        }
        () if is_archive && is_binary => {
            return "looks like an archive or a spreadsheet; unpack it, or save it as CSV".into();
        }
        () if is_binary => {
            return "looks like binary data; only gzip is unpacked, so unpack any other format first".into();
        }
        () if tight == "[]" || has_empty_list => (
            "a result with no entries",
            "; widen the period, and check that audit logging is on and the query has finished",
        ),
        () if (first.contains("@message") || first.contains("AuditId")) && !head.contains('{') => {
            ("a table with no events in its rows", "; widen the period")
        }
        () if has("AUDIT:id=") => ("the server's legacy text format", "; run the server with --audit-log-format=json"),
        () if has("\"auditID\"") && has("\"responseCode\"") => {
            ("Rancher's API log", "; import the cluster's own audit log")
        }
        () if has("\"involvedObject\"") || has("involvedObject:") || has("\"regarding\"") => {
            ("Kubernetes Events, as `kubectl get events` lists them", "; those are no audit log")
        }
        () if has("kind:Policy") || has("\"kind\":\"Policy\"") => {
            ("an audit policy", "; import the log that the server writes")
        }
        () if first.contains("protoPayload.") => ("the Logs Explorer's CSV", "; download the entries as JSON"),
        () if has("protoPayload") && head.contains("k8s_cluster") => {
            ("GKE's entries, with damaged JSON or YAML", "; export them again")
        }
        () if has("protoPayload") => ("another Google service's log", "; ask for resource.type=\"k8s_cluster\""),
        () if (has("@timestamp") || has("\"field\":")) && !has("@message") => {
            ("a result of Logs Insights without @message", "; add that to the query's fields")
        }
        () if has("\"coverage\":{") => {
            ("one of whodid's answers", "; save records with `whodid log -o json --coverage`")
        }
        () if has("auditID") || has("AuditId") => (
            "audit events in a shape that is not read, or with no verb, user or time",
            "; export them whole, as JSON and with no colours",
        ),
        () if first.starts_with('<') => ("HTML or XML", "; the download may have failed"),
        () if first.starts_with(['{', '[']) => ("JSON of another kind", ""),
        () if first.matches([',', ';', '\t']).count() >= 2 => {
            ("a table with other columns", "; it needs @message, log_s or all the columns of AKSAudit")
        }
        () if has("apiVersion:") => ("YAML of another kind", ""),
        () => ("plain text", ""),
    };
    format!("looks like {looks}, and begins: {}{advice}", beginning(first))
}
