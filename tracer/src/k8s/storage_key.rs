//! From etcd keys to objects. A key is `/PREFIX/[GROUP/]RESOURCE/[NAMESPACE/]NAME`. A server may take its
//! prefix from anywhere, so it is learned from the keys that requests write for their own objects.

use std::collections::HashMap;

use super::resources::{BUILT_IN, built_in};
use crate::record::{ObjectKey, ObjectRef};

#[derive(Debug, PartialEq)]
pub enum Stored {
    Object(ObjectKey),
    /// The server's own state, such as its allocation bitmaps, or that of a program around it.
    Bookkeeping,
    Unknown,
}

/// The folders that are not named after their resource: `SpecialDefaultResourcePrefixes` in
/// pkg/kubeapiserver/default_storage_factory_builder.go.
const RENAMED: &[(&str, &str)] = &[
    ("services/specs", "services"),
    ("services/endpoints", "endpoints"),
    ("minions", "nodes"),
    ("controllers", "replicationcontrollers"),
    ("ingress", "ingresses"),
];
const BOOKKEEPING: &[&str] = &["ranges", "masterleases", "peerserverleases"];

/// What is known of one server's keys.
pub struct Keyspace {
    /// It starts with a slash and ends with none, so it may be empty.
    prefix: String,
    /// A request's own key has shown the prefix. Until then it is a guess.
    is_confirmed: bool,
    /// The groups of the resources that are not built in, and whose keys have no group.
    groups: HashMap<String, String>,
}

impl Keyspace {
    /// `guess` is a prefix as `--etcd-prefix` takes it.
    pub fn new(guess: &str) -> Self {
        let folders = guess.split('/').filter(|folder| !matches!(*folder, "" | "."));
        Self {
            prefix: folders.map(|folder| format!("/{folder}")).collect(),
            is_confirmed: false,
            groups: HashMap::new(),
        }
    }

    /// `asked` is the object of the request that writes the key, if a request does.
    pub fn parse(&mut self, key: &str, asked: Option<&ObjectRef>) -> Stored {
        if let Some(own) = asked.and_then(|asked| self.own_object(key, asked)) {
            return Stored::Object(own);
        }
        let inside = key.strip_prefix(&self.prefix).and_then(|rest| rest.strip_prefix('/'));
        let folder = match inside {
            Some(inside) if self.is_confirmed => inside.split('/').next(),
            _ => key.rsplit('/').nth(1),
        };
        if folder.is_some_and(|folder| BOOKKEEPING.contains(&folder)) {
            return Stored::Bookkeeping;
        }
        if let Some(object) = inside.and_then(|inside| self.object(inside)) {
            return Stored::Object(object);
        }
        // k3s keeps its own keys beside the server's, such as `/bootstrap/HASH`.
        let is_foreign = inside.is_none() && (self.is_confirmed || key.matches('/').count() < 3);
        if asked.is_none() && is_foreign { Stored::Bookkeeping } else { Stored::Unknown }
    }

    /// For the key of a request of which it is known only that it updates a Lease. That shows the prefix too.
    pub fn parse_lease(&mut self, key: &str) -> Stored {
        let namespace = key.rsplit('/').nth(1).unwrap_or_default().into();
        let (group, resource) = ("coordination.k8s.io".into(), "leases".into());
        self.parse(key, Some(&ObjectRef { group, resource, namespace, ..ObjectRef::default() }))
    }

    /// The object, if the key is of the type and namespace that were asked for. The prefix is then what comes before.
    fn own_object(&mut self, key: &str, asked: &ObjectRef) -> Option<ObjectKey> {
        let namespace = asked.stored_namespace();
        let (rest, name) = key.rsplit_once('/')?;
        let folder = if namespace.is_empty() { rest } else { without_folder(rest, namespace)? };
        let group = ObjectKey::stored_group(&asked.group, &asked.resource);
        let is_built_in = built_in(group, &asked.resource).is_some();
        let renamed = RENAMED.iter().find(|(_, resource)| is_built_in && *resource == asked.resource);
        let object = ObjectKey {
            group: group.into(),
            resource: asked.resource.clone(),
            namespace: namespace.into(),
            name: name.into(),
        };
        let Some(before) = without_folder(folder, renamed.map_or(&asked.resource, |(folder, _)| folder)) else {
            // An aggregated server may shorten or lengthen a folder's name, as in `oauth/accesstokens`.
            let last = folder.rsplit('/').next().filter(|last| !last.is_empty())?;
            let is_alike = asked.resource.ends_with(last) || last.ends_with(&asked.resource);
            let is_another = self.groups.contains_key(last) || BUILT_IN.iter().any(|known| known.plural == last);
            return (!is_built_in && is_alike && !is_another && name == asked.name).then_some(object);
        };
        let before_group = without_folder(before, group).filter(|_| group.contains('.'));
        let prefix = before_group.unwrap_or(before);
        // Under a known prefix, more folders mean a type of the same name in another group.
        if self.is_confirmed && prefix.strip_prefix(&self.prefix).is_some_and(|more| more.starts_with('/')) {
            return None;
        }
        if !is_built_in && before_group.is_none() && !self.groups.contains_key(&asked.resource) {
            self.groups.insert(asked.resource.clone(), group.into());
        }
        prefix.clone_into(&mut self.prefix);
        self.is_confirmed = true;
        Some(object)
    }

    /// `key` is what follows the prefix.
    fn object(&self, key: &str) -> Option<ObjectKey> {
        let renamed = RENAMED
            .iter()
            .find_map(|(folder, resource)| Some((*resource, key.strip_prefix(folder)?.strip_prefix('/')?)));
        let (first, rest) = renamed.or_else(|| key.split_once('/'))?;
        // Only the group of a custom resource, a CRD or an APIService has a dot.
        let (group, resource, rest) = if first.contains('.') {
            let (resource, rest) = rest.split_once('/')?;
            (first, resource, rest)
        } else {
            let known = || BUILT_IN.iter().find(|known| known.plural == first).map(|known| &known.group);
            (self.groups.get(first).or_else(known)?.as_str(), first, rest)
        };
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        let is_sound = !resource.contains('.') && !name.contains('/');
        is_sound.then(|| ObjectKey {
            group: group.into(),
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

/// `path` without the `folder` that it ends in.
fn without_folder<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_suffix(folder)?.strip_suffix('/')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `asked` and the result are `GROUP RESOURCE NAMESPACE NAME`, with `-` for an empty part.
    fn parse(keys: &mut Keyspace, key: &str, asked: &str) -> String {
        let parts: Vec<String> = asked.split(' ').map(|part| if part == "-" { "" } else { part }.into()).collect();
        let asked = <[String; 4]>::try_from(parts).ok().map(|[group, resource, namespace, name]| ObjectRef {
            group,
            resource,
            namespace,
            name,
            ..ObjectRef::default()
        });
        match keys.parse(key, asked.as_ref()) {
            Stored::Object(ObjectKey { group, resource, namespace, name }) => {
                [group, resource, namespace, name].map(|part| if part.is_empty() { "-".into() } else { part }).join(" ")
            }
            other => format!("{other:?}"),
        }
    }

    /// Each row is a key, what its request asked for, and what the key is. One server writes them in this order.
    fn check(guess: &str, rows: &[[&str; 3]]) {
        let mut keys = Keyspace::new(guess);
        for [key, asked, expected] in rows {
            assert_eq!(parse(&mut keys, key, asked), *expected, "{key}");
        }
    }

    #[test]
    fn keys_are_not_paths() {
        check(
            "./registry/",
            &[
                ["/bootstrap/1f0c", "", "Bookkeeping"],
                ["/registry/minions/n1", "", "- nodes - n1"],
                ["/registry/services/endpoints/a/b", "", "- endpoints a b"],
                ["/registry/ingress/a/b", "", "networking.k8s.io ingresses a b"],
                ["/registry/example.com/pods/a/b", "", "example.com pods a b"],
                ["/registry/ranges/serviceips", "- services a b", "Bookkeeping"],
                ["compact_rev_key", "", "Bookkeeping"],
                ["/registry-2/pods/a/b", "", "Unknown"],
                ["/registry/novelties/a", "", "Unknown"],
                ["/registry/novelties/a", "new.k8s.io novelties - a", "new.k8s.io novelties - a"],
                ["/registry/novelties/b", "", "new.k8s.io novelties - b"],
                ["/registry/secrets/ranges/b", "", "- secrets ranges b"],
                ["/registry/events/a/b", "events.k8s.io events a b", "- events a b"],
                ["/registry/namespaces/a", "- namespaces a a", "- namespaces - a"],
                ["/registry/example.com/pods/a/b", "- pods a b", "example.com pods a b"],
                ["/registry/minionz/n1", "- nodes - n1", "Unknown"],
            ],
        );
    }

    #[test]
    fn a_prefix_that_only_starts_like_the_guess_is_learned() {
        let crd = "apiextensions.k8s.io customresourcedefinitions - a";
        let key = "/registry/apiextensions.kubernetes.io/apiextensions.k8s.io/customresourcedefinitions/a";
        check(
            "/registry",
            &[
                [key, "", "Unknown"],
                ["/registry/apiextensions.kubernetes.io/ranges/serviceips", "", "Bookkeeping"],
                [key, crd, crd],
                ["/registry/apiextensions.kubernetes.io/example.com/widgets/a/b", "", "example.com widgets a b"],
            ],
        );
    }

    #[test]
    fn an_aggregated_server_names_its_folders_freely() {
        let stream = "image.openshift.io imagestreams a b";
        let mapping = "image.openshift.io imagestreammappings a b";
        let token = "oauth.openshift.io oauthaccesstokens - t";
        check(
            "/registry",
            &[
                ["/openshift.io/imagestreams/a/b", mapping, "Unknown"],
                ["/openshift.io/imagestreams/a/b", stream, stream],
                ["/openshift.io/imagestreams/a/b", mapping, stream],
                ["/openshift.io/oauth/accesstokens/t", token, token],
                ["/openshift.io/roles/a/b", "example.com roles a -", "example.com roles a b"],
            ],
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_prefix_is_learned_from_one_write(prefix in "(/[a-z.]{1,6}){0,3}", name in "[^/ -]{1,20}") {
            let mut keys = Keyspace::new("/registry");
            prop_assert_eq!(parse(&mut keys, &format!("{prefix}/secrets/ns/a"), "- secrets ns -"), "- secrets ns a");
            let role = parse(&mut keys, &format!("{prefix}/roles/ns/{name}"), "");
            prop_assert_eq!(role, format!("rbac.authorization.k8s.io roles ns {name}"));
        }
    }
}
