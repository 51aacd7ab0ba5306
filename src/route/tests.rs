use http::{HeaderMap, HeaderName, Method};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::app::{App, AppId, Route};

type Pairs = Vec<(&'static str, &'static str)>;

fn route(host: &str, path: &str, headers: &[(&str, &str)]) -> Route {
    let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Route {
        hosts: vec![host.into()],
        paths: vec![path.into()],
        headers: headers.collect(),
        ..Route::default()
    }
}

fn table(routes: &[Route]) -> Table<usize> {
    let mut table = Table::default();
    routes.iter().enumerate().for_each(|(index, route)| table.insert(route, index));
    table
}

fn find<'p>(
    table: &Table<usize>,
    host: &str,
    path: &'p str,
    headers: &[(&str, &str)],
) -> Result<(usize, &'p str), NoMatch> {
    let headers: HeaderMap = (headers.iter())
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect();
    table.find(host, path, &Method::GET, &headers).map(|found| (*found.target, found.rest))
}

#[test]
fn an_exact_host_beats_the_longest_wildcard_which_beats_any() {
    let mut hosts = Hosts::default();
    for pattern in ["a.b.test", "*.b.test", "*.test", "*"] {
        hosts.insert(pattern, pattern);
    }
    let huge = format!("{}x.b.test", "é.".repeat(30_000));
    for (host, pattern) in [
        ("A.b.Test.", "a.b.test"),
        ("x.a.b.test", "*.b.test"),
        (&huge, "*.b.test"),
        ("b.test", "*.test"),
        ("ab.test", "*.test"),
        ("test", "*"),
        ("", "*"),
    ] {
        assert_eq!(hosts.get(host), Some(&pattern));
    }
}

#[test]
fn a_prefix_matches_whole_segments_and_leaves_the_raw_rest() {
    let table =
        table(&[route("a", "/", &[]), route("a", "/api/v1", &[]), route("a", "/café", &[])]);
    for (path, found) in [
        ("/api/v1", (1, "")),
        ("/api/v1/", (1, "/")),
        ("/api/v1/a%2Fb//c;d", (1, "/a%2Fb//c;d")),
        ("/%61pi/v1/x", (1, "/x")),
        ("/api/v1/x/../y", (1, "/x/../y")),
        ("/api/v10", (0, "/api/v10")),
        ("/API/v1", (0, "/API/v1")),
        ("/caf%c3%A9/%", (2, "/%")),
        ("*", (0, "*")),
    ] {
        assert_eq!(find(&table, "a", path, &[]), Ok(found), "{path}");
    }
    assert_eq!(find(&table, "b", "/", &[]), Err(NoMatch::NoRoute));
}

#[test]
fn a_path_cannot_reach_one_route_while_meaning_another() {
    let table = table(&[route("a", "/", &[]), route("a", "/admin", &[]), route("b", "/", &[])]);
    for path in [
        "/x/../admin",
        "/./admin",
        "/x/%2e%2E/admin",
        "/x%2f..%2fadmin",
        "/admin%2Fx",
        "//admin",
        "/admin;x",
        "/x/..;/admin",
        "/x\\..\\admin",
        "/x%5c..%5cadmin",
        "/admin/..",
        "/admin/x//../..",
        "/admin%3Bx",
        "/x/..;%2fy/admin",
    ] {
        assert_eq!(find(&table, "a", path, &[]), Err(NoMatch::Ambiguous), "{path}");
        assert_eq!(find(&table, "b", path, &[]), Ok((2, path)), "{path}");
    }
}

#[test]
fn a_path_cannot_climb_out_of_a_stripped_prefix() {
    let table = table(&[Route { strip_prefix: true, ..route("a", "/api", &[]) }]);
    assert_eq!(find(&table, "a", "/api/x/../y", &[]), Ok((0, "/x/../y")));
    for path in ["/api/../x", "/api/../api/x", "/api/%2e%2e%2fapi/x"] {
        assert_eq!(find(&table, "a", path, &[]), Err(NoMatch::Ambiguous), "{path}");
    }
}

#[test]
fn each_of_ten_thousand_routes_is_found() {
    let names: Vec<_> = (0..10_000).map(|index| format!("n{index}")).collect();
    let routes = names.iter().flat_map(|name| {
        [
            route(name, "/", &[]),
            route("a", &format!("/{name}"), &[]),
            route("a", "/", &[("tenant", name)]),
        ]
    });
    let table = table(&routes.collect::<Vec<_>>());
    for (index, name) in names.iter().enumerate() {
        assert_eq!(find(&table, name, "/", &[]), Ok((3 * index, "/")));
        assert_eq!(find(&table, "a", &format!("/{name}"), &[]), Ok((3 * index + 1, "")));
        assert_eq!(find(&table, "a", "/", &[("tenant", name)]), Ok((3 * index + 2, "/")));
    }
}

fn app(namespace: &str, name: &str, routes: &[Route], workload: Value) -> App {
    let spec = json!({"routes": routes, "revisions": [{"name": "v1", "workload": workload}]});
    App { id: AppId::new(namespace, name), spec: serde_json::from_value(spec).unwrap() }
}

fn routed(namespace: &str, name: &str, host: &str, path: &str) -> App {
    app(namespace, name, &[route(host, path, &[])], Value::Null)
}

#[test]
fn the_first_claim_wins_and_a_refused_edit_keeps_the_earlier_claim() {
    let mut claims = Claims::new(false);
    claims.claim(&routed("n", "one", "a", "/")).unwrap();
    claims.claim(&routed("n", "two", "a", "/api")).unwrap();
    let conflict = claims.claim(&routed("n", "two", "a", "/")).unwrap_err();
    assert_eq!(conflict.field, "spec.routes[0].hosts[0]");
    assert!(conflict.message.contains("n/one"), "{conflict}");
    claims.claim(&routed("n", "three", "a", "/api")).unwrap_err();
    claims.release(&AppId::new("n", "one"));
    claims.claim(&routed("n", "two", "a", "/")).unwrap();
    claims.claim(&routed("n", "three", "a", "/api")).unwrap();
}

#[test]
fn shared_hosts_still_refuse_the_same_route_twice() {
    let mut claims = Claims::new(true);
    claims.claim(&routed("m", "one", "a", "/")).unwrap();
    claims.claim(&routed("n", "two", "a", "/api")).unwrap();
    claims.claim(&routed("n", "three", "a", "/")).unwrap_err();
}

#[test]
fn a_workload_has_one_app_whatever_its_api_version() {
    let mut claims = Claims::new(false);
    claims.claim(&app("n", "one", &[], json!({"name": "w"}))).unwrap();
    claims.claim(&app("m", "one", &[], json!({"name": "w"}))).unwrap();
    claims.claim(&app("n", "two", &[], json!({"name": "w", "kind": "StatefulSet"}))).unwrap();
    let rival = app("n", "three", &[], json!({"name": "w", "apiVersion": "apps/v2"}));
    assert_eq!(claims.claim(&rival).unwrap_err().field, "spec.revisions[0].workload");
}

#[test]
fn ten_thousand_namespaces_claim_hosts_under_one_domain() {
    let mut claims = Claims::new(false);
    for index in 0..10_000 {
        claims.claim(&routed(&format!("n{index}"), "a", &format!("h{index}.test"), "/")).unwrap();
    }
    claims.claim(&routed("n0", "b", "*.test", "/")).unwrap_err();
}

const PATTERNS: &[&str] = &["t", "a.t", "b.t", "x.a.t", "*.t", "*.a.t", "*.b.t", "*"];
const HOSTS: &[&str] = &["t", "u", "a.t", "b.t", "c.t", "x.a.t", "y.a.t", "y.b.t"];
const PREFIXES: &[&str] = &["/", "/a", "/b", "/a/a", "/a/b"];

fn covers(pattern: &str, host: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == host, |suffix| host.ends_with(suffix))
}

fn headers() -> impl Strategy<Value = Pairs> {
    prop::collection::btree_map(select(&["p", "q", "r"][..]), select(&["1", "2"][..]), 0..=3)
        .prop_map(Vec::from_iter)
}

fn routes() -> impl Strategy<Value = Vec<Route>> {
    let one = (select(PATTERNS), select(PREFIXES), headers());
    prop::collection::vec(one.prop_map(|(host, path, headers)| route(host, path, &headers)), 0..24)
}

fn path_of(segments: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(segments), 0..6).prop_map(|all| format!("/{}", all.join("/")))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_most_specific_matching_route_wins(
        routes in routes(), host in select(HOSTS), path in path_of(&["a", "b", "ab"]), sent in headers(),
    ) {
        let rank = |route: &Route| {
            let (pattern, prefix) = (&route.hosts[0], route.paths[0].trim_end_matches('/'));
            let matches = covers(pattern, host)
                && format!("{path}/").starts_with(&format!("{prefix}/"))
                && route.headers.iter().all(|(n, v)| sent.iter().any(|s| *s == (&**n, &**v)));
            matches.then(|| (pattern == host, pattern.len(), prefix.len(), route.headers.len()))
        };
        let found = find(&table(&routes), host, &path, &sent).map(|(index, _)| rank(&routes[index]));
        prop_assert_eq!(found, routes.iter().filter_map(rank).max().map(Some).ok_or(NoMatch::NoRoute));
    }

    #[test]
    fn a_routed_path_has_the_same_route_once_a_server_has_cleaned_it(
        routes in routes(), path in path_of(&["a", "b", "", ".", "..", "%2e%2e", "a%2Fb", "%61"]),
    ) {
        let decoded = path.replace("%2e", ".").replace("%2F", "/").replace("%61", "a");
        let mut kept = Vec::new();
        for segment in decoded.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(kept.pop()),
                _ => kept.push(segment),
            }
        }
        let table = table(&routes);
        let route_of = |path: &str| find(&table, "a.t", path, &[("p", "1")]).map(|found| found.0);
        if let Ok(route) = route_of(&path) {
            prop_assert_eq!(route_of(&format!("/{}", kept.join("/"))), Ok(route));
        }
    }

    #[test]
    fn a_claim_is_refused_exactly_when_it_meets_a_standing_one(
        steps in prop::collection::vec(
            (select(&["m", "n", "o"][..]), select(&["x", "y"][..]), prop::option::of(select(PATTERNS))),
            0..30,
        ),
    ) {
        let mut claims = Claims::new(false);
        let mut standing = std::collections::BTreeMap::new();
        for (namespace, name, host) in steps {
            let Some(host) = host else {
                claims.release(&AppId::new(namespace, name));
                standing.remove(&(namespace, name));
                continue;
            };
            let free = standing.iter().all(|(&(their_namespace, their_name), &theirs)| {
                if their_namespace == namespace {
                    their_name == name || theirs != host
                } else {
                    !covers(theirs, host) && !covers(host, theirs)
                }
            });
            prop_assert_eq!(claims.claim(&routed(namespace, name, host, "/")).is_ok(), free);
            if free {
                standing.insert((namespace, name), host);
            }
        }
    }
}
