//! The source's layers. docs/architecture.md says what each is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// From the bottom up. A module may import only from the layers below its own.
const LAYERS: &[&[&str]] = &[
    &["record", "files", "metrics", "shutdown", "sys", "tls", "gobin"],
    &["k8s", "plain_http"],
    &["diff", "health", "kubeconfig", "pipeline"],
    &["capture", "store"],
    &["clickhouse"],
    &["archive"],
    &["query"],
    &["render"],
    &["export", "web"],
    &["app"],
    &["cli"],
];
/// These are below others, and still only the modules listed may import them.
const PRIVATE: &[(&str, &[&str])] = &[
    ("capture", &["app", "cli"]),
    ("diff", &["capture", "cli"]),
    ("clap", &["cli"]),
    ("rusqlite", &["store"]),
    ("axum", &["web"]),
    ("maud", &["render"]),
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The code of each module directly in `folder`, with all that is below it. `super` is written
/// as `@` where it leads to `folder`'s own module, and as `crate` where that is the root.
fn modules(folder: &Path) -> BTreeMap<String, String> {
    fn code(path: &Path, depth: usize) -> String {
        if path.is_dir() {
            let inner = |path: PathBuf| code(&path, depth + usize::from(!path.ends_with("mod.rs")));
            return fs::read_dir(path).unwrap().map(|entry| inner(entry.unwrap().path())).collect();
        }
        let text = fs::read_to_string(path).unwrap();
        let shipped = text.split("#[cfg(test)]").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
        let flat = shipped.map(str::trim).collect::<Vec<_>>().join(" ").replace("super::{ super::", "super::super::");
        if path.extension().is_some_and(|end| end == "rs") && !path.ends_with("tests.rs") {
            flat.replace(&"super::".repeat(depth), "@::")
        } else {
            String::new()
        }
    }
    let mut modules = BTreeMap::<_, String>::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        *modules.entry(path.file_stem().unwrap().to_str().unwrap().to_owned()).or_default() += &code(&path, 1);
    }
    modules.retain(|name, _| !["lib", "main", "bin", "mod"].contains(&name.as_str()));
    modules
}

/// The first segment of each path that starts with `root`, also inside braces.
fn imports(code: &str, root: &str) -> BTreeSet<String> {
    let name =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>();
    let mut names = BTreeSet::new();
    for rest in code.split(root).skip(1) {
        names.insert(name(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices().filter(|_| rest.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn imports_are_found_in_every_form() {
    let found = imports("use crate::{a::{b, c}, d}; crate::e::f()", "crate::");
    assert_eq!(found.into_iter().collect::<Vec<_>>(), ["", "a", "d", "e"]);
}

#[test]
fn no_folder_imports_one_above_it() {
    let layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    for (module, code) in modules(&source()) {
        let own = layer(&module).unwrap_or_else(|| panic!("{module} has no layer"));
        let imported = imports(&code.replace("@::", "crate::"), "crate::");
        for other in imported.iter().filter(|other| **other != module) {
            assert!(layer(other).is_none_or(|layer| layer < own), "{module} imports {other}, which is not below it");
        }
        for (private, allowed) in PRIVATE.iter().filter(|(private, _)| *private != module) {
            let is_used =
                imported.contains(*private) || (layer(private).is_none() && code.contains(&format!("{private}::")));
            assert!(!is_used || allowed.contains(&module.as_str()), "{module} imports {private}");
        }
    }
}

#[test]
fn the_proxys_parts_form_no_circle() {
    let parts = modules(&source().join("capture/proxy"));
    let mut waiting: BTreeMap<_, _> = parts.iter().map(|(name, code)| (name, imports(code, "@::"))).collect();
    assert!(waiting[&"observe".to_owned()].contains("upstream"), "the imports were not found");
    // Whatever imports nothing that is still waiting can be built next.
    while let Some(next) = waiting
        .keys()
        .copied()
        .find(|name| waiting[name].iter().all(|other| other == *name || !waiting.contains_key(other)))
    {
        waiting.remove(next);
    }
    assert_eq!(waiting.into_keys().collect::<Vec<_>>(), Vec::<&String>::new());
}
