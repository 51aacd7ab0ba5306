//! Replicas act as one.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Trio, assert_within_a_limit_of_one, deployment};
use crate::rig::{OpenRequest, Replica, instance};
use crate::support::{pause, until, within_deadline};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn three_replicas_keep_one_limit_and_strand_no_pod() {
    let scaling = json!({"concurrencyLimit": 1, "minScale": 2, "maxScale": 2});
    let trio = Trio::install(&[("shop", &[], scaling)]).await;
    for replica in &trio.replicas {
        replica.wait_for("shop", |shop| shop.ready == 2).await;
    }

    // The long request ends only after the short one, which must thus have had the other pod.
    for first in &trio.replicas {
        for second in &trio.replicas {
            let long = first.occupy(1).await;
            let short = instance(second.get("shop.localhost", "/").await);
            assert_ne!(OpenRequest::finish(long).await, [short]);
            first.wait_for("shop", |shop| shop.in_flight == 0).await;
        }
    }

    // Six clients keep both pods busy, and a lone one on the third replica still gets its turns.
    let [leader, busy, quiet] = &trio.replicas;
    let crowds = [leader.clients(2), busy.clients(4)];
    let mut replies = Vec::new();
    // Meanwhile the Lease is deleted, which calls an election.
    let lease = trio.release.home.path("coordination.k8s.io/v1", "Lease") + "/wakegate";
    trio.release.home.call("DELETE", &lease, Value::Null).await;
    until("a new Lease", async || trio.release.home.try_get(&lease).await.is_some()).await;
    for _ in 0..10 {
        replies.push(quiet.get("shop.localhost", "/?sleep=100ms").await.ok());
    }
    for crowd in crowds {
        let served = crowd.finish().await;
        assert!(served.len() >= 10, "{} requests served", served.len());
        replies.extend(served);
    }
    assert_within_a_limit_of_one(&replies);

    let mut stranger = TcpStream::connect((quiet.ip, 9091)).await.unwrap();
    stranger.write_all(b"GET /status HTTP/1.1\r\nhost: wakegate\r\n\r\n").await.unwrap();
    let mut answer = Vec::new();
    let _closed_or_reset = within_deadline("a refusal", stranger.read_to_end(&mut answer)).await;
    assert!(answer.len() <= 7, "more than a TLS alert: {answer:?}");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn split_load_scales_like_the_same_load_through_one_and_drains_on_all() {
    let scaling =
        json!({"target": 4, "targetUtilization": 100, "window": "2s", "scaleToZeroAfter": "1s"});
    let trio = Trio::install(&[("shop", &[], scaling)]).await;
    let shop = deployment("shop", &[]);
    let history = trio.apps.history(&shop).await;
    let [leader, member, other] = &trio.replicas;

    for split in [[0, 11, 0], [4, 4, 3]] {
        let mut open = Vec::new();
        for (replica, count) in trio.replicas.iter().zip(split).rev() {
            open.extend(replica.occupy(count).await);
        }
        for replica in &trio.replicas {
            let settled = "load 11";
            replica.wait_for("shop", |s| s.ready == 3 && s.reason.contains(settled)).await;
        }
        assert_eq!(trio.apps.scale(&shop).await, 3);

        // One request, at a follower, outlasts the load. Its pod must not be removed.
        let last = other.occupy(1).await;
        OpenRequest::finish(open).await;
        trio.apps.wait_for_scale(&shop, 1).await;
        let kept = trio.apps.wait_for_pods(1).await;
        assert_eq!(OpenRequest::finish(last).await, kept);
        until("sleep", async || history.scales().last() == Some(&0)).await;
        member.wait_for("shop", |shop| shop.desired == 0 && shop.pods.is_empty()).await;
    }
    assert_eq!(history.scales().into_iter().max(), Some(3));
    // The leader did not mistake the other replicas' wakes for those of another writer.
    assert_eq!(leader.wait_for("shop", |_| true).await.warnings, [""; 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_limit_outlasts_a_renamed_app_and_a_fallback_starves_no_replica() {
    let scaling = json!({"concurrencyLimit": 1, "minScale": 1, "maxScale": 1});
    let specs = [("shop", &[][..], scaling.clone()), ("spare", &[], json!({"minScale": 1}))];
    let trio = Trio::install(&specs).await;
    let [leader, member, other] = &trio.replicas;
    let open = member.occupy(1).await;
    let held = other.get("shop.localhost", "/?sleep=100ms").spawn();
    other.wait_for("shop", |shop| shop.held == 1).await;

    let heir = trio.apps.routed_app("heir").revision("workload.name", "shop");
    let heir = heir.set("scaling", scaling);
    trio.apps.call("DELETE", &format!("{}/shop", trio.apps.apps()), Value::Null).await;
    trio.apps.create(&heir.0).await;
    for replica in &trio.replicas {
        replica.wait_for("heir", |heir| heir.ready == 1).await;
    }
    let later = leader.get("heir.localhost", "/?sleep=100ms").spawn();
    leader.wait_for("heir", |heir| heir.held == 1).await;
    pause(500).await;
    assert!(!held.is_finished() && !later.is_finished());
    OpenRequest::finish(open).await;
    assert_within_a_limit_of_one(&[held.await.ok(), later.await.ok()]);

    // The only slot has to move to each replica in turn.
    let fallback = json!({"spec": {"fallback": {"app": "spare", "after": "0s"}}});
    let busy = OpenRequest::of(leader.get("heir.localhost", "/"));
    leader.wait_for("heir", |heir| heir.in_flight == 1).await;
    trio.apps.patch(&heir.0, fallback).await;
    let pod_at = async |replica: &Replica| instance(replica.get("heir.localhost", "/").await);
    for replica in &trio.replicas {
        let call = || replica.get("heir.localhost", "/");
        until("the fallback", async || {
            let reply = tokio::time::timeout(Duration::from_secs(1), call().into_future()).await;
            reply.is_ok_and(|reply| instance(reply).starts_with("spare-"))
        })
        .await;
    }
    OpenRequest::finish([busy]).await;
    for replica in trio.replicas.iter().rev() {
        until("the slot", async || pod_at(replica).await.starts_with("shop-")).await;
    }
}
