//! Counts the memory of one body on its way through, and paces its sender.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use hyper::body::{Body, Frame};

use super::{LazyCharge, SMALL, is_throttled};
use crate::proxy::budget::{Account, Charge};
use crate::upstream::{BodyError, FIRST_WINDOW, IncomingBody, MIN_WINDOW, STREAM_WINDOW};

/// A sender that delivers this much without a pause has use for a wide window.
const BULK_BYTES: u64 = 8 << 10;
/// A throttled body is read again once no more than this waits for its receiver.
const LOW_WATER: u64 = 4 << 10;

#[derive(Default)]
pub struct BodyMeter {
    /// This pays for what the sender's connection has buffered, or has been allowed to.
    unread: LazyCharge,
    length: Option<u64>,
    /// An upload is about to fill its window. A response, a gRPC call or a tunnel may idle.
    fills_window: bool,
    read: u64,
    largest_chunk: u64,
    /// These are the bytes since the sender last paused, and those before that pause.
    burst: u64,
    last_burst: u64,
    passed_on: u64,
    queue: Option<Arc<Queue>>,
}

/// The chunks that the receiver's connection has taken and not yet written.
#[derive(Default)]
struct Queue {
    bytes: AtomicU64,
    reader: AtomicWaker,
}

impl BodyMeter {
    pub fn for_upload(length: Option<u64>, may_idle: bool) -> Self {
        Self { length, fills_window: !may_idle, ..Self::default() }
    }

    /// Counts the window of a response that an HTTP/2 pod has yet to send.
    pub fn expect_response(&mut self, account: &Arc<Account>) {
        self.unread.set(account, SMALL);
    }

    pub fn poll_frame(
        &mut self,
        account: &Arc<Account>,
        body: &mut IncomingBody,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(window) = body.window() {
            window.set_target(match is_throttled(account) {
                true => MIN_WINDOW,
                false if self.is_bulk() => STREAM_WINDOW,
                false => FIRST_WINDOW,
            });
        }
        let frame = Pin::new(&mut *body).poll_frame(cx);
        match &frame {
            Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                let length = frame.data_ref().map_or(0, Bytes::len) as u64;
                (self.read, self.burst) = (self.read + length, self.burst + length);
                self.largest_chunk = self.largest_chunk.max(length);
                self.count_unread(account, body, self.read > SMALL);
            }
            Poll::Ready(_) => self.unread.set(account, 0),
            Poll::Pending => {
                if self.burst > 0 {
                    self.last_burst = std::mem::take(&mut self.burst);
                }
                self.count_unread(account, body, false);
            }
        }
        frame
    }

    /// `may_lag` says that the reader may not be back before the sender has used up its window.
    pub fn count_unread(&mut self, account: &Arc<Account>, body: &mut IncomingBody, may_lag: bool) {
        let bytes = match body.is_end_stream() {
            true => 0,
            // For HTTP/1, hyper has a read buffer and one chunk read ahead.
            false => body.window().map_or(2 * self.largest_chunk, |window| window.open()),
        };
        let left = self.length.map_or(u64::MAX, |length| length.saturating_sub(self.read));
        let is_quiet = !(may_lag || self.fills_window || self.is_bulk());
        self.unread.set(account, bytes.min(if is_quiet { left.min(SMALL) } else { left }));
    }

    fn is_bulk(&self) -> bool {
        self.burst.max(self.last_burst) >= BULK_BYTES || self.length > Some(FIRST_WINDOW.into())
    }

    /// This is ready when another chunk may be passed on. Left alone, the receiver's connection
    /// would queue several.
    pub fn poll_room(&self, account: &Account, cx: &Context<'_>) -> Poll<()> {
        match &self.queue {
            Some(queue) if is_throttled(account) && queue.bytes.load(Relaxed) > LOW_WATER => {
                // Chunks are dropped on this thread, so none can go between the check and this.
                queue.reader.register(cx.waker());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    /// Has a chunk counted until the receiver's connection has written and dropped it.
    pub fn pass_on(&mut self, account: &Arc<Account>, data: Bytes) -> Bytes {
        let length = data.len() as u64;
        self.passed_on += length;
        if self.passed_on <= SMALL {
            return data;
        }
        let queue = self.queue.get_or_insert_default().clone();
        queue.bytes.fetch_add(length, Relaxed);
        Bytes::from_owner(QueuedChunk { data, queue, _charge: account.charge(length) })
    }
}

struct QueuedChunk {
    data: Bytes,
    queue: Arc<Queue>,
    _charge: Charge,
}

impl AsRef<[u8]> for QueuedChunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for QueuedChunk {
    fn drop(&mut self) {
        let length = self.data.len() as u64;
        if self.queue.bytes.fetch_sub(length, Relaxed) - length <= LOW_WATER {
            self.queue.reader.wake();
        }
    }
}
