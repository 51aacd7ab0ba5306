//! Holds the parts to the layers that ARCHITECTURE.md shows.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top. A part may use those in its own layer that come after it, and all below.
const LAYERS: [&[&str]; 6] = [
    &["cli"],
    &["control"],
    &["admin", "proxy", "backend", "peers"],
    &["telemetry", "upstream", "cluster"],
    &["route", "gate", "shares", "autoscaler"],
    &["app", "tls", "panics", "deadlines", "sync"],
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The parts that `text` names by a path from the crate's root.
fn parts_used(text: &str) -> impl Iterator<Item = &str> {
    text.split("crate::").skip(1).flat_map(|path| {
        let group = path.strip_prefix('{').and_then(|group| group.split('}').next());
        let paths: Vec<_> = group.map_or(vec![path], |group| group.split(',').collect());
        paths.into_iter().filter_map(|path| path.trim().split(|c: char| !c.is_alphabetic()).next())
    })
}

#[test]
fn no_part_uses_one_above_it() {
    let (root, order) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), LAYERS.concat());
    for file in sources(&root) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap();
        let part = top.to_str().unwrap().trim_end_matches(".rs");
        let Some(place) = order.iter().position(|name| *name == part) else {
            assert!(matches!(part, "lib" | "main" | "layers"), "{part} is in no layer");
            continue;
        };
        for used in parts_used(&fs::read_to_string(&file).unwrap()) {
            assert!(!order[..place].contains(&used), "{} uses {used}", file.display());
        }
    }
}
