//! Hands lines to a thread that writes them, so that a stalled reader holds up nothing else.
//!
//! tracing-appender does not fit: when a flush at exit times out, it says so on standard output,
//! and so blocks on a stream that may have stalled too.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use metrics::Counter;

/// The most bytes in the queue. Later lines are dropped.
const MAX_QUEUED: usize = 8 << 20;
/// A shorter line counts as this many bytes, so that at most 16,384 lines wait.
const MIN_SIZE: usize = 512;
/// A write of this size to a pipe is atomic, so lines do not mix with those of another writer.
const BATCH_BYTES: usize = 4096;
/// A reader that takes longer over half of a full queue is not waited for.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(500);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

pub struct Writer {
    queue: Sender<Vec<u8>>,
    /// This is the size of the lines that are queued or being written.
    pending: Arc<AtomicUsize>,
    /// The reader has failed to catch up, and has not emptied the queue since.
    lagging: AtomicBool,
    dropped: Counter,
}

impl Writer {
    /// `name` is that of the thread.
    pub fn start(
        name: &str,
        output: impl Write + Send + 'static,
        dropped: Counter,
    ) -> io::Result<Self> {
        Self::batching(name, output, dropped, Duration::ZERO)
    }

    /// Collects lines for `delay` before a write, so that the thread is not woken for each one.
    pub fn batching(
        name: &str,
        output: impl Write + Send + 'static,
        dropped: Counter,
        delay: Duration,
    ) -> io::Result<Self> {
        let (queue, lines) = channel();
        let (pending, lagging) = <(Arc<AtomicUsize>, AtomicBool)>::default();
        let writer = Self { queue, pending: pending.clone(), lagging, dropped: dropped.clone() };
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(move || write_all(&lines, output, delay, &pending, &dropped))?;
        Ok(writer)
    }

    /// Never waits.
    pub fn send(&self, line: Vec<u8>) {
        let size = size(&line);
        if self.pending.fetch_add(size, Relaxed) >= MAX_QUEUED || self.queue.send(line).is_err() {
            self.pending.fetch_sub(size, Relaxed);
            self.dropped.increment(1);
        }
    }

    /// Waits for room as long as the reader is quick, so that a burst into a file loses nothing.
    pub fn send_with_backpressure(&self, line: Vec<u8>) {
        let pending = self.pending.load(Relaxed);
        if pending == 0 {
            self.lagging.store(false, Relaxed);
        // The wait begins short of the limit, to leave room for other threads' lines.
        } else if pending >= MAX_QUEUED / 8 * 7
            && !self.lagging.load(Relaxed)
            && !self.drains_to(MAX_QUEUED / 2, CATCH_UP_TIMEOUT)
        {
            self.lagging.store(true, Relaxed);
        }
        self.send(line);
    }

    pub fn flush(&self) {
        self.drains_to(0, FLUSH_TIMEOUT);
    }

    fn drains_to(&self, size: usize, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        while self.pending.load(Relaxed) > size {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }
}

/// Each write must be whole lines, as those of tracing are.
impl Write for &Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn size(line: &[u8]) -> usize {
    line.len().max(MIN_SIZE)
}

fn write_all(
    lines: &Receiver<Vec<u8>>,
    mut output: impl Write,
    delay: Duration,
    pending: &AtomicUsize,
    dropped: &Counter,
) {
    while let Ok(first) = lines.recv() {
        std::thread::sleep(delay);
        let mut waiting = std::iter::once(first).chain(lines.try_iter()).peekable();
        while let Some(mut batch) = waiting.next() {
            let (mut count, mut total) = (1, size(&batch));
            while let Some(line) = waiting.next_if(|line| batch.len() + line.len() <= BATCH_BYTES) {
                batch.extend_from_slice(&line);
                (count, total) = (count + 1, total + size(&line));
            }
            if output.write_all(&batch).is_err() {
                dropped.increment(count);
            }
            pending.fetch_sub(total, Relaxed);
        }
    }
}
