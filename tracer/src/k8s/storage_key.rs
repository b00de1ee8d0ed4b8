//! From etcd keys to objects.

use super::resources::BUILT_IN;
use crate::record::{ObjectKey, ObjectRef};

#[derive(Debug, PartialEq)]
pub enum Stored {
    Object(ObjectKey),
    /// The server's own state, such as its allocation bitmaps.
    Bookkeeping,
    Unknown,
}

/// `SpecialDefaultResourcePrefixes` in pkg/kubeapiserver/default_storage_factory_builder.go.
const RENAMED: &[(&str, &str)] = &[
    ("services/specs/", "services"),
    ("services/endpoints/", "endpoints"),
    ("minions/", "nodes"),
    ("controllers/", "replicationcontrollers"),
    ("ingress/", "ingresses"),
];

/// `prefix` is the server's `--etcd-prefix`. `asked` is the request's object: a built-in
/// resource's key has no group, and this supplies it for one that is newer than whodid.
pub fn parse(prefix: &str, key: &str, asked: Option<&ObjectRef>) -> Stored {
    let prefix = prefix.trim_matches('/');
    let inside = key
        .strip_prefix('/')
        .and_then(|key| if prefix.is_empty() { Some(key) } else { key.strip_prefix(prefix)?.strip_prefix('/') });
    match inside {
        Some(key) if ["ranges/", "masterleases/", "peerserverleases/"].iter().any(|own| key.starts_with(own)) => {
            Stored::Bookkeeping
        }
        Some(key) => object(key, asked).map_or(Stored::Unknown, Stored::Object),
        None if key == "compact_rev_key" => Stored::Bookkeeping,
        None => Stored::Unknown,
    }
}

fn object(key: &str, asked: Option<&ObjectRef>) -> Option<ObjectKey> {
    let renamed = RENAMED.iter().find_map(|(stored, resource)| Some((*resource, key.strip_prefix(stored)?)));
    let (first, rest) = renamed.or_else(|| key.split_once('/'))?;
    // Only the group of a custom resource, a CRD or an APIService has a dot.
    let (group, resource, rest) = if first.contains('.') {
        let (resource, rest) = rest.split_once('/')?;
        (first, resource, rest)
    } else {
        let known = BUILT_IN.iter().find(|known| known.plural == first).map(|known| &known.group);
        let group = known.or(asked.filter(|asked| asked.resource == first).map(|asked| &asked.group))?;
        (group.as_str(), first, rest)
    };
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    Some(ObjectKey { group: group.into(), resource: resource.into(), namespace: namespace.into(), name: name.into() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(group: &str, resource: &str, namespace: &str, name: &str) -> Stored {
        Stored::Object(ObjectKey {
            group: group.into(),
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
        })
    }

    #[test]
    fn keys_are_not_paths() {
        for (stored, expected) in [
            ("/registry/minions/n1", key("", "nodes", "", "n1")),
            ("/registry/services/endpoints/a/b", key("", "endpoints", "a", "b")),
            ("/registry/ingress/a/b", key("networking.k8s.io", "ingresses", "a", "b")),
            ("/registry/example.com/pods/a/b", key("example.com", "pods", "a", "b")),
            ("/registry/ranges/serviceips", Stored::Bookkeeping),
            ("compact_rev_key", Stored::Bookkeeping),
            ("/registry-2/pods/a/b", Stored::Unknown),
            ("/registry/novelties/a", Stored::Unknown),
        ] {
            assert_eq!(parse("/registry", stored, None), expected, "{stored}");
        }
    }

    #[test]
    fn a_new_resource_takes_its_group_from_the_request() {
        let asked = ObjectRef { group: "new.k8s.io".into(), resource: "novelties".into(), ..ObjectRef::default() };
        assert_eq!(parse("/", "/novelties/a", Some(&asked)), key("new.k8s.io", "novelties", "", "a"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_under_any_prefix_comes_back(prefix in "[a-z.]{1,6}(/[a-z]{1,4})?", name in "[^/]{1,20}") {
            prop_assert_eq!(parse(&prefix, &format!("/{prefix}/roles/ns/{name}"), None), key("rbac.authorization.k8s.io", "roles", "ns", &name));
        }
    }
}
