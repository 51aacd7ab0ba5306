//! Certificates and authorities that come from Secrets.

use serde_json::{Value, json};

use crate::rig::{ApiProxy, Namespace};
use crate::support::{App, until};

const HOST: &str = "shop.localhost";

/// A new certificate, which is its own authority.
fn secret(name: &str) -> Value {
    let pair = rcgen::generate_simple_self_signed([HOST.into()]).unwrap();
    let (cert, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
    let data = json!({"tls.crt": cert, "tls.key": key, "ca.crt": cert});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_request_waits_for_its_pods_authority_and_both_ends_follow_their_secrets() {
    let ns = Namespace::new().await;
    let placed = |mut app: App| {
        app.0["metadata"]["namespace"] = json!(ns.name);
        app
    };
    let (served, mut trusted) = (secret("served"), secret("trusted"));
    trusted["stringData"] = served["stringData"].clone();
    ns.create(&served).await;
    ns.create(&trusted).await;

    // The pod that speaks TLS is another wakegate.
    let routes = json!([{"hosts": [HOST], "tls": {"secretName": "served"}}]);
    let pod = ns.setup(placed(App::sample("shop", &[]).set("routes", routes)));
    let pod = pod.args(&["--listen-tls", "127.0.0.1:0"]).start().await;
    let tls = json!({"serverName": HOST, "caSecretName": "trusted"});
    let app = App::endpoints("shop", [pod.tls.unwrap()]).revision("tls", tls);
    let (api_proxy, setup) = ApiProxy::start(&ns, placed(app)).await;
    api_proxy.set_stalled(true);
    let gate = setup.listening().await;
    let reply = gate.get("shop", "/").spawn();
    gate.wait_for("shop", |shop| shop.in_flight == 1).await;
    api_proxy.set_stalled(false);
    reply.await.ok();

    let renewed = json!({"stringData": secret("served")["stringData"]});
    for (secret, status) in [(&trusted, 502), (&served, 200)] {
        ns.patch(secret, renewed.clone()).await;
        until("the Secret to apply", async || gate.get("shop", "/").await.status == status).await;
    }
}
