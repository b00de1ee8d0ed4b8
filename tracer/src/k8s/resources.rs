//! The resources that every API server has.

use std::sync::LazyLock;

#[derive(Clone, Debug, Default, serde::Deserialize, PartialEq, serde::Serialize)]
pub struct Resource {
    pub group: String,
    pub plural: String,
    pub kind: String,
    pub namespaced: bool,
    pub short_names: Vec<String>,
}

pub static BUILT_IN: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let lines = include_str!("resources.txt").lines().filter(|line| !line.starts_with('#'));
    lines
        .filter_map(|line| {
            let mut words = line.split(' ').map(|word| if word == "-" { String::new() } else { word.to_owned() });
            Some(Resource {
                group: words.next()?,
                plural: words.next()?,
                kind: words.next()?,
                namespaced: words.next()? == "n",
                short_names: words.collect(),
            })
        })
        .collect()
});

/// The subresources that only some built-in types have, each with those types.
const OWN_SUBRESOURCES: &[(&str, &[&str])] = &[
    ("approval", &["certificatesigningrequests"]),
    ("attach", &["pods"]),
    ("binding", &["pods"]),
    ("ephemeralcontainers", &["pods"]),
    ("eviction", &["pods"]),
    ("exec", &["pods"]),
    ("finalize", &["namespaces"]),
    ("log", &["pods"]),
    ("portforward", &["pods"]),
    ("proxy", &["nodes", "pods", "services"]),
    ("resize", &["pods"]),
    ("scale", &["deployments", "replicasets", "replicationcontrollers", "statefulsets"]),
    ("token", &["serviceaccounts"]),
];

/// `None` for a custom type.
pub fn built_in(group: &str, plural: &str) -> Option<&'static Resource> {
    BUILT_IN.iter().find(|known| known.plural == plural && known.group == group)
}

impl Resource {
    /// All that a built-in type can have, or that a CRD can. Another server's types may have more.
    pub fn subresources(&self) -> Vec<&'static str> {
        if built_in(&self.group, &self.plural).is_none() {
            return vec!["scale", "status"];
        }
        let own = OWN_SUBRESOURCES.iter().filter(|(_, types)| types.contains(&self.plural.as_str()));
        let has_status = !matches!(self.plural.as_str(), "configmaps" | "endpoints" | "events" | "secrets");
        own.map(|(name, _)| *name).chain(has_status.then_some("status")).collect()
    }
}
