//! Hands lines to a thread that writes them, so that a stalled reader never holds up traffic.
//!
//! tracing-appender, which the main log uses, does not fit: when a flush at exit times out, it says
//! so on standard output, and so blocks on the very stream that has stalled.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use metrics::{Counter, counter};

/// The most lines in the queue, which is 5 MB at the usual 300 bytes. Later ones are dropped.
const MAX_QUEUED: usize = 16_384;
/// A write of this size to a pipe is atomic, so lines do not mix with those of another writer.
const BATCH_BYTES: usize = 4096;
/// How long lines are collected before a write, so that the thread is not woken for each one.
const BATCH_DELAY: Duration = Duration::from_millis(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Writer {
    queue: SyncSender<String>,
    /// This counts the lines that are queued or being written.
    pending: Arc<AtomicU64>,
    dropped: Counter,
}

impl Writer {
    pub fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let (queue, lines) = sync_channel(MAX_QUEUED);
        let dropped = counter!("wakegate_access_log_dropped_total");
        let pending = Arc::<AtomicU64>::default();
        let writer = Self { queue, pending: pending.clone(), dropped: dropped.clone() };
        let thread = std::thread::Builder::new().name("access-log".into());
        thread.spawn(move || write_all(&lines, output, &pending, &dropped))?;
        Ok(writer)
    }

    pub fn send(&self, line: String) {
        self.pending.fetch_add(1, Relaxed);
        if self.queue.try_send(line).is_err() {
            self.pending.fetch_sub(1, Relaxed);
            self.dropped.increment(1);
        }
    }

    pub fn flush(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while self.pending.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(BATCH_DELAY);
        }
    }
}

fn write_all(
    lines: &Receiver<String>,
    mut output: impl Write,
    pending: &AtomicU64,
    dropped: &Counter,
) {
    while let Ok(first) = lines.recv() {
        std::thread::sleep(BATCH_DELAY);
        let mut waiting = std::iter::once(first).chain(lines.try_iter()).peekable();
        while let Some(mut batch) = waiting.next() {
            let mut count = 1;
            while let Some(line) = waiting.next_if(|line| batch.len() + line.len() <= BATCH_BYTES) {
                batch += &line;
                count += 1;
            }
            if output.write_all(batch.as_bytes()).is_err() {
                dropped.increment(count);
            }
            pending.fetch_sub(count, Relaxed);
        }
    }
}
