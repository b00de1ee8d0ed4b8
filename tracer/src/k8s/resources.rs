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

/// Whether the resource only asks a question, and is never stored.
pub fn is_review(group: &str, resource: &str) -> bool {
    matches!(group, "authentication.k8s.io" | "authorization.k8s.io") && resource.ends_with("reviews")
}
