//! How a wake releases what it has held.

use super::{Instance, burst, hold, obedient};
use crate::support::{Wakegate, pause, until};

#[tokio::test]
async fn nothing_is_released_until_the_activation_scale_is_ready() {
    let app = obedient().set("scaling.activationScale", 2).set("hold.activationWait", "5m");
    let gate = Wakegate::start(app).await;
    let reply = hold(&gate, gate.get("shop", "/")).await;
    Instance::number(&gate, 1).await.set_ready(true).await;
    gate.wait_for("shop", |shop| shop.ready == 1).await;
    pause(300).await;
    assert_eq!(gate.revision("shop").await.held, 1);
    Instance::number(&gate, 2).await.set_ready(true).await;
    reply.await.ok();
}

#[tokio::test]
async fn one_pod_will_do_once_the_activation_wait_has_passed() {
    let app = obedient().set("scaling.activationScale", 2).set("hold.activationWait", "300ms");
    let gate = Wakegate::start(app).await;
    let reply = hold(&gate, gate.get("shop", "/")).await;
    Instance::number(&gate, 2).await.set_ready(true).await;
    assert_eq!(reply.await.ok().header("x-sample-instance"), "shop-v1-2");
}

#[tokio::test]
async fn a_burst_spreads_over_the_pods_as_they_turn_ready() {
    let app = obedient().set("scaling.target", 3).set("scaling.maxScale", 3);
    let gate = Wakegate::start(app.set("hold.activationWait", "5m")).await;
    let _clients = burst(&gate, 12, "/?sleep=1h");
    gate.wait_for("shop", |shop| shop.held == 12 && shop.desired == 3).await;
    // With the last pod ready, the cap lifts.
    for (number, in_flight) in [(1, 3), (2, 6), (3, 12)] {
        Instance::number(&gate, number).await.set_ready(true).await;
        gate.wait_for("shop", |shop| shop.in_flight >= in_flight).await;
        pause(100).await;
        assert_eq!(gate.revision("shop").await.in_flight, in_flight);
    }
    let shop = gate.revision("shop").await;
    assert!(shop.pods.iter().all(|pod| pod.in_flight == 4), "{shop:#?}");
}

#[tokio::test]
async fn the_spreading_cap_lifts_when_no_more_pods_come() {
    let app = obedient().set("scaling.target", 2).set("scaling.maxScale", 3);
    let gate = Wakegate::start(app.set("hold.activationWait", "300ms")).await;
    let _clients = burst(&gate, 6, "/?sleep=1h");
    gate.wait_for("shop", |shop| shop.held == 6 && shop.desired == 3).await;
    Instance::number(&gate, 1).await.set_ready(true).await;
    assert_eq!(gate.wait_for("shop", |shop| shop.in_flight == 6).await.ready, 1);
}

#[tokio::test]
async fn waiting_for_more_pods_never_times_a_request_out() {
    let app = obedient().set("scaling.activationScale", 2).set("scaling.target", 1);
    let gate =
        Wakegate::start(app.set("hold.activationWait", "5m").set("hold.timeout", "1s")).await;
    drop(gate.get("shop", "/").await);
    Instance::number(&gate, 1).await.set_ready(true).await;
    gate.wait_for("shop", |shop| shop.ready == 1).await;
    for reply in burst(&gate, 3, "/?sleep=1500ms") {
        reply.await.ok();
    }
}

async fn four_pods_of_ten_permits() -> Wakegate {
    Wakegate::start(obedient().set("scaling.concurrencyLimit", 10).set("scaling.maxScale", 4)).await
}

#[tokio::test]
async fn late_pods_take_queued_work_and_none_is_flooded() {
    let gate = four_pods_of_ten_permits().await;
    // These keep each pod full until all four are up.
    let blockers = burst(&gate, 40, "/?sleep=1h");
    gate.wait_for("shop", |shop| shop.held == 40).await;
    let replies = burst(&gate, 150, "/?sleep=50ms");
    gate.wait_for("shop", |shop| shop.held == 190).await;
    let mut instances = Vec::new();
    for number in 1..=4 {
        let instance = Instance::number(&gate, number).await;
        instance.set_ready(true).await;
        until("a full pod", async || instance.stats().await["inFlight"] == 10).await;
        assert_eq!(gate.revision("shop").await.held, 190 - 10 * number);
        instances.push(instance);
    }
    for instance in &instances {
        assert_eq!(instance.stats().await["peak"], 10);
    }
    drop(blockers);
    for reply in replies {
        reply.await.ok();
    }
}

#[tokio::test]
async fn a_burst_never_exceeds_the_limit_at_any_pod() {
    let gate = four_pods_of_ten_permits().await;
    let replies = burst(&gate, 150, "/?sleep=200ms");
    gate.wait_for("shop", |shop| shop.held == 150).await;
    for number in 1..=4 {
        Instance::number(&gate, number).await.set_ready(true).await;
        pause(200).await;
    }
    for reply in replies {
        let concurrency: u32 = reply.await.ok().header("x-sample-concurrency").parse().unwrap();
        assert!(concurrency <= 10, "{concurrency} at once");
    }
}
