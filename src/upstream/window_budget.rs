//! Keeps HTTP/2 bodies that arrive faster than they leave from filling the memory.
//!
//! A stream is backlogged while its body is not being read, and it then fills its window. The more
//! of those there are, the less window each gets back. The senders slow down, and none is refused.
//!
//! New settings would act sooner, but they break streams. h2 applies them on their acknowledgement,
//! which Go's client and Tomcat send out of order with their data.

use std::cell::Cell;
use std::rc::Rc;

use super::STREAM_WINDOW;

/// This is divided among all of a thread's backlogged streams.
const TOTAL: u32 = 16 << 20;
/// One connection's streams always have this much, so that others' backlogs cost it little.
const MIN_SHARE: u32 = 2 * STREAM_WINDOW;
/// A stream always has room for one frame of the default size.
const MIN_WINDOW: u32 = 16 << 10;
/// Once a thread has this many bodies, its new connections get the window below.
const MANY_BODIES: u32 = 256;
const NARROW_WINDOW: u32 = 64 << 10;

thread_local! {
    static OPEN_ON_THREAD: Cell<u32> = const { Cell::new(0) };
    static BACKLOGGED_ON_THREAD: Cell<u32> = const { Cell::new(0) };
}

/// Counts the backlogged streams of one connection.
pub struct WindowBudget {
    /// Each stream begins with this window.
    pub window: u32,
    streams: Cell<u32>,
}

impl WindowBudget {
    pub fn downstream() -> Rc<Self> {
        Self::for_load(BACKLOGGED_ON_THREAD.get())
    }

    /// A pod is near, so a narrow window costs it little, and need not wait for a backlog.
    pub(super) fn upstream() -> Rc<Self> {
        Self::for_load(OPEN_ON_THREAD.get())
    }

    fn for_load(bodies: u32) -> Rc<Self> {
        let window = if bodies < MANY_BODIES { STREAM_WINDOW } else { NARROW_WINDOW };
        Rc::new(Self { window, streams: Cell::new(0) })
    }
}

/// One stream's part in the backlog of its connection, until its body has come.
pub struct WindowShare {
    budget: Rc<WindowBudget>,
    backlogged: bool,
}

impl WindowShare {
    pub fn new(budget: &Rc<WindowBudget>) -> Self {
        OPEN_ON_THREAD.set(OPEN_ON_THREAD.get() + 1);
        Self { budget: budget.clone(), backlogged: false }
    }

    pub(super) fn set_backlogged(&mut self, backlogged: bool) {
        if self.backlogged != backlogged {
            self.backlogged = backlogged;
            let step = |count: u32| if backlogged { count + 1 } else { count - 1 };
            self.budget.streams.update(step);
            BACKLOGGED_ON_THREAD.set(step(BACKLOGGED_ON_THREAD.get()));
        }
    }

    /// Returns how much of the stream's window its sender has to do without for now.
    pub(super) fn withheld(&self) -> usize {
        let part = |bytes: u32, streams: u32| bytes / streams.max(1);
        let WindowBudget { window, streams } = &*self.budget;
        let fair = part(TOTAL, BACKLOGGED_ON_THREAD.get()).max(part(MIN_SHARE, streams.get()));
        window.saturating_sub(fair.max(MIN_WINDOW)) as usize
    }
}

impl Drop for WindowShare {
    fn drop(&mut self) {
        self.set_backlogged(false);
        OPEN_ON_THREAD.set(OPEN_ON_THREAD.get() - 1);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::FutureExt;
    use http::Request;
    use http_body_util::BodyExt;

    use super::*;
    use crate::upstream::IncomingBody;

    fn backlogged(budget: &Rc<WindowBudget>, streams: usize) -> Vec<WindowShare> {
        let mut shares: Vec<_> = (0..streams).map(|_| WindowShare::new(budget)).collect();
        shares.iter_mut().for_each(|share| share.set_backlogged(true));
        shares
    }

    fn window(share: &WindowShare) -> u32 {
        share.budget.window - share.withheld() as u32
    }

    #[test]
    fn only_the_connection_with_a_long_backlog_gets_small_windows() {
        let (other, busy) = (
            backlogged(&WindowBudget::downstream(), 2),
            backlogged(&WindowBudget::downstream(), 1024),
        );
        assert_eq!((window(&busy[0]), window(&other[0])), (MIN_WINDOW, STREAM_WINDOW));
    }

    #[test]
    fn many_short_backlogs_add_up() {
        let shares: Vec<_> = (0..64).map(|_| backlogged(&WindowBudget::downstream(), 8)).collect();
        assert_eq!(window(&shares[0][0]), MIN_SHARE / 8);
        assert_eq!(
            [WindowBudget::downstream().window, WindowBudget::upstream().window],
            [NARROW_WINDOW; 2]
        );
        drop(shares);
        assert_eq!((OPEN_ON_THREAD.get(), BACKLOGGED_ON_THREAD.get()), (0, 0));
        assert_eq!(
            [WindowBudget::downstream().window, WindowBudget::upstream().window],
            [STREAM_WINDOW; 2]
        );
    }

    #[tokio::test]
    async fn a_sender_is_held_to_its_share_for_as_long_as_the_backlog_lasts() {
        let (near, far) = tokio::io::duplex(1 << 20);
        let (mut sender, connection) = h2::client::handshake(near).await.unwrap();
        tokio::spawn(connection);
        let mut builder = h2::server::Builder::new();
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(1 << 30);
        let mut server = builder.handshake::<_, Bytes>(far).await.unwrap();
        let head = Request::post("http://shop/").body(()).unwrap();
        let (_response, mut sending) = sender.send_request(head, false).unwrap();
        sending.send_data(vec![0; 4 << 20].into(), true).unwrap();
        let (request, _responder) = server.accept().await.unwrap().unwrap();
        tokio::spawn(async move { server.accept().await });

        let budget = WindowBudget::downstream();
        let others = backlogged(&budget, 1024);
        let mut body = IncomingBody::http2(request.into_body(), WindowShare::new(&budget));
        // Reads 1 MiB, and returns the most that had arrived at once.
        let mut largest_burst = async || {
            let (mut read, mut burst, mut largest) = (0, 0, 0);
            while read < 1 << 20 {
                let frame = match body.frame().now_or_never() {
                    Some(frame) => frame,
                    None => {
                        burst = 0;
                        body.frame().await
                    }
                };
                let length = frame.unwrap().unwrap().into_data().unwrap().len() as u32;
                (read, burst) = (read + length, burst + length);
                largest = largest.max(burst);
            }
            largest
        };
        // The first window is the sender's in any case.
        largest_burst().await;
        assert!(largest_burst().await <= MIN_WINDOW);
        drop(others);
        assert!(largest_burst().await > STREAM_WINDOW / 2);
    }
}
