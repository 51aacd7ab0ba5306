//! One namespace on the scripted API server, with a workload `shop` and an App of its own name.

use serde_json::{Value, json};

use super::server::{ApiServer, HERDS, ScaleDown};
use super::store::{key_of, merge};
use crate::support::{Pod, until};

pub const DIRECT: &str = "wakegate.dev/direct";

pub struct Tenant<'a> {
    pub api: &'a ApiServer,
    pub name: &'a str,
    /// Every pod of the namespace has this address.
    pub backend: Pod,
}

impl<'a> Tenant<'a> {
    pub fn new(api: &'a ApiServer, name: &'a str) -> Self {
        Self { api, name, backend: Pod::start() }
    }

    /// Stores the object that `parts` give when merged.
    pub fn put(&self, kind: &str, name: &str, parts: &[Value]) -> Value {
        let version = match kind {
            "App" => "wakegate.dev/v1alpha1",
            "Herd" => HERDS,
            "Deployment" | "ReplicaSet" | "StatefulSet" => "apps/v1",
            _ => "v1",
        };
        let metadata = json!({"namespace": self.name, "name": name});
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
        parts.iter().for_each(|part| merge(&mut object, part));
        self.api.change(|state| state.store.put(object))
    }

    fn key(&self, kind: &str, name: &str) -> super::store::Key {
        key_of(&json!({"kind": kind, "metadata": {"namespace": self.name, "name": name}}))
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.api.state().store.objects[&self.key(kind, name)].clone()
    }

    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.api.change(|state| state.store.patch(&self.key(kind, name), &patch)).unwrap();
    }

    pub fn delete(&self, kind: &str, name: &str) {
        self.api.change(|state| state.store.delete(&self.key(kind, name))).unwrap();
    }

    /// The workload `shop`, at a scale of 1 unless `extra` says otherwise.
    pub fn workload(&self, kind: &str, extra: &[Value]) -> Value {
        let labels = json!({"app": "shop"});
        let mut spec = json!({"replicas": 1, "selector": {"matchLabels": labels}});
        if kind != "Herd" {
            spec["template"] = json!({"metadata": {"labels": labels}});
        }
        let updated = json!({"status": {"replicas": 1, "updatedReplicas": 1}});
        self.put(kind, "shop", &[&[json!({"spec": spec}), updated], extra].concat())
    }

    /// A Ready pod whose controller is `owner`.
    pub fn pod(&self, name: &str, owner: &Value, extra: &[Value]) {
        let ports = json!([{"containerPort": self.backend.address.port()}]);
        let pod = json!({
            "metadata": {"labels": {"app": "shop", "pod-template-hash": "1", "pod": name}},
            "spec": {"containers": [{"name": "app", "ports": ports}]},
            "status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.put("Pod", name, &[&[pod, owned_by(owner)], extra].concat());
    }

    /// An App that goes to sleep a second after its last request.
    pub fn app(&self, kind: &str, extra: &[Value]) {
        let version = if kind == "Herd" { HERDS } else { "apps/v1" };
        let spec = json!({
            "routes": [{"hosts": [format!("{}.localhost", self.name)]}],
            "revisions": [{"name": "v1", "workload": {"apiVersion": version, "kind": kind, "name": "shop"}}],
            "scaling": {"window": "1s", "scaleToZeroAfter": "1s", "startTimeout": "1s"},
        });
        self.put("App", self.name, &[&[json!({"spec": spec})], extra].concat());
    }

    /// A Deployment with the pods `shop-0` and so on, and its App.
    pub fn deployment(&self, pods: u32, app: &[Value]) {
        let deployment = self.workload("Deployment", &[json!({"spec": {"replicas": pods}})]);
        let replica_set = self.put("ReplicaSet", "shop-1", &[owned_by(&deployment)]);
        (0..pods).for_each(|n| self.pod(&format!("shop-{n}"), &replica_set, &[]));
        self.app("Deployment", app);
    }

    /// A StatefulSet with one pod, and its App.
    pub fn stateful_set(&self, when_scaled: &str) {
        let set = self.workload("StatefulSet", &[claim_policy(when_scaled)]);
        self.pod("shop-0", &set, &[with_claim()]);
        self.app("StatefulSet", &[]);
    }

    /// A custom workload that owns a StatefulSet with one pod, and its App.
    pub fn herd(&self, when_scaled: &str) {
        let herd = self.workload("Herd", &[]);
        let set = self.workload("StatefulSet", &[owned_by(&herd), claim_policy(when_scaled)]);
        self.pod("shop-0", &set, &[with_claim()]);
        self.app("Herd", &[]);
    }

    pub fn service(&self, selector: Value) {
        let spec = json!({"selector": selector, "clusterIP": "None"});
        self.put("Service", "old", &[json!({"spec": spec})]);
    }

    pub fn scale_downs(&self) -> Vec<ScaleDown> {
        let all = self.api.state().scale_downs.clone();
        all.into_iter().filter(|write| write.namespace == self.name).collect()
    }

    pub async fn wait_for_scale_down(&self) -> ScaleDown {
        until(&format!("a scale-down in {}", self.name), async || !self.scale_downs().is_empty())
            .await;
        self.scale_downs().remove(0)
    }

    /// Waits until the message that `kubectl get wgapp` shows has `text`, and returns the App's
    /// state.
    pub async fn wait_for_message(&self, text: &str) -> String {
        let condition = || self.get("App", self.name)["status"]["conditions"][0].clone();
        let has_text = async || condition()["message"].as_str().is_some_and(|m| m.contains(text));
        until(&format!("{} to say {text:?}", self.name), has_text).await;
        condition()["reason"].as_str().unwrap().into()
    }
}

pub fn owned_by(owner: &Value) -> Value {
    json!({"metadata": {"ownerReferences": [{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
    }]}})
}

pub fn claim_policy(when_scaled: &str) -> Value {
    json!({"spec": {
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled},
    }})
}

pub fn with_claim() -> Value {
    json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}})
}

pub fn two_ports() -> Value {
    let ports = json!([{"containerPort": 8080}, {"containerPort": 9090}]);
    json!({"spec": {"containers": [{"name": "app", "ports": ports}]}})
}
