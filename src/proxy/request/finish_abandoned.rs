//! Seeing a request through after its client has left, for apps that cannot cancel. Its pod is
//! still busy with it, so it keeps its permit.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::send::UpstreamRequest;
use crate::gate::Outcome;

/// Runs `answer` on a task of its own, which outlives the returned future while `at_pod` is set.
pub(crate) async fn shield<T: 'static>(
    answer: impl Future<Output = T> + 'static,
    at_pod: Rc<Cell<bool>>,
) -> T {
    let (mut sender, receiver) = oneshot::channel();
    spawn_local(async move {
        let mut answer = pin!(answer);
        let answered = poll_fn(|cx| {
            let abandoned = sender.poll_closed(cx).is_ready();
            if (at_pod.get() || !abandoned)
                && let Poll::Ready(answer) = answer.as_mut().poll(cx)
            {
                return Poll::Ready(Some(answer));
            }
            if abandoned && !at_pod.get() { Poll::Ready(None) } else { Poll::Pending }
        });
        if let Some(answer) = answered.await {
            _ = sender.send(answer);
        }
    });
    match receiver.await {
        Ok(answer) => answer,
        // The thread is stopping.
        Err(_) => pending().await,
    }
}

/// Reads an answer to its end. An endless one is given as long as an answer has to begin.
pub(crate) fn drain(mut exchange: Box<UpstreamRequest>) {
    exchange.guard.outcome = Some(Outcome::Cancelled);
    let limit = exchange.timeouts().response_start;
    spawn_local(timeout(limit, async move {
        while let Some(Ok(_)) = poll_fn(|cx| exchange.poll_body(cx)).await {}
    }));
}
