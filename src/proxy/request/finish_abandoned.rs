//! With `finishAbandoned`, a request goes on after its client has left. That is for apps that
//! cannot cancel: the pod is still busy with the request, so the request must keep its permit.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::send::UpstreamRequest;
use crate::gate::Outcome;

/// If `at_pod` is given, `future` runs on a task of its own, which outlives the returned future for
/// as long as that flag is set.
pub fn boxed<T: 'static>(
    future: impl Future<Output = T> + 'static,
    at_pod: Option<Rc<Cell<bool>>>,
) -> LocalBoxFuture<'static, T> {
    match at_pod {
        Some(at_pod) => Box::pin(shield(future, at_pod)),
        None => Box::pin(future),
    }
}

async fn shield<T: 'static>(
    future: impl Future<Output = T> + 'static,
    at_pod: Rc<Cell<bool>>,
) -> T {
    let (mut sender, receiver) = oneshot::channel();
    spawn_local(async move {
        let mut future = pin!(future);
        let finished = poll_fn(|cx| {
            let abandoned = sender.poll_closed(cx).is_ready();
            if (at_pod.get() || !abandoned)
                && let Poll::Ready(output) = future.as_mut().poll(cx)
            {
                return Poll::Ready(Some(output));
            }
            if abandoned && !at_pod.get() { Poll::Ready(None) } else { Poll::Pending }
        });
        if let Some(output) = finished.await {
            _ = sender.send(output);
        }
    });
    match receiver.await {
        Ok(output) => output,
        // The thread is stopping.
        Err(_) => pending().await,
    }
}

/// Reads a response to its end. One that never ends is dropped after the `responseStart` timeout.
pub fn drain(mut upstream: Box<UpstreamRequest>) {
    upstream.guard.outcome = Some(Outcome::Cancelled);
    let limit = upstream.timers.timeouts.response_start;
    spawn_local(timeout(limit, async move {
        while let Some(Ok(_)) = poll_fn(|cx| upstream.poll_body(cx)).await {}
    }));
}
