//! Fields' paths as people type them, and the messages of refusals.
#![no_main]

use whodid::{
    archive::FieldPattern,
    k8s::{is_dns_subdomain, status},
    record::{Change, ChangeOp, field_path},
};

libfuzzer_sys::fuzz_target!(|input: (&str, &str)| {
    let (first, second) = input;
    if let Some(steps) = field_path::parse(first) {
        let path = field_path::write(&steps);
        assert_eq!(field_path::parse(&path).map(|again| again.len()), Some(steps.len()));
        let change = Change { path, op: ChangeOp::Changed, from: None, to: None };
        _ = FieldPattern::try_from(second.to_owned())
            .map(|pattern| pattern.matches(&change) || pattern.is_near(&change));
    }
    // Nothing of a message comes out but a name.
    let refusal = status::refusal(first, second);
    assert!(refusal.by.is_empty() || is_dns_subdomain(&refusal.by.to_lowercase()));
    assert!(refusal.reason.bytes().all(|byte| byte.is_ascii_alphabetic()));
});
