//! A process's standard input: a pipe that never carries data.
//!
//! Some servers exit when their input ends, and some scripts go on only when it does. So the pipe
//! stays open, except that a start which takes long sees it end for a moment now and then, as if
//! someone pressed Ctrl-D.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use tokio::time::sleep;

const OPEN: Duration = Duration::from_secs(1);
/// A waiting reader sees the end only if it gets to run before the pipe is open again.
const CLOSED: Duration = Duration::from_millis(50);
/// A program that exits because its input has ended does so within this long.
const REACTION: Duration = Duration::from_secs(2);

pub struct Input {
    reader: PipeReader,
    writer: Option<OwnedFd>,
    last_end: Option<Instant>,
}

impl Input {
    /// Returns the program's end of the pipe too.
    pub fn open() -> io::Result<(Self, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        let theirs = reader.try_clone()?;
        Ok((Self { reader, writer: Some(writer.into()), last_end: None }, theirs))
    }

    pub fn has_just_ended(&self) -> bool {
        self.last_end.is_some_and(|at| at.elapsed() < REACTION)
    }

    /// Releases whatever waits for input, again and again while `is_starting`.
    pub async fn end_while(&mut self, is_starting: impl Fn() -> bool) -> Infallible {
        loop {
            sleep(OPEN).await;
            if !is_starting() {
                return std::future::pending().await;
            }
            (self.writer, self.last_end) = (None, Some(Instant::now()));
            sleep(CLOSED).await;
            // Only Linux can give a pipe a new writer. Elsewhere the input stays at its end.
            let path = format!("/proc/self/fd/{}", self.reader.as_raw_fd());
            self.writer = File::options().write(true).open(path).ok().map(OwnedFd::from);
        }
    }
}
