//! No spelling of a path gets under /admin by way of another route.
#![no_main]

use std::sync::LazyLock;

use http::{HeaderMap, Method};
use wakegate::app::Route;
use wakegate::route::Table;

static TABLE: LazyLock<Table<&str>> = LazyLock::new(|| {
    let mut table = Table::default();
    for prefix in ["/", "/admin", "/api"] {
        let (hosts, paths) = (vec!["*.example".into()], vec![prefix.into()]);
        table.insert(&Route { hosts, paths, strip_prefix: true, ..Route::default() }, prefix);
    }
    table
});

/// As a server reads it that tidies paths eagerly.
fn first_segment(path: &str) -> Option<String> {
    let path = path.replace("%2e", ".").replace("%2f", "/").replace("%61", "a");
    let mut kept = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.first().map(|first| first.to_string())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (method, headers) = (Method::GET, HeaderMap::new());
    let _ = TABLE.find(text, "/", &method, &headers);
    let path = format!("/{text}");
    if let Ok(found) = TABLE.find("shop.example", &path, &method, &headers) {
        assert!(path.ends_with(found.rest));
        if first_segment(&path).is_some_and(|first| first == "admin") {
            assert_eq!(*found.target, "/admin");
        }
    }
});
