//! Requests that go to another App.

use hyper::body::Frame;
use serde_json::json;

use super::{break_start, gated, has_never_woken, is_starting, let_start, navigate};
use crate::support::{App, Pod, Setup, Wakegate, channel, full, until};

fn shop(after: &str) -> App {
    gated("shop").set("fallback", json!({"app": "spare", "after": after}))
}

#[tokio::test]
async fn after_the_wait_the_fallback_answers_and_the_wake_goes_on() {
    let apps = format!("{}{}", shop("0s"), App::sample("spare", &[]));
    let gate = Wakegate::start(apps).await;
    let reply = gate.get("shop", "/headers?x=1").await.ok();
    assert_eq!(reply.header("x-sample-instance"), "spare-v1-1");
    assert_eq!(reply.header("cache-control"), "no-store");
    assert_eq!(reply.json()["target"], "/headers?x=1");
    assert!(reply.text().contains("shop.localhost"));
    gate.wait_for_outcomes("shop", "fallback", 1).await;
    gate.wait_for_outcomes("spare", "2xx", 1).await;

    gate.wait_for("shop", is_starting).await;
    let_start(&gate, "shop");
    gate.wait_for("shop", |shop| shop.ready == 1).await;
    assert_eq!(gate.get("shop", "/").await.ok().header("x-sample-instance"), "shop-v1-1");
}

#[tokio::test]
async fn the_fallback_gets_the_whole_body_however_much_of_it_was_read_ahead() {
    let app = shop("300ms").set("hold.maxBodyBytes", "1Mi");
    let gate = Wakegate::start(format!("{app}{}", App::sample("spare", &[]))).await;
    let body = |length: usize| -> Vec<u8> { (0..length).map(|at| (at % 251) as u8).collect() };
    let mut calls = Vec::new();
    for length in [10, 500_000, 3_000_000] {
        let post = || gate.post("shop", "/echo", body(length));
        let expecting = post().header("expect", "100-continue");
        calls.extend([post(), post().h2c(), expecting].map(|call| (length, call.spawn())));
    }
    let (sender, stream) = channel();
    sender.send(Frame::data(body(3_000_000)[..2_000_000].to_vec().into())).unwrap();
    calls.push((3_000_000, gate.post("shop", "/echo", "").stream(stream).spawn()));
    gate.wait_for_outcomes("shop", "fallback", 10).await;
    sender.send(Frame::data(body(3_000_000)[2_000_000..].to_vec().into())).unwrap();
    drop(sender);
    for (length, call) in calls {
        assert!(call.await.ok().body == body(length), "{length}");
    }
}

#[tokio::test]
async fn with_no_wait_set_it_takes_over_when_the_start_fails_even_from_the_page() {
    let app = gated("shop").set("fallback.app", "spare").set("waitingPage.after", "0s");
    let gate = Wakegate::start(format!("{app}{}", App::sample("spare", &[]))).await;
    let held = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.held == 1).await;
    assert_eq!(navigate(&gate, "/").await.header("wakegate-state"), "starting");
    assert!(has_never_woken(&gate.revision("spare").await));
    break_start(&gate, "shop");
    assert_eq!(held.await.ok().header("x-sample-instance"), "spare-v1-1");
    assert_eq!(navigate(&gate, "/").await.ok().header("x-sample-instance"), "spare-v1-1");
}

#[tokio::test]
async fn two_apps_that_fall_back_to_each_other_do_not_pass_a_request_round() {
    let spare = gated("spare").set("fallback", json!({"app": "shop", "after": "0s"}));
    let gate =
        Wakegate::start(format!("{}{}", shop("0s"), spare.set("hold.timeout", "200ms"))).await;
    assert_eq!(gate.get("shop", "/").await.status, 504);
    gate.wait_for_outcomes("spare", "hold_timeout", 1).await;
    assert_eq!(gate.outcomes("shop", "fallback").await, 1);
    assert_eq!(gate.outcomes("spare", "fallback").await, 0);
}

#[tokio::test]
async fn a_request_that_a_pod_has_had_never_goes_to_the_fallback() {
    let (pod, spare) = (Pod::start(), Pod::start());
    let app =
        App::endpoints("shop", [&pod]).set("fallback", json!({"app": "spare", "after": "0s"}));
    let gate = Wakegate::start(format!("{app}{}", App::endpoints("spare", [&spare]))).await;
    gate.wait_for("shop", |shop| shop.ready == 1).await;
    let reply = gate.post("shop", "/", "order").spawn();
    drop(pod.next().await);
    assert_eq!((reply.await.status.as_u16(), spare.requests()), (502, 0));
}

#[tokio::test]
async fn a_fallback_in_another_namespace_is_reported_and_used_once_it_is_in_this_one() {
    let mut stranger = App::sample("spare", &[]);
    stranger.0["metadata"]["namespace"] = "other".into();
    let app = shop("0s").set("hold.timeout", "200ms");
    let gate = Wakegate::start(format!("{app}{stranger}")).await;
    gate.wait_for_line("spec.fallback.app: there is no App `spare` in namespace default").await;
    assert_eq!(gate.get("shop", "/").await.status, 504);
    assert!(has_never_woken(&gate.revision("spare").await));

    gate.rewrite(format!("{app}{}", App::sample("spare", &[]).set("routes", json!([]))));
    until("the fallback", async || gate.get("shop", "/").await.status == 200).await;
    assert_eq!(gate.status().await["problems"], json!([]));
}

#[tokio::test]
async fn a_fallback_that_takes_no_traffic_does_not_cut_the_wait_short() {
    let spare = App::sample("spare", &[]).revision("weight", 0);
    let spare = spare.set("routes", json!([{"hosts": ["spare.localhost"], "revision": "v1"}]));
    let gate = Wakegate::start(format!("{}{spare}", shop("0s"))).await;
    gate.wait_for_line("no revision of `spare` has a weight").await;
    let reply = gate.get("shop", "/").spawn();
    gate.wait_for("shop", is_starting).await;
    let_start(&gate, "shop");
    assert_eq!(reply.await.ok().header("x-sample-instance"), "shop-v1-1");
}

#[tokio::test]
async fn a_request_whose_pod_died_with_it_waits_for_its_own_app() {
    let fallback = json!({"app": "spare", "after": "0s"});
    for (method, pod_returns) in [("PUT", true), ("PUT", false), ("GET", false)] {
        let pod = Pod::start();
        let spare = Pod::serving(async |_| http::Response::new(full("spare")));
        let app = App::endpoints("shop", [&pod]).set("fallback", &fallback);
        let app = app.set("waitingPage.after", "0s");
        let app = if pod_returns { app } else { app.set("hold.timeout", "1s") };
        let apps = format!("{app}{}", App::endpoints("spare", [&spare]));
        // One thread has one pool, so the second request reuses the connection of the first.
        let gate = Setup::manifest(apps).args(&["--threads", "1"]).start().await;
        gate.wait_for("shop", |shop| shop.ready == 1).await;
        let first = gate.get("shop", "/").spawn();
        pod.next().await.reply("");
        first.await.ok();

        let reply = navigate(&gate, "/").method(method).spawn();
        let received = pod.next().await;
        pod.stop_listening().await;
        drop(received);
        if pod_returns {
            gate.wait_for("shop", |shop| shop.held == 1 || spare.requests() > 0).await;
            assert_eq!(spare.requests(), 0);
            pod.listen();
            drop(pod.next().await);
        }
        let expected = if pod_returns { (502, 3, 0) } else { (504, 2, 0) };
        assert_eq!((reply.await.status.as_u16(), pod.requests(), spare.requests()), expected);
    }
}
