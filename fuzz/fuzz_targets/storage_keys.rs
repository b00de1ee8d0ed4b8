//! etcd keys, under any prefix.
#![no_main]

use whodid::{
    k8s::storage_key::{Stored, parse},
    record::ObjectRef,
};

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str)| {
    let (prefix, resource, rest) = input;
    let asked = ObjectRef { resource: resource.into(), ..ObjectRef::default() };
    for key in [rest.into(), format!("/{prefix}/{resource}/{rest}")] {
        if let Stored::Object(object) = parse(prefix, &key, Some(&asked)) {
            assert!(key.ends_with(&object.name) && key.contains(&object.namespace));
        }
    }
});
