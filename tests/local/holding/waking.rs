//! A held request raises the scale, and is answered however long the start takes.

use super::{Instance, burst, hold, obedient};
use crate::support::{App, Pod, Wakegate, pause};

#[tokio::test]
async fn a_request_wakes_to_the_activation_scale_and_idleness_goes_straight_to_zero() {
    let app = App::sample("shop", &["--start-delay", "200ms"]);
    let app = app.set("scaling.activationScale", 2).set("scaling.scaleToZeroAfter", "1s");
    let gate = Wakegate::start(app).await;
    assert!(gate.revision("shop").await.pods.is_empty());
    for _ in 0..2 {
        gate.get("shop", "/").await.ok();
        gate.wait_for("shop", |shop| shop.desired == 0 && shop.pods.is_empty()).await;
    }
    let shop = gate.revision("shop").await;
    assert!(shop.decisions.iter().any(|decision| decision.desired == 2), "{shop:#?}");
    assert!(shop.decisions.iter().all(|decision| decision.desired != 1), "{shop:#?}");
    assert_eq!(gate.output().matches("sample app listening").count(), 4);
}

#[tokio::test]
async fn until_a_pod_is_ready_the_scale_follows_what_is_held() {
    let app = obedient().set("scaling.target", 1).set("scaling.maxScale", 5);
    let gate = Wakegate::start(app).await;
    let mut held = Vec::new();
    for count in 1..=4 {
        held.push(hold(&gate, gate.get("shop", "/")).await);
        gate.wait_for("shop", |shop| shop.desired == count).await;
    }
    held.extend(burst(&gate, 10, "/"));
    let shop = gate.wait_for("shop", |shop| shop.held == 14 && shop.pods.len() >= 5).await;
    assert_eq!((shop.desired, shop.pods.len()), (5, 5));
}

#[tokio::test]
async fn a_wake_goes_on_when_its_client_leaves() {
    let gate = Wakegate::start(obedient().set("scaling.scaleToZeroAfter", "100ms")).await;
    let client = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.desired == 1).await;
    drop(client);
    gate.wait_for("shop", |shop| shop.held == 0).await;
    pause(1500).await;
    assert_eq!(gate.revision("shop").await.desired, 1);
    Instance::number(&gate, 1).await.set_ready(true).await;
    gate.wait_for("shop", |shop| shop.desired == 0).await;
}

#[tokio::test]
async fn a_wake_ends_at_the_start_timeout() {
    let app = obedient().set("scaling.startTimeout", "500ms");
    let gate = Wakegate::start(app.set("scaling.scaleToZeroAfter", "100ms")).await;
    assert_eq!(gate.get("shop", "/").await.status, 503);
    gate.wait_for("shop", |shop| shop.desired == 0 && shop.pods.is_empty()).await;
}

#[tokio::test]
async fn a_listed_endpoint_that_refuses_does_not_fail_the_request() {
    let (stale, good) = (Pod::closed(), Pod::start());
    let gate = Wakegate::start(App::endpoints("shop", [&stale])).await;
    let reply = hold(&gate, gate.get("shop", "/")).await;
    gate.rewrite(App::endpoints("shop", [&stale, &good]));
    good.next().await.reply("found");
    assert_eq!(reply.await.ok().text(), "found");
}

#[tokio::test]
async fn a_slow_start_and_a_slow_first_reply_pass_under_the_defaults() {
    let gate = Wakegate::start(App::sample("shop", &["--start-delay", "2s"])).await;
    gate.get("shop", "/?sleep=1s").await.ok();
}

#[tokio::test]
async fn time_held_is_not_charged_to_the_response_timeout() {
    let app = App::sample("shop", &["--start-delay", "3500ms"]);
    let gate = Wakegate::start(app.set("timeouts.responseStart", "3s")).await;
    gate.get("shop", "/?sleep=100ms").await.ok();
}

#[tokio::test]
async fn time_at_the_pod_is_not_charged_to_the_hold_timeout() {
    let pod = Pod::closed();
    let gate = Wakegate::start(App::endpoints("shop", [&pod]).set("hold.timeout", "3s")).await;
    let reply = hold(&gate, gate.get("shop", "/")).await;
    pod.listen();
    let exchange = pod.next().await;
    pause(3200).await;
    exchange.reply("late");
    assert_eq!(reply.await.ok().text(), "late");
}

#[tokio::test]
async fn past_the_hold_timeout_the_response_is_504_and_tells_nothing() {
    let pod = Pod::closed();
    let gate = Wakegate::start(App::endpoints("shop", [&pod]).set("hold.timeout", "200ms")).await;
    let reply = gate.get("shop", "/").await;
    assert_eq!(reply.status, 504);
    assert!(reply.header("proxy-status").contains("error="), "{reply:?}");
    assert_eq!(reply.text().lines().count(), 1);
    assert!(!format!("{reply:?}").contains("127.0.0.1"), "{reply:?}");
    gate.wait_for_outcomes("shop", "hold_timeout", 1).await;
}
