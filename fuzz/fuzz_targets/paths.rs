//! Request URIs: their meaning, and their redaction.
#![no_main]

use whodid::k8s::{
    request_info::RequestInfo,
    uri::{self, Redaction},
};

const SECRET: &str = "hunter2";
const STARTS: [&str; 5] = ["", "/api/v1/", "/api/v1/namespaces/n/pods/p/", "/apis/g/v1/watch/", "/api/v1/proxy/"];

libfuzzer_sys::fuzz_target!(|input: (u8, &str, &str)| {
    let (choice, first, second) = input;
    let text = [STARTS[usize::from(choice) % STARTS.len()], first].concat();
    let (path, query) = uri::split(&text);
    let info = RequestInfo::parse(["GET", "POST", "DELETE", second][usize::from(choice) / 64], path, query);
    assert!(!Redaction::On.apply(path, query).0.contains('?'));
    if !text.contains(SECRET) && !second.contains(SECRET) {
        assert!(!Redaction::On.apply(path, &format!("{second}&command={SECRET}")).1.contains(SECRET));
        // With a name and the subresource in place, all that follows is the other application's.
        let is_inside = info.object.is_some_and(|object| object.subresource == "proxy");
        assert!(!is_inside || !Redaction::On.apply(&format!("{path}/{SECRET}"), "").0.contains(SECRET));
    }
});
