//! Copies the bytes of a tunnel.
//!
//! Tunnels are many and mostly quiet, so unlike `tokio::io::copy` they share their thread's buffer.
//! Each keeps only the bytes that its receiver could not take at once.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::budget::{Account, Charge};
use super::memory;
use crate::upstream::poll_write_all;

/// A throttled tunnel reads, and so may have to keep, no more than this at a time.
const SMALL_READ: usize = 8 << 10;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 128 << 10]);
}

/// This ends once both sides have closed, or either fails.
pub fn copy_bidirectional(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    pod: &mut (impl AsyncRead + AsyncWrite + Unpin),
    account: &Arc<Account>,
) -> impl Future<Output = io::Result<()>> {
    let (mut up, mut down, mut up_first) = (Direction::default(), Direction::default(), false);
    poll_fn(move |cx| {
        // A busy direction uses up the task's budget, so the two take turns at going first.
        up_first = !up_first;
        let (first, second) = match up_first {
            true => (up.poll(cx, client, pod, account)?, down.poll(cx, pod, client, account)?),
            false => (down.poll(cx, pod, client, account)?, up.poll(cx, client, pod, account)?),
        };
        if first.is_ready() { second.map(Ok) } else { Poll::Pending }
    })
}

#[derive(Default)]
struct Direction {
    unsent: Option<(Bytes, Charge)>,
    phase: Phase,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Reading,
    Writing,
    Closing,
    Closed,
}

impl Direction {
    /// This is ready once `from` has ended and `to` has been told so.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
        account: &Arc<Account>,
    ) -> Poll<io::Result<()>> {
        let mut to = Pin::new(to);
        loop {
            self.phase = match self.phase {
                Phase::Reading => ready!(BUFFER.with_borrow_mut(|buffer| {
                    let size =
                        if memory::is_throttled(account) { SMALL_READ } else { buffer.len() };
                    let mut chunk = ReadBuf::new(&mut buffer[..size]);
                    ready!(Pin::new(&mut *from).poll_read(cx, &mut chunk))?;
                    let mut chunk = chunk.filled();
                    if chunk.is_empty() {
                        return Poll::Ready(io::Result::Ok(Phase::Closing));
                    }
                    if poll_write_all(cx, to.as_mut(), &mut chunk)?.is_pending() {
                        let charge = account.charge(chunk.len() as u64);
                        self.unsent = Some((Bytes::copy_from_slice(chunk), charge));
                    }
                    Poll::Ready(Ok(Phase::Writing))
                }))?,
                Phase::Writing => {
                    if let Some((unsent, _)) = &mut self.unsent {
                        ready!(poll_write_all(cx, to.as_mut(), unsent))?;
                        self.unsent = None;
                    }
                    ready!(to.as_mut().poll_flush(cx))?;
                    Phase::Reading
                }
                Phase::Closing => {
                    ready!(to.as_mut().poll_shutdown(cx))?;
                    Phase::Closed
                }
                Phase::Closed => return Poll::Ready(Ok(())),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, join, repeat, sink};

    use super::*;
    use crate::app::AppId;
    use crate::proxy::budget::Budget;

    #[tokio::test]
    async fn a_direction_that_never_pauses_does_not_hold_up_the_other() {
        let account = Budget::new(1 << 30).account(&AppId::new("default", "shop"));
        for client_is_busy in [true, false] {
            let ((to_busy, mut heard), (mut said, from_quiet)) = (duplex(16), duplex(16));
            said.write_all(b"stop").await.unwrap();
            let mut busy = join(repeat(0).take(1 << 28), to_busy);
            let mut quiet = join(from_quiet, sink());
            let tunnel = async {
                match client_is_busy {
                    true => copy_bidirectional(&mut busy, &mut quiet, &account).await,
                    false => copy_bidirectional(&mut quiet, &mut busy, &account).await,
                }
            };
            // The test shares its task with the tunnel, so this read must not need the task's
            // budget.
            let listening = tokio::task::coop::unconstrained(heard.read_u32());
            tokio::select! {
                ended = tunnel => panic!("it ended: {ended:?}"),
                word = listening => assert_eq!(&word.unwrap().to_be_bytes(), b"stop"),
            }
            assert!(busy.reader().limit() > 0, "the quiet side had to wait for the end");
        }
    }
}
