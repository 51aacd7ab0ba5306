//! The receive window of one HTTP/2 stream, which its reader can widen and narrow.
//!
//! h2 gives all streams of a connection the same window, and changes it only with new settings.
//! Those break streams: h2 applies them on their acknowledgement, which Go's client and Tomcat send
//! out of order with their data. So a window is narrowed here by not giving back what was read.
//!
//! h2 cannot widen one either. It is therefore set up with `STREAM_WINDOW`, while a client is told
//! only `FIRST_WINDOW`. The difference is granted stream by stream, in frames written past h2.

#[cfg(test)]
mod tests;

use std::rc::Rc;

use h2::RecvStream;

use super::buffered_io::FrameQueue;
use super::pressure::PodStream;
use super::{FIRST_WINDOW, MIN_WINDOW, STREAM_WINDOW};

const FRAME_HEADER: usize = 9;
const WINDOW_UPDATE: u8 = 8;
const SETTINGS_INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
/// Padding takes up to this much window in each frame.
const MAX_PADDING: u32 = 256;

pub struct ReceiveWindow {
    /// The sender is kept this far ahead of the reader.
    target: u32,
    /// h2 enforces this window, so the target is never more.
    widest: u32,
    /// This much has arrived unread, or may still arrive. A sender that overruns makes it negative.
    open: i64,
    /// h2 believes that the sender has been granted this much more than it has.
    ungranted: u32,
    /// h2 would give padding back too late for a sender that has less window than h2 believes.
    padding: u32,
    has_read: bool,
    frames: Option<Rc<FrameQueue>>,
    _pod_stream: Option<PodStream>,
}

impl ReceiveWindow {
    /// The connection's settings must have passed through [`announce_first_window`].
    pub fn for_client(frames: Rc<FrameQueue>) -> Self {
        let ungranted = STREAM_WINDOW - FIRST_WINDOW;
        Self { widest: STREAM_WINDOW, ungranted, frames: Some(frames), ..Self::new(FIRST_WINDOW) }
    }

    pub(super) fn for_pod(window: u32) -> Self {
        Self { _pod_stream: Some(PodStream::count()), ..Self::new(window) }
    }

    fn new(window: u32) -> Self {
        let (ungranted, padding, has_read, frames, _pod_stream) = Default::default();
        let (target, widest, open) = (window, window, window.into());
        Self { target, widest, open, ungranted, padding, has_read, frames, _pod_stream }
    }

    /// This takes effect as the body is read.
    pub fn set_target(&mut self, target: u32) {
        self.target = target.min(self.widest);
    }

    /// Returns the most that can be waiting in memory before the reader is heard from again.
    pub fn open(&self) -> u64 {
        self.open.try_into().unwrap_or(0)
    }

    pub(super) fn on_data(&mut self, length: usize) {
        self.open -= length as i64;
        self.has_read = true;
        self.padding = if self.ungranted > 0 { self.padding + MAX_PADDING } else { 0 };
    }

    /// Brings the sender's window back up to the target.
    pub(super) fn refill(&mut self, stream: &mut RecvStream) -> Result<(), h2::Error> {
        let wanted = (self.target + self.padding).min(self.widest);
        let mut missing = u32::try_from(i64::from(wanted) - self.open).unwrap_or(0);
        if let Some(frames) = self.frames.as_ref().filter(|_| self.ungranted > 0) {
            if missing < MIN_WINDOW / 2 {
                return Ok(());
            }
            let increment = missing.min(self.ungranted);
            frames.push(&window_update(stream.stream_id().as_u32(), increment));
            self.ungranted -= increment;
            self.open += i64::from(increment);
            missing -= increment;
        }
        // h2 puts off small updates, and looks at them again only in this call. So it is made after
        // every read, even with nothing to add.
        if std::mem::take(&mut self.has_read) || missing > 0 {
            stream.flow_control().release_capacity(missing as usize)?;
            self.open += i64::from(missing);
        }
        Ok(())
    }
}

/// Puts `FIRST_WINDOW` in the SETTINGS frame with which a server begins its connection.
pub fn announce_first_window(frames: &mut [u8]) {
    let Some((header, rest)) = frames.split_first_chunk_mut::<FRAME_HEADER>() else { return };
    let length = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
    for setting in rest.as_chunks_mut::<6>().0.iter_mut().take(length / 6) {
        if setting.starts_with(&SETTINGS_INITIAL_WINDOW_SIZE) {
            setting[2..].copy_from_slice(&FIRST_WINDOW.to_be_bytes());
        }
    }
}

fn window_update(stream: u32, increment: u32) -> [u8; FRAME_HEADER + 4] {
    let mut frame = [0, 0, 4, WINDOW_UPDATE, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    frame[5..FRAME_HEADER].copy_from_slice(&stream.to_be_bytes());
    frame[FRAME_HEADER..].copy_from_slice(&increment.to_be_bytes());
    frame
}
