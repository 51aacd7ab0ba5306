//! A process's standard input: a pipe that never carries data.
//!
//! Some servers exit when their input ends, and some scripts go on only when it does. So the pipe
//! stays open, except that a start which takes long sees it end for a moment now and then, as if
//! someone pressed Ctrl-D.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use tokio::time::sleep;

const OPEN: Duration = Duration::from_secs(1);
/// A waiting reader sees the end only if it gets to run before the pipe is open again.
const CLOSED: Duration = Duration::from_millis(50);

pub struct Input {
    reader: PipeReader,
    writer: Option<OwnedFd>,
    /// Whether the program may have seen its input end.
    pub has_ended: bool,
}

impl Input {
    /// Returns the program's end of the pipe too.
    pub fn open() -> io::Result<(Self, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        let theirs = reader.try_clone()?;
        Ok((Self { reader, writer: Some(writer.into()), has_ended: false }, theirs))
    }

    /// Releases whatever waits for input, again and again while `is_starting`.
    pub async fn end_while(&mut self, is_starting: impl Fn() -> bool) -> Infallible {
        loop {
            sleep(OPEN).await;
            if !is_starting() {
                return std::future::pending().await;
            }
            (self.writer, self.has_ended) = (None, true);
            sleep(CLOSED).await;
            // Only Linux can give a pipe a new writer. Elsewhere the input stays at its end.
            let path = format!("/proc/self/fd/{}", self.reader.as_raw_fd());
            self.writer = File::options().write(true).open(path).ok().map(OwnedFd::from);
        }
    }
}
