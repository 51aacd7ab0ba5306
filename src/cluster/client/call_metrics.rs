//! A tower layer on the kube client that counts every call by verb and status code.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use tower::Service;

pub struct CountCalls<S>(pub S);

impl<S, In, Out> Service<Request<In>> for CountCalls<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let mut call = CountOnDrop { verb: verb(&request), status: None };
        let response = self.0.call(request);
        Box::pin(async move {
            let response = response.await?;
            call.status = Some(response.status());
            drop(call);
            Ok(response)
        })
    }
}

/// Counting on drop includes the calls that time out or are cancelled.
struct CountOnDrop {
    verb: &'static str,
    status: Option<StatusCode>,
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

/// Returns an empty string for a path that is in no namespace.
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
