use super::*;
use crate::k8s::request_info::RequestInfo;

const SECRETS: &str = "/api/v1/namespaces/n/secrets";
const SECRET: &str = "/api/v1/namespaces/n/secrets/s";
const POD: &str = "/api/v1/namespaces/n/pods/p";
const EVICTION: &str = "/api/v1/namespaces/n/pods/p/eviction";
const SCALE: &str = "/apis/apps/v1/namespaces/n/deployments/d/scale";
const AGGREGATED: &str = "/apis/far.example.com/v1/things/t";

fn exchange<'a>(method: &str, path: &str, query: &'a str) -> (Request, Evidence<'a>) {
    let RequestInfo { verb, object } = RequestInfo::parse(method, path, query);
    let backend = object.as_ref().map_or(Backend::ApiServer, |object| Backend::presumed(&object.group));
    let evidence =
        Evidence { delivery: Delivery::MaybeSent, backend, query, content: RequestContent::Nothing, answer: None };
    (Request { verb, object, ..Request::default() }, evidence)
}

#[test]
fn only_an_error_that_precedes_the_write_proves_that_nothing_was_stored() {
    const NOTHING: Option<Vec<Effect>> = Some(vec![]);
    const UNKNOWN: Option<Vec<Effect>> = None;
    let webhook = "admission webhook \"w\" denied the request";
    for (method, path, query, status, message, expected) in [
        ("PATCH", SECRET, "", 406, "", UNKNOWN),
        ("POST", SECRETS, "", 406, "", UNKNOWN),
        ("DELETE", SECRET, "", 406, "", UNKNOWN),
        ("PATCH", SECRET, "dryRun=All", 406, "", NOTHING),
        ("GET", SECRET, "", 406, "", NOTHING),
        ("PUT", SECRET, "includeObject=bad", 400, "", UNKNOWN),
        ("PUT", SECRET, "include%4Fbject=bad", 400, "", UNKNOWN),
        ("PUT", SECRET, "includeObject=bad", 409, "", NOTHING),
        ("PUT", SECRET, "", 400, "", NOTHING),
        ("PUT", SCALE, "", 400, "", UNKNOWN),
        ("PUT", SCALE, "", 409, "", NOTHING),
        ("PUT", SECRET, "", 401, "", NOTHING),
        ("PUT", SECRET, "", 403, webhook, NOTHING),
        ("PUT", SECRET, "", 404, "", NOTHING),
        ("PUT", SECRET, "", 422, "", NOTHING),
        ("PUT", SECRET, "", 429, "", NOTHING),
        ("PUT", SECRET, "", 408, "", UNKNOWN),
        ("PUT", SECRET, "", 500, "", UNKNOWN),
        ("PUT", SECRET, "", 504, "", UNKNOWN),
        ("DELETE", SECRET, "", 409, "", NOTHING),
        ("DELETE", POD, "", 409, "", UNKNOWN),
        ("DELETE", POD, "", 403, webhook, UNKNOWN),
        ("DELETE", POD, "", 403, "User \"u\" cannot delete resource \"pods\"", NOTHING),
        ("DELETE", POD, "", 404, "", NOTHING),
        ("POST", EVICTION, "", 409, "", UNKNOWN),
        ("POST", EVICTION, "", 422, "", UNKNOWN),
        ("POST", EVICTION, "", 429, "", UNKNOWN),
        ("POST", EVICTION, "", 403, webhook, NOTHING),
        ("DELETE", SECRETS, "", 403, webhook, UNKNOWN),
        ("DELETE", SECRETS, "", 403, "User \"u\" cannot deletecollection resource \"secrets\"", NOTHING),
        ("DELETE", SECRETS, "", 403, "User \"u\" cannot impersonate resource \"users\"", NOTHING),
        ("PUT", AGGREGATED, "", 409, "", UNKNOWN),
        ("PUT", AGGREGATED, "", 403, webhook, UNKNOWN),
        ("PUT", AGGREGATED, "", 403, "User \"u\" cannot update resource \"things\"", NOTHING),
        ("PUT", AGGREGATED, "dryRun=All", 406, "", UNKNOWN),
    ] {
        let (mut request, mut evidence) = exchange(method, path, query);
        request.status = Some(status);
        evidence.answer = answer_shape(&request).map(|_| Document {
            is_status: true,
            message: message.into(),
            ..Document::default()
        });
        let dry_run = dry_run(&request, &evidence);
        deduce(&mut request, &evidence, dry_run);
        assert_eq!(request.effects, expected, "{method} {path}?{query} answered {status} {message}");
    }
}

#[test]
fn a_dry_run_is_read_as_the_server_reads_it() {
    use RequestContent::{Decoded, Nothing, Unreadable};
    let dry = || Decoded(Document { dry_run: vec!["All".into()], ..Document::default() });
    let real = || Decoded(Document::default());
    let crowded = format!("dryRun=All{}", "&a".repeat(1000));
    for (method, path, query, content, expected) in [
        ("PATCH", SECRET, "", Nothing, DryRun::No),
        ("PATCH", SECRET, "dryRun=All", Nothing, DryRun::Yes),
        ("PATCH", SECRET, &crowded, Nothing, DryRun::Unknown),
        ("POST", SECRETS, "dryRun=All", Unreadable, DryRun::Yes),
        ("POST", SECRETS, "", Unreadable, DryRun::No),
        ("DELETE", SECRET, "", dry(), DryRun::Yes),
        ("DELETE", SECRET, "dryRun=All", real(), DryRun::No),
        ("DELETE", SECRET, "dryRun=All", Unreadable, DryRun::Unknown),
        ("DELETE", AGGREGATED, "dryRun=All", Nothing, DryRun::Yes),
        ("DELETE", AGGREGATED, "", dry(), DryRun::Yes),
        ("POST", EVICTION, "", dry(), DryRun::Yes),
        ("POST", EVICTION, "dryRun=All", real(), DryRun::Yes),
        ("POST", EVICTION, "", Unreadable, DryRun::Unknown),
        ("POST", "/api/v1/namespaces/n/pods/p/exec", "dryRun=All", Nothing, DryRun::No),
        ("GET", SECRET, "dryRun=All", Nothing, DryRun::No),
    ] {
        let (request, evidence) = exchange(method, path, query);
        assert_eq!(dry_run(&request, &Evidence { content, ..evidence }), expected, "{method} {path}?{query}");
    }
}
