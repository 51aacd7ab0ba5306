//! Rendered pages that clients are reading, with a bound on the memory that slow clients can hold.

use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::Instant;

use crate::sync::lock;

/// This many versions of a page are kept whatever their size, so that two Prometheus servers and a
/// person never cut each other off.
const ALWAYS_KEPT: usize = 3;
/// Further versions are kept while all together take no more than this.
const MAX_BYTES: usize = 8 << 20;
const CHUNK_BYTES: usize = 32 << 10;
/// A document that nobody has read from for this long is the first to be discarded.
const STALLED_AFTER: Duration = Duration::from_secs(2);

/// The versions of one page that clients have yet to read to the end.
#[derive(Default)]
pub struct Documents(Vec<Weak<Document>>);

pub struct Document {
    length: usize,
    state: Mutex<State>,
}

struct State {
    /// `None` once the document has been discarded.
    text: Option<String>,
    /// The position of its fastest reader.
    furthest: usize,
    last_read: Instant,
}

/// One client's response body, which is a position in a shared document.
pub struct DocumentBody {
    document: Arc<Document>,
    position: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the answer was read too slowly, and has made room for a newer one")]
pub struct Discarded;

impl Documents {
    /// Makes room by discarding the documents whose readers have stalled or have read least.
    pub fn add(&mut self, mut text: String) -> Arc<Document> {
        text.shrink_to_fit();
        let mut kept: Vec<_> = self.0.iter().filter_map(Weak::upgrade).collect();
        kept.sort_by_cached_key(|document| {
            let state = lock(&document.state);
            (state.last_read.elapsed() < STALLED_AFTER, state.furthest)
        });
        let mut bytes = text.len() + kept.iter().map(|document| document.length).sum::<usize>();
        while kept.len() >= ALWAYS_KEPT && bytes > MAX_BYTES {
            let slowest = kept.remove(0);
            lock(&slowest.state).text = None;
            bytes -= slowest.length;
        }

        let length = text.len();
        let state = Mutex::new(State { text: Some(text), furthest: 0, last_read: Instant::now() });
        let document = Arc::new(Document { length, state });
        self.0 = kept.iter().chain([&document]).map(Arc::downgrade).collect();
        document
    }
}

impl Document {
    pub fn body(self: &Arc<Self>) -> DocumentBody {
        DocumentBody { document: self.clone(), position: 0 }
    }
}

impl DocumentBody {
    /// The chunk is a copy, because a slice in a stalled connection would keep the whole text alive.
    fn next_chunk(&mut self) -> Result<Bytes, Discarded> {
        let end = self.document.length.min(self.position + CHUNK_BYTES);
        let mut state = lock(&self.document.state);
        let text = state.text.as_ref().ok_or(Discarded)?;
        let chunk = Bytes::copy_from_slice(&text.as_bytes()[self.position..end]);
        self.position = end;
        state.furthest = state.furthest.max(end);
        state.last_read = Instant::now();
        Ok(chunk)
    }
}

impl Body for DocumentBody {
    type Data = Bytes;
    type Error = Discarded;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Discarded>>> {
        Poll::Ready((!self.is_end_stream()).then(|| self.next_chunk().map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.position == self.document.length
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.document.length - self.position) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(documents: &mut Documents, length: usize, chunks_read: usize) -> DocumentBody {
        let mut body = documents.add("x".repeat(length)).body();
        (0..chunks_read).for_each(|_| drop(body.next_chunk().unwrap()));
        body
    }

    #[tokio::test(start_paused = true)]
    async fn clients_that_never_read_make_room_and_one_that_reads_is_served() {
        let mut documents = Documents::default();
        let mut stalled = add(&mut documents, MAX_BYTES, 100);
        tokio::time::advance(STALLED_AFTER).await;
        let mut reading = add(&mut documents, MAX_BYTES, 10);
        let mut unread: Vec<_> = (0..10).map(|_| add(&mut documents, MAX_BYTES, 4)).collect();
        assert!(reading.next_chunk().is_ok() && stalled.next_chunk().is_err());
        let kept = unread.iter_mut().filter_map(|body| body.next_chunk().ok());
        assert_eq!(kept.count(), ALWAYS_KEPT - 1);
    }

    #[tokio::test]
    async fn small_documents_are_all_kept() {
        let mut documents = Documents::default();
        let mut unread: Vec<_> = (0..64).map(|_| add(&mut documents, 100_000, 0)).collect();
        assert!(unread.iter_mut().all(|body| body.next_chunk().is_ok()));
    }
}
