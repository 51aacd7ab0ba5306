//! A namespace of one test's own, and plain calls to the API server.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use kube::api::WatchEvent;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::{ClusterLock, Workload};
use crate::support::{App, Setup, Wakegate, eventually, until};

pub fn required(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set; see docs/testing.md, or use tests/cluster/run")
    })
}

pub fn kubeconfig() -> Kubeconfig {
    Kubeconfig::read_from(required("WAKEGATE_TEST_KUBECONFIG")).unwrap()
}

/// A kubeconfig for the user `tenant`, who has no rights until a Role grants some.
pub fn tenant() -> Value {
    let mut kubeconfig = json!(kubeconfig());
    for user in kubeconfig["users"].as_array_mut().unwrap() {
        user["user"]["as"] = "tenant".into();
    }
    kubeconfig
}

async fn connect() -> Client {
    let options = KubeConfigOptions::default();
    let mut config = Config::from_custom_kubeconfig(kubeconfig(), &options).await.unwrap();
    config.proxy_url = None;
    config.try_into().unwrap()
}

async fn call(client: &Client, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
    client.request(request.body(body).unwrap()).await
}

/// A wakegate for `manifest` that reaches its cluster through `kubeconfig`.
pub fn install(manifest: impl std::fmt::Display, kubeconfig: &Value) -> Setup {
    Setup::manifest(manifest)
        .file("kubeconfig", kubeconfig.to_string())
        .env("KUBECONFIG", "kubeconfig")
}

/// The namespace is deleted, with all that is in it, when this is dropped.
pub struct Namespace {
    pub name: String,
    pub client: Client,
    /// These paths are deleted on drop: the namespace's own, and those of cluster-wide objects.
    litter: Mutex<Vec<String>>,
    _lock: ClusterLock,
}

impl Namespace {
    pub async fn new() -> Self {
        let name = format!("wakegate-test-{:08x}", fastrand::u32(..));
        let _lock = ClusterLock::shared().await;
        let this = Self { name, client: connect().await, litter: Mutex::default(), _lock };
        this.create_global("/api/v1/namespaces", json!({"metadata": {"name": this.name}})).await;
        let account = this.path("v1", "ServiceAccount") + "/default";
        until("a service account", async || this.try_get(&account).await.is_some()).await;
        this
    }

    /// A namespace that holds `workload`.
    pub async fn with(workload: &Workload) -> Self {
        let this = Self::new().await;
        this.create(&workload.0).await;
        this
    }

    /// The App `shop`, in front of the Deployment `shop`.
    pub fn app(&self) -> App {
        self.app_named("shop")
    }

    pub fn app_named(&self, name: &str) -> App {
        let revision = json!({"name": "v1", "workload": {"name": name}});
        let mut app = App::new(name, json!({"revisions": [revision]}));
        app.0["metadata"]["namespace"] = json!(self.name);
        app
    }

    /// This is [`Self::app`], set to follow its load and to fall asleep within seconds.
    pub fn quick_scaling_app(&self) -> App {
        self.app().set("scaling", json!({"window": "1s", "scaleToZeroAfter": "2s"}))
    }

    pub fn setup(&self, manifest: impl std::fmt::Display) -> Setup {
        install(manifest, &json!(kubeconfig()))
    }

    pub async fn start(&self, manifest: impl std::fmt::Display) -> Wakegate {
        self.setup(manifest).start().await
    }

    /// Starts wakegate as the [`tenant`].
    pub async fn start_as_tenant(&self, manifest: impl std::fmt::Display) -> Wakegate {
        install(manifest, &tenant()).start().await
    }

    /// Gives the user `tenant` these rights, in this namespace only.
    pub async fn grant(&self, rules: Value) {
        let (version, name) = ("rbac.authorization.k8s.io/v1", json!({"name": "wakegate"}));
        self.create(
            &json!({"apiVersion": version, "kind": "Role", "metadata": name, "rules": rules}),
        )
        .await;
        self.create(&json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": name,
            "roleRef": {"kind": "Role", "name": "wakegate"},
            "subjects": [{"kind": "User", "name": "tenant"}],
        }))
        .await;
    }

    pub fn path(&self, api_version: &str, kind: &str) -> String {
        let root = if api_version == "v1" { "api" } else { "apis" };
        format!("/{root}/{api_version}/namespaces/{}/{}s", self.name, kind.to_lowercase())
    }

    fn collection(&self, object: &Value) -> String {
        self.path(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap())
    }

    pub fn path_of(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object), object["metadata"]["name"].as_str().unwrap())
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = call(&self.client, method, path, &body).await;
        answer.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub async fn try_get(&self, path: &str) -> Option<Value> {
        call(&self.client, "GET", path, &Value::Null).await.ok()
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.call("POST", &self.collection(object), object.clone()).await
    }

    pub async fn create_global(&self, collection: &str, object: Value) {
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
        self.call("POST", collection, object).await;
        self.delete_with_it(path);
    }

    pub fn delete_with_it(&self, path: String) {
        self.litter.lock().unwrap().push(path);
    }

    pub async fn patch(&self, object: &Value, patch: Value) {
        self.call("PATCH", &self.path_of(object), patch).await;
    }

    pub async fn scale(&self, workload: &Workload) -> u64 {
        let scale = self.call("GET", &(self.path_of(&workload.0) + "/scale"), Value::Null).await;
        scale["spec"]["replicas"].as_u64().unwrap_or(0)
    }

    /// Writes the scale as the field manager `someone-else`.
    pub async fn set_scale(&self, workload: &Workload, replicas: u64) {
        let path = self.path_of(&workload.0) + "/scale?fieldManager=someone-else";
        self.call("PATCH", &path, json!({"spec": {"replicas": replicas}})).await;
    }

    pub async fn wait_for_scale(&self, workload: &Workload, replicas: u64) {
        let what = format!("a scale of {replicas}");
        until(&what, async || self.scale(workload).await == replicas).await;
    }

    /// The pods that are not terminating, by name.
    pub async fn pods(&self) -> Vec<Value> {
        let mut list = self.call("GET", &self.path("v1", "Pod"), Value::Null).await;
        let mut pods = std::mem::take(list["items"].as_array_mut().unwrap());
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        for pod in &mut pods {
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        }
        pods
    }

    /// The names of the pods that Kubernetes calls Ready.
    pub async fn ready_pods(&self) -> Vec<String> {
        let ready = |pod: &&Value| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|c| c["type"] == "Ready" && c["status"] == "True")
        };
        let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
        self.pods().await.iter().filter(ready).map(name).collect()
    }

    /// Waits until there are exactly `count` pods, all of them Ready.
    pub async fn wait_for_pods(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} ready pods"), async || {
            let all = self.pods().await.len();
            Some(self.ready_pods().await).filter(|ready| ready.len() == count && all == count)
        })
        .await
    }

    /// Records every scale that `workload` has from now on, as the API server's watch tells it.
    pub async fn history(&self, workload: &Workload) -> History {
        let now = self.call("GET", &self.path_of(&workload.0), Value::Null).await;
        let text = |field: &str| now["metadata"][field].as_str().unwrap();
        let path = format!(
            "{}?watch=true&fieldSelector=metadata.name={}&resourceVersion={}",
            self.collection(&workload.0),
            text("name"),
            text("resourceVersion")
        );
        let request = http::Request::get(path).body(Vec::new()).unwrap();
        let events = self.client.request_events::<Value>(request).await.unwrap();
        let replicas = |object: &Value| object["spec"]["replicas"].as_u64().unwrap();
        let scales = Arc::new(Mutex::new(vec![replicas(&now)]));
        let record = scales.clone();
        tokio::spawn(events.for_each(move |event| {
            if let WatchEvent::Modified(object) = event.unwrap() {
                let mut scales = record.lock().unwrap();
                scales.push(replicas(&object));
                scales.dedup();
            }
            std::future::ready(())
        }));
        History(scales)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let litter = std::mem::take(self.litter.get_mut().unwrap());
        let sweep = async move {
            let client = connect().await;
            for path in litter {
                if let Err(error) = call(&client, "DELETE", &path, &Value::Null).await
                    && !matches!(&error, kube::Error::Api(status) if status.code == 404)
                {
                    eprintln!("cannot delete {path}: {error}");
                }
            }
        };
        // The test's own runtime is blocked until this returns, so the calls need another one.
        let run = || tokio::runtime::Runtime::new().unwrap().block_on(sweep);
        let _ = std::thread::spawn(run).join();
    }
}

pub struct History(Arc<Mutex<Vec<u64>>>);

impl History {
    pub fn scales(&self) -> Vec<u64> {
        self.0.lock().unwrap().clone()
    }

    /// Waits until the scale has changed and reached `last`, and returns every value that it has
    /// had.
    pub async fn up_to(&self, last: u64) -> Vec<u64> {
        let reached = |scales: &Vec<u64>| scales.len() > 1 && scales.last() == Some(&last);
        eventually(&format!("a scale of {last}"), async || Some(self.scales()).filter(reached))
            .await
    }
}
