//! An API server on loopback that records every call, and answers the chosen ones badly.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::stream;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};
use tokio::sync::watch;
use wakegate::cluster::Selector;

use super::store::{Key, Store, key_of, scale_of};
use crate::support::{Body, Pod, Setup, full, kubeconfig_for};

/// The API version of the one custom kind, Herd.
pub const HERDS: &str = "example.com/v1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Status(u16),
    /// The call gets no response until the fault ends. A watch that is open stays open, and shows
    /// nothing.
    Silence,
}

/// A lower scale that was stored.
#[derive(Clone, Debug)]
pub struct ScaleDown {
    pub namespace: String,
    pub to: u64,
    /// The namespace's pods at that moment.
    pub pods: Vec<Value>,
}

#[derive(Default)]
pub struct State {
    pub store: Store,
    /// Each call is recorded as its verb and resource, such as "patch deployments/scale".
    pub calls: Vec<String>,
    pub faults: HashMap<String, Fault>,
    pub scale_downs: Vec<ScaleDown>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

pub struct ApiServer {
    listener: Pod,
    shared: Arc<Shared>,
}

impl ApiServer {
    pub fn start() -> Self {
        let shared = Arc::new(Shared::default());
        let serving = shared.clone();
        Self { listener: Pod::serving(move |request| serving.clone().answer(request)), shared }
    }

    /// A wakegate that takes its Apps from this server.
    pub fn wakegate(&self) -> Setup {
        let kubeconfig = kubeconfig_for(&self.listener).to_string();
        let setup = Setup::new(&["run", "--kubernetes"]).file("kubeconfig", kubeconfig);
        setup.env("KUBECONFIG", "kubeconfig").env("WAKEGATE_THREADS", "1")
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.shared.change(change)
    }

    pub fn fail(&self, call: &str, fault: Fault) {
        self.change(|state| state.faults.insert(call.into(), fault));
    }

    pub fn clear_faults(&self) {
        self.change(|state| state.faults.clear());
    }

    pub fn count(&self, call: &str) -> usize {
        self.state().calls.iter().filter(|made| *made == call).count()
    }
}

/// What a request is about.
struct Target {
    verb: &'static str,
    /// The namespace or the name is empty if the path has none.
    key: Key,
    subresource: Option<String>,
    query: HashMap<String, String>,
}

impl Target {
    /// Returns `None` for a discovery request.
    fn of(request: &Request<Incoming>) -> Option<Self> {
        let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let rest = segments.get(if segments[0] == "api" { 2 } else { 3 }..)?;
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let query: HashMap<_, _> = form_urlencoded::parse(query).into_owned().collect();
        let verb = match *request.method() {
            Method::GET if query.contains_key("watch") => "watch",
            Method::GET if rest.len() == 1 => "list",
            Method::GET => "get",
            Method::PATCH => "patch",
            Method::POST => "create",
            _ => "delete",
        };
        let name = rest.get(1).copied().unwrap_or_default();
        let key = (rest.first()?.to_string(), namespace.into(), name.into());
        Some(Self { verb, key, subresource: rest.get(2).map(ToString::to_string), query })
    }

    fn call(&self) -> String {
        let subresource = self.subresource.as_ref().map(|name| format!("/{name}"));
        format!("{} {}{}", self.verb, self.key.0, subresource.unwrap_or_default())
    }

    fn selects(&self, plural: &str, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let labels: BTreeMap<_, _> =
            serde_json::from_value(metadata["labels"].clone()).unwrap_or_default();
        let selector = self.query.get("labelSelector").and_then(|text| Selector::parse(text));
        let name = self.query.get("fieldSelector").and_then(|f| f.strip_prefix("metadata.name="));
        plural == self.key.0
            && (self.key.1.is_empty() || metadata["namespace"] == *self.key.1)
            && selector.is_none_or(|selector| selector.matches(&labels))
            && name.is_none_or(|name| metadata["name"] == name)
    }
}

fn status(code: u16, call: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("this user cannot {call}")})
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.send_replace(());
        result
    }

    /// Waits until `look` finds something.
    async fn wait<T>(&self, mut look: impl FnMut(&State) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(found) = look(&self.state()) {
                return found;
            }
            changed.changed().await.unwrap();
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (target, path) = (Target::of(&request), request.uri().path().to_owned());
        let call = target.as_ref().map_or_else(|| format!("get {path}"), Target::call);
        let body = request.into_body().collect().await.map(|body| body.to_bytes());
        let body = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        self.state().calls.push(call.clone());
        let fault = self.wait(|state| {
            Some(state.faults.get(&call).copied()).filter(|fault| *fault != Some(Fault::Silence))
        });
        let answer = match (fault.await, target) {
            (Some(Fault::Status(code)), _) => Err(code),
            (_, None) => discovery(&path),
            (_, Some(target)) if target.verb == "watch" => return self.watch(target),
            (_, Some(target)) => self.change(|state| state.serve(&target, body)),
        };
        let (code, body) =
            answer.map_or_else(|code| (code, status(code, &call)), |body| (200, body));
        Response::builder().status(code).body(full(body.to_string())).unwrap()
    }

    fn watch(self: Arc<Self>, target: Target) -> Response<Body> {
        let from: usize = target.query["resourceVersion"].parse().unwrap();
        let next = async |(this, target, seen): (Arc<Self>, Target, usize)| {
            let line = |kind: &str, object: &Value| {
                json!({"type": kind, "object": object}).to_string() + "\n"
            };
            let events = this.wait(|state| match state.faults.get(&target.call()) {
                Some(Fault::Silence) => None,
                Some(Fault::Status(code)) => {
                    Some((line("ERROR", &status(*code, &target.call())), seen))
                }
                None => {
                    let events = state.store.log[seen..].iter();
                    let events =
                        events.filter(|event| target.selects(&event.plural, &event.object));
                    let lines: String =
                        events.map(|event| line(event.kind, &event.object)).collect();
                    (!lines.is_empty()).then_some((lines, state.store.log.len()))
                }
            });
            let (lines, seen) = events.await;
            Some((Ok(Frame::data(lines.into())), (this, target, seen)))
        };
        Response::new(StreamBody::new(stream::unfold((self, target, from), next)).boxed_unsync())
    }
}

fn discovery(path: &str) -> Result<Value, u16> {
    let resource = |name: &str, kind: &str| json!({"name": name, "singularName": "", "kind": kind, "namespaced": true, "verbs": []});
    match path.strip_prefix("/apis") {
        Some("") => {
            let versions = json!([{"groupVersion": HERDS, "version": "v1"}]);
            Ok(json!({"groups": [{"name": "example.com", "versions": versions}]}))
        }
        Some("/example.com/v1") => {
            let resources = [resource("herds", "Herd"), resource("herds/scale", "Scale")];
            Ok(json!({"groupVersion": HERDS, "resources": resources}))
        }
        _ => Err(404),
    }
}

impl State {
    fn serve(&mut self, target: &Target, mut body: Value) -> Result<Value, u16> {
        let Target { verb, key, subresource, .. } = target;
        let is_scale = subresource.as_deref() == Some("scale");
        let object = match *verb {
            "list" => {
                let all = self.store.objects.iter();
                let items = all.filter(|((plural, ..), object)| target.selects(plural, object));
                let items: Vec<_> = items.map(|(_, object)| object).collect();
                let version = self.store.log.len().to_string();
                json!({"metadata": {"resourceVersion": version}, "items": items})
            }
            "get" => self.store.objects.get(key).ok_or(404_u16)?.clone(),
            "patch" if is_scale => self.scale(key, &body)?,
            "patch" => self.store.patch(key, &body)?,
            "create" if key.0 == "events" => body,
            "create" => {
                body["kind"] = key.0.trim_end_matches('s').into();
                body["metadata"]["namespace"] = json!(key.1);
                if self.store.objects.contains_key(&key_of(&body)) {
                    return Err(409);
                }
                self.store.put(body)
            }
            _ => self.store.delete(key).ok_or(404_u16)?,
        };
        Ok(if is_scale { scale_of(&object) } else { object })
    }

    fn scale(&mut self, key: &Key, scale: &Value) -> Result<Value, u16> {
        let replicas = |object: &Value| object["spec"]["replicas"].as_u64().unwrap();
        let from = replicas(self.store.objects.get(key).ok_or(404_u16)?);
        let patch = json!({"metadata": scale["metadata"], "spec": scale["spec"]});
        let workload = self.store.patch(key, &patch)?;
        if replicas(&workload) < from {
            let pods = self.store.objects.iter().filter(|(of, _)| of.0 == "pods" && of.1 == key.1);
            let pods = pods.map(|(_, pod)| pod.clone()).collect();
            self.scale_downs.push(ScaleDown {
                namespace: key.1.clone(),
                to: replicas(&workload),
                pods,
            });
        }
        // An apply, which names its kind, adds a field manager and so always makes a new version.
        Ok(if scale["kind"] == "Scale" { self.store.put(workload) } else { workload })
    }
}
