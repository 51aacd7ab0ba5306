//! Which App a request reaches, on which port and with which path.

use serde_json::{Value, json};

use super::kit::*;
use crate::support::{App, Call, Pod, Wakegate};

/// One App for each name and route.
async fn routed<const N: usize>(routes: [(&'static str, Value); N]) -> (Wakegate, [Pod; N]) {
    let pods = routes.each_ref().map(|(name, _)| named_pod(name));
    let apps = routes
        .iter()
        .zip(&pods)
        .map(|((name, route), pod)| App::endpoints(name, [pod]).set("routes", [route]).to_string());
    (Wakegate::start(apps.collect::<String>()).await, pods)
}

#[tokio::test]
async fn the_most_specific_route_wins() {
    let (gate, _pods) = routed([
        ("exact", json!({"hosts": ["a.shop.test"]})),
        ("wild", json!({"hosts": ["*.shop.test"]})),
        ("wilder", json!({"hosts": ["*.test"]})),
        ("api", json!({"hosts": ["a.shop.test"], "paths": ["/api"]})),
        ("beta", json!({"hosts": ["a.shop.test"], "paths": ["/api"], "headers": {"x-beta": "1"}})),
    ])
    .await;
    for (host, target, beta, app) in [
        ("a.shop.test", "/", "1", "exact"),
        ("A.Shop.Test.:8080", "/", "0", "exact"),
        ("b.shop.test", "/api", "0", "wild"),
        ("shop.test", "/", "0", "wilder"),
        ("a.shop.test", "/api?x=1", "0", "api"),
        ("a.shop.test", "/api/users", "1", "beta"),
        ("a.shop.test", "/apiary", "1", "exact"),
    ] {
        let call = || Call::get(gate.address, target).host(host).header("x-beta", beta);
        assert_eq!(call().await.ok().text(), format!("{app} {target}"));
        assert_eq!(call().h2c().await.ok().text(), format!("{app} {target}"));
    }
    assert_own(&gate.get("nobody", "/").await, 404, "destination_not_found");
    assert_own(&gate.get("nobody", "/").h2c().await, 404, "destination_not_found");
}

#[tokio::test]
async fn a_route_can_ask_for_a_header_that_stops_at_wakegate() {
    let on = |name: &str, value| json!({"hosts": ["shop.localhost"], "headers": {name: value}});
    let part = json!({"hosts": ["shop.localhost"], "headerContains": {"connection": ["x-hop"]}});
    let (gate, _pods) = routed([
        ("rest", json!({"hosts": ["shop.localhost"]})),
        ("upgrade", on("upgrade", "websocket")),
        ("connection", part),
        ("te", on("te", "trailers")),
        ("expect", on("expect", "100-continue")),
        ("proxy-authorization", on("proxy-authorization", "Basic eDp5")),
        ("cookie", on("cookie", "a=1; b=2")),
    ])
    .await;
    for (name, value, in_http2) in [
        ("upgrade", "websocket", false),
        ("connection", "keep-alive, X-Hop", false),
        ("te", "trailers", true),
        ("expect", "100-continue", true),
        ("proxy-authorization", "Basic eDp5", true),
    ] {
        let call = || gate.get("shop", "/").header(name, value);
        assert_eq!(call().await.ok().text(), format!("{name} /"));
        if in_http2 {
            assert_eq!(call().h2c().await.ok().text(), format!("{name} /"));
        }
    }
    let split = gate.get("shop", "/").header("cookie", "a=1").header("cookie", "b=2");
    assert_eq!(split.h2c().await.ok().text(), "cookie /");
    assert_eq!(gate.get("shop", "/").await.ok().text(), "rest /");
}

#[tokio::test]
async fn a_prefix_is_stripped_and_named() {
    for pairing in Pairing::MAIN {
        let strip =
            |app: App| app.set("routes.0.paths", ["/api"]).set("routes.0.stripPrefix", true);
        let rig = Rig::cold(pairing, strip).await;
        for (sent, seen) in [("/api/a%2Fb?q=1", "/a%2Fb?q=1"), ("/api", "/"), ("/api?q", "/?q")] {
            let _answer = rig.send(get(sent));
            let exchange = rig.next().await;
            assert_eq!(exchange.request.uri().path_and_query().unwrap(), seen);
            assert_eq!(exchange.request.headers()["x-forwarded-prefix"], "/api");
        }
    }
}

#[tokio::test]
async fn a_route_can_have_its_own_port_and_protocol() {
    let side = Pod::closed();
    let route =
        json!({"hosts": [HOST], "paths": ["/rpc"], "port": side.address.port(), "protocol": "h2c"});
    let rig = Rig::around(Pairing::PLAIN, named_pod("main"), |mut app| {
        app.0["spec"]["routes"].as_array_mut().unwrap().push(route);
        app
    })
    .await;
    // While that port is closed, its request waits and the pod stays in service.
    let waiting = rig.send(get("/rpc"));
    rig.gate.wait_for("shop", |shop| shop.held + shop.in_flight == 1).await;
    assert_eq!(rig.send(get("/")).whole().await.text(), "main /");
    side.listen();
    let exchange = side.next().await;
    assert_eq!(exchange.request.version(), http::Version::HTTP_2);
    exchange.reply("side");
    assert_eq!(waiting.whole().await.text(), "side");
}

#[tokio::test]
async fn a_path_cannot_reach_one_route_while_meaning_another() {
    let (gate, pods) = routed([
        ("public", json!({"hosts": [HOST], "paths": ["/public"]})),
        ("admin", json!({"hosts": [HOST], "paths": ["/admin"]})),
        ("files", json!({"hosts": [HOST], "paths": ["/files"], "stripPrefix": true})),
    ])
    .await;
    for target in [
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/..%2Fadmin",
        "/public/..%5Cadmin",
        "/public/..;/admin",
        "/public//../admin",
        "/files/../files/a",
    ] {
        assert_own(&gate.get("shop", target).await, 400, "http_request_error");
        assert_own(&gate.get("shop", target).h2c().await, 400, "http_request_error");
    }
    assert_eq!(pods.each_ref().map(Pod::requests), [0, 0, 0]);

    for target in ["/public/a%2Fb", "/public/a/../b", "/public//a;b", "/public?next=/../admin"] {
        assert_eq!(gate.get("shop", target).await.text(), format!("public {target}"));
    }
    assert_eq!(gate.get("shop", "/%61dmin").await.text(), "admin /%61dmin");
}
