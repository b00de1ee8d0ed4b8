//! Two versions of an object in each encoding, with the types of the real API server that `WHODID_FUZZ_SERVER` names.
#![no_main]

use std::{fs::File, sync::LazyLock};

use whodid::{
    capture::ebpf::plan::Plan,
    diff::{Differ, Values, Versions},
    record::{Effect, MOST_CHANGES, ObjectKey, Op, field_path},
};

static DIFFER: LazyLock<Differ> = LazyLock::new(|| {
    let server = File::open(std::env::var("WHODID_FUZZ_SERVER").unwrap()).unwrap();
    Differ { schema: Plan::make(&server, None).unwrap().schema.unwrap(), values: Values::Safe }
});

/// Group, resource, apiVersion and kind.
const TYPES: [[&str; 4]; 7] = [
    ["", "secrets", "v1", "Secret"],
    ["", "pods", "v1", "Pod"],
    ["", "services", "v1", "Service"],
    ["apps", "controllerrevisions", "apps/v1", "ControllerRevision"],
    ["certificates.k8s.io", "certificatesigningrequests", "certificates.k8s.io/v1", "CertificateSigningRequest"],
    ["rbac.authorization.k8s.io", "roles", "rbac.authorization.k8s.io/v1", "Role"],
    ["example.com", "widgets", "example.com/v1", "Widget"],
];

/// One field of protobuf, whose length has two bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
}

/// Puts `rest` after a sound beginning, which random bytes would hardly ever have.
fn wrap(encoding: u8, api_version: &str, kind: &str, rest: &[u8]) -> Vec<u8> {
    match encoding % 5 {
        0 => {
            let start = format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","metadata":{{"name":"it"}},"spec":"#);
            [start.as_bytes(), rest, b"}"].concat()
        }
        1 => [b"\xd9\xd9\xf7\xa2\x48metadata\xa1\x44name\x42it\x44spec", rest].concat(),
        2 => rest.into(),
        which => {
            let object = match which {
                3 => [&field(1, &field(1, b"it")), rest].concat(),
                _ => field(1, &[&field(1, b"it"), rest].concat()),
            };
            let type_meta = [field(1, api_version.as_bytes()), field(2, kind.as_bytes())].concat();
            [b"k8s\0".to_vec(), field(1, &type_meta), field(2, &object)].concat()
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &[u8], &[u8])| {
    let (ty, encoding, old, new) = input;
    let [group, resource, api_version, kind] = TYPES[usize::from(ty) % TYPES.len()];
    let [old, new] = [old, new].map(|rest| wrap(encoding, api_version, kind, rest));
    let describe = |old: &[u8], new: &[u8]| {
        let key =
            ObjectKey { group: group.into(), resource: resource.into(), namespace: String::new(), name: "it".into() };
        let mut effect = Effect::new(Op::Updated, key);
        let outcome = DIFFER.describe(&mut effect, Versions { old: Some(old), new: Some(new) });
        assert_eq!(outcome.is_ok(), effect.changes.is_some());
        effect.changes
    };
    assert!(describe(&new, &new).is_none_or(|changes| changes.is_empty()));
    let Some(changes) = describe(&old, &new) else { return };
    assert!(changes.len() <= MOST_CHANGES);
    assert!(describe(&new, &old).is_none_or(|back| back.is_empty() == changes.is_empty()));
    for change in changes {
        assert_eq!(field_path::parse(&change.path).map(|steps| field_path::write(&steps)).as_ref(), Some(&change.path));
        let may_show = resource != "secrets" || change.is_under("metadata") || change.is_under("immutable");
        assert!(may_show || (change.from.is_none() && change.to.is_none()));
    }
});
