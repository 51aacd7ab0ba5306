//! How much a peer may send ahead where no App is known: in one read of a socket, and on the
//! streams of a new HTTP/2 connection to a pod.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use super::{FIRST_WINDOW, MIN_WINDOW, STREAM_WINDOW};

/// How full the memory budget was when this thread last looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryPressure {
    Low,
    High,
    Critical,
}

thread_local! {
    static PRESSURE: Cell<MemoryPressure> = const { Cell::new(MemoryPressure::Low) };
    static POD_STREAMS: Cell<u64> = const { Cell::new(0) };
    static MAX_WIDE_POD_STREAMS: Cell<u64> = const { Cell::new(256) };
}

impl MemoryPressure {
    pub fn on_thread() -> Self {
        PRESSURE.get()
    }

    pub fn set_for_thread(self) {
        PRESSURE.set(self);
    }
}

/// Limits what the widest windows of this thread's streams to pods add up to.
pub fn set_pod_window_total(bytes: u64) {
    MAX_WIDE_POD_STREAMS.set(bytes / u64::from(STREAM_WINDOW));
}

/// Returns the window for a new stream to a pod. The size of its response is not known yet, so the
/// number of streams has to narrow it too.
pub(super) fn pod_window() -> u32 {
    let (streams, wide) = (POD_STREAMS.get(), MAX_WIDE_POD_STREAMS.get());
    match PRESSURE.get() {
        MemoryPressure::Low if streams < wide => STREAM_WINDOW,
        MemoryPressure::Low | MemoryPressure::High if streams < 4 * wide => FIRST_WINDOW,
        _ => MIN_WINDOW,
    }
}

/// Counts a stream to a pod until it is dropped.
pub(super) struct PodStream(());

impl PodStream {
    pub fn count() -> Self {
        POD_STREAMS.set(POD_STREAMS.get() + 1);
        Self(())
    }
}

impl Drop for PodStream {
    fn drop(&mut self) {
        POD_STREAMS.set(POD_STREAMS.get() - 1);
    }
}

/// Returns the most to read at once from an HTTP/1 peer. hyper doubles its buffer whenever a read
/// fills it, so each limit is just below a power of two.
pub fn read_limit() -> usize {
    match PRESSURE.get() {
        MemoryPressure::Low => usize::MAX,
        MemoryPressure::High => (32 << 10) - 1,
        MemoryPressure::Critical => (8 << 10) - 1,
    }
}

/// Returns the most to copy into a connection's own buffers. The budget does not count those, and
/// they stay full for as long as the peer does not read.
pub fn write_limit() -> usize {
    match PRESSURE.get() {
        MemoryPressure::Low => usize::MAX,
        _ => 16 << 10,
    }
}

pub fn poll_read_at_most(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
    limit: usize,
) -> Poll<io::Result<()>> {
    if buf.remaining() <= limit {
        return Pin::new(stream).poll_read(cx, buf);
    }
    let mut part = ReadBuf::new(buf.initialize_unfilled_to(limit));
    ready!(Pin::new(stream).poll_read(cx, &mut part))?;
    let count = part.filled().len();
    buf.advance(count);
    Poll::Ready(Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_for_pods_narrow_with_the_number_of_streams_and_with_pressure() {
        set_pod_window_total(2 * u64::from(STREAM_WINDOW));
        let open = |_| (pod_window(), PodStream::count());
        let (windows, streams): (Vec<_>, Vec<_>) = (0..9).map(open).unzip();
        assert_eq!(windows, [&[STREAM_WINDOW; 2][..], &[FIRST_WINDOW; 6], &[MIN_WINDOW]].concat());
        drop(streams);
        assert_eq!(pod_window(), STREAM_WINDOW);
        MemoryPressure::High.set_for_thread();
        assert_eq!(pod_window(), FIRST_WINDOW);
        MemoryPressure::Critical.set_for_thread();
        assert_eq!(pod_window(), MIN_WINDOW);
    }
}
