//! A request's way from its arrival to a pod: held, woken for, released, forwarded and retried.

mod content;
mod forwarding;
mod pacing;
mod queue;
mod readiness;
mod retries;
mod small_servers;
mod waking;

use std::net::SocketAddr;

use serde_json::Value;

use crate::support::{App, Call, Pending, Wakegate};

/// The sample app as `shop`, each instance unready until the test says otherwise.
fn obedient() -> App {
    App::sample("shop", &["--ready-after", "1h"]).revision("readiness.path", "/healthz")
}

/// One instance of `shop`, reached directly.
struct Instance(SocketAddr);

impl Instance {
    /// Instances count from 1, in the order in which they start.
    async fn number(gate: &Wakegate, number: u32) -> Self {
        let line = gate.wait_for_line(&format!("[shop-v1-{number}] sample app listening")).await;
        Self(line.rsplit(' ').next().unwrap_or_default().parse().unwrap())
    }

    async fn set_ready(&self, ready: bool) {
        Call::get(self.0, &format!("/healthz?ready={ready}")).await;
    }

    async fn stats(&self) -> Value {
        Call::get(self.0, "/stats").await.ok().json()
    }
}

/// Sends a request to `shop` and waits until it is held, so that the order of arrival is known.
async fn hold(gate: &Wakegate, call: Call) -> Pending {
    let before = gate.revision("shop").await.held;
    let pending = call.spawn();
    gate.wait_for("shop", |shop| shop.held == before + 1).await;
    pending
}

fn burst(gate: &Wakegate, count: usize, target: &str) -> Vec<Pending> {
    (0..count).map(|_| gate.get("shop", target).spawn()).collect()
}
