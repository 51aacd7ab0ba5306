//! The tower layers of the kube client. A call first waits for room at its priority, and is then
//! counted and sent.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::{Body, ClientBuilder, DynBody};
use kube::{Client, Config};
use tower::buffer::BufferLayer;
use tower::layer::layer_fn;
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::fair::FairSemaphore;

/// For each priority. The client speaks HTTP/1, so this also bounds its connections.
const CALLS_AT_ONCE: usize = 32;

type HttpService = BoxCloneService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// A request extension that selects the concurrency limit that applies to a call.
#[derive(Clone, Copy, Default)]
pub enum Priority {
    /// Writes of a scale have a limit of their own, so that no other call can delay a wake.
    Urgent,
    #[default]
    Normal,
    /// Watches and the pages of lists, which are limited by those who make them.
    Exempt,
}

/// These outlive a client, which is replaced when its credentials expire.
pub struct ConcurrencyLimits {
    urgent: FairSemaphore,
    normal: FairSemaphore,
}

impl Default for ConcurrencyLimits {
    fn default() -> Self {
        // A namespace whose admission webhook hangs must leave room for the others.
        let limit = || FairSemaphore::new(CALLS_AT_ONCE, CALLS_AT_ONCE / 2);
        Self { urgent: limit(), normal: limit() }
    }
}

/// Blocks while a credential plugin runs.
pub fn build_client(config: Config, limits: Arc<ConcurrencyLimits>) -> Result<Client, String> {
    let layers = ServiceBuilder::new()
        .layer(layer_fn(|inner| limit_concurrency(limits.clone(), inner)))
        .layer(layer_fn(count_calls))
        .layer(BoxCloneService::layer())
        // The layers above call the service later, so they need one that can be cloned.
        .layer(BufferLayer::new(1024));
    let builder = ClientBuilder::try_from(config).map_err(|error| error.to_string())?;
    Ok(builder.with_layer(&layers).build())
}

/// tower's own limit waits in `poll_ready`, where it cannot see the request's priority or
/// namespace, and where one call that waits would hold up all those behind it.
fn limit_concurrency(limits: Arc<ConcurrencyLimits>, inner: HttpService) -> HttpService {
    BoxCloneService::new(service_fn(move |request: Request<Body>| {
        let (limits, inner) = (limits.clone(), inner.clone());
        async move {
            let limit = match request.extensions().get().copied().unwrap_or_default() {
                Priority::Urgent => &limits.urgent,
                Priority::Normal => &limits.normal,
                Priority::Exempt => return inner.oneshot(request).await,
            };
            let namespace = namespace_in(request.uri().path()).to_owned();
            let permits = limit.acquire(&[&namespace]).await;
            let response = inner.oneshot(request).await?;
            // The call occupies its connection until the body has been read.
            let holding_permits = move |frame| {
                let _ = &permits;
                frame
            };
            Ok(response.map(|body| Box::new(body.map_frame(holding_permits)) as Box<DynBody>))
        }
    }))
}

fn count_calls(inner: HttpService) -> HttpService {
    BoxCloneService::new(service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        async move {
            let mut call = CountOnDrop { verb: verb(&request), status: None };
            inner.oneshot(request).await.inspect(|response| call.record(response.status()))
        }
    }))
}

/// Counting on drop includes the calls that time out or are cancelled.
struct CountOnDrop {
    verb: &'static str,
    status: Option<StatusCode>,
}

impl CountOnDrop {
    fn record(&mut self, status: StatusCode) {
        self.status = Some(status);
    }
}

impl Drop for CountOnDrop {
    fn drop(&mut self) {
        let code = self.status.as_ref().map_or("none", StatusCode::as_str).to_owned();
        metrics::counter!("wakegate_api_calls_total", "verb" => self.verb, "code" => code)
            .increment(1);
    }
}

/// The verb by which Kubernetes authorizes a request.
fn verb<B>(request: &Request<B>) -> &'static str {
    let mut query = request.uri().query().unwrap_or_default().split('&');
    match *request.method() {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if query.any(|pair| pair == "watch=true") => "watch",
        _ => match resource_segments(request.uri().path())[..] {
            [_] | ["namespaces", _, _] => "list",
            _ => "get",
        },
    }
}

/// Empty for a path that is in no namespace.
pub fn namespace_in(path: &str) -> &str {
    match resource_segments(path)[..] {
        ["namespaces", namespace, ..] => namespace,
        _ => "",
    }
}

/// The segments after `/api/<version>` or `/apis/<group>/<version>`.
fn resource_segments(path: &str) -> Vec<&str> {
    path.split('/').skip(if path.starts_with("/api/") { 3 } else { 4 }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_has_the_verb_that_kubernetes_gives_it() {
        for (uri, wanted) in [
            ("/apis", "get"),
            ("/apis/example.com/v1", "get"),
            ("/api/v1/pods?&limit=500", "list"),
            ("/api/v1/pods?&watch=true&resourceVersion=7", "watch"),
            ("/api/v1/namespaces/a/pods?labelSelector=watch%3Dtrue", "list"),
            ("/apis/apps/v1/namespaces/a/deployments", "list"),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", "get"),
        ] {
            assert_eq!(verb(&Request::get(uri).body(()).unwrap()), wanted, "{uri}");
        }
    }
}
