//! Renders a page whose cost grows with the number of Apps, once for all waiting requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};

use super::documents::{DocumentBody, Documents};
use crate::panics::OnPanic;
use crate::sync::lock;

/// Renders the page for a query string.
type Render = dyn Fn(&str) -> Option<String> + Send + Sync;

#[derive(Default)]
pub struct Renderer {
    waiters: Mutex<VecDeque<Waiter>>,
    filled: Notify,
}

struct Waiter {
    query: String,
    reply: oneshot::Sender<DocumentBody>,
}

impl Renderer {
    pub fn spawn(render: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Arc<Self> {
        let renderer = Arc::<Self>::default();
        tokio::spawn(renderer.clone().run(Arc::new(render)));
        renderer
    }

    /// Returns the page as of some moment after this call, or `None` if it could not be rendered.
    pub async fn get(&self, query: &str) -> Option<DocumentBody> {
        let (reply, body) = oneshot::channel();
        lock(&self.waiters).retain(|waiter| !waiter.reply.is_closed());
        lock(&self.waiters).push_back(Waiter { query: query.into(), reply });
        self.filled.notify_one();
        body.await.ok()
    }

    /// Takes the oldest query that somebody still waits for, together with all its waiters.
    fn pop(&self) -> Option<(String, VecDeque<Waiter>)> {
        let mut waiters = lock(&self.waiters);
        waiters.retain(|waiter| !waiter.reply.is_closed());
        let query = waiters.front()?.query.clone();
        let (batch, rest) = waiters.drain(..).partition(|waiter| waiter.query == query);
        *waiters = rest;
        Some((query, batch))
    }

    async fn run(self: Arc<Self>, render: Arc<Render>) {
        let mut documents = Documents::default();
        loop {
            let Some((query, batch)) = self.pop() else {
                self.filled.notified().await;
                continue;
            };
            // With thousands of Apps, rendering on this thread would delay the probes.
            let render = render.clone();
            let work = move || OnPanic::Contain.during(|| render(&query));
            if let Ok(Some(text)) = tokio::task::spawn_blocking(work).await {
                let document = documents.add(text);
                for waiter in batch {
                    let _left_meanwhile = waiter.reply.send(document.body());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use http_body_util::BodyExt;
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn those_who_come_during_a_render_share_the_next_and_those_who_leave_cost_none() {
        let (began, mut beginnings) = mpsc::unbounded_channel();
        let (finish, texts) = std::sync::mpsc::channel::<&str>();
        let texts = Mutex::new(texts);
        let renderer = Renderer::spawn(move |query| {
            began.send(query.to_owned()).unwrap();
            lock(&texts).recv().ok().map(Into::into)
        });
        let read = async |query| {
            let body = renderer.get(query).await.unwrap();
            body.collect().await.unwrap().to_bytes()
        };

        let mut first = Box::pin(read("a"));
        assert!((&mut first).now_or_never().is_none());
        assert_eq!(beginnings.recv().await.unwrap(), "a");
        for query in 0..500 {
            assert!(renderer.get(&query.to_string()).now_or_never().is_none());
        }
        let mut later = Box::pin(join_all(["a", "b", "a"].map(read)));
        assert!((&mut later).now_or_never().is_none());

        ["old", "new", "other"].into_iter().for_each(|text| finish.send(text).unwrap());
        drop(finish);
        assert_eq!(first.await, "old");
        assert_eq!(later.await, ["new", "other", "new"]);
        assert_eq!(beginnings.len(), 2);
    }
}
