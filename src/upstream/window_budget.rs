//! Keeps HTTP/2 bodies that arrive faster than they leave from filling the memory.
//!
//! A stream whose body is not being read fills its window. So the more of those there are, the
//! less of its window each gets back. The senders slow down, and nothing is refused.
//!
//! New settings would act sooner, but they break streams. h2 applies them on their acknowledgement,
//! which Go's client and Tomcat send out of order with their data.

use std::cell::Cell;
use std::rc::Rc;

use super::STREAM_WINDOW;

/// Divided among all of a thread's streams that are behind.
const TOTAL: u32 = 16 << 20;
/// What those of one connection may have in any case, so that others' backlogs cost it little.
const MIN_SHARE: u32 = 2 * STREAM_WINDOW;
/// One frame of the default size.
const MIN_WINDOW: u32 = 16 << 10;
/// Once a thread has this many bodies, its new connections get the window below.
const MANY_BODIES: u32 = 256;
const NARROW_WINDOW: u32 = 64 << 10;

thread_local! {
    static OPEN_ON_THREAD: Cell<u32> = const { Cell::new(0) };
    static BEHIND_ON_THREAD: Cell<u32> = const { Cell::new(0) };
}

/// The streams of one connection that are waiting to be read.
pub struct WindowBudget {
    /// What each stream begins with.
    pub window: u32,
    streams: Cell<u32>,
}

impl WindowBudget {
    pub fn downstream() -> Rc<Self> {
        Self::for_load(BEHIND_ON_THREAD.get())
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
    window_budget: Rc<WindowBudget>,
    behind: bool,
}

impl WindowShare {
    pub fn new(window_budget: &Rc<WindowBudget>) -> Self {
        OPEN_ON_THREAD.set(OPEN_ON_THREAD.get() + 1);
        Self { window_budget: window_budget.clone(), behind: false }
    }

    pub(super) fn set_behind(&mut self, behind: bool) {
        if std::mem::replace(&mut self.behind, behind) != behind {
            let step = |count: u32| if behind { count + 1 } else { count - 1 };
            self.window_budget.streams.update(step);
            BEHIND_ON_THREAD.set(step(BEHIND_ON_THREAD.get()));
        }
    }

    /// How much of the stream's window its sender is to do without, for now.
    pub(super) fn withheld(&self) -> usize {
        let part = |bytes: u32, streams: u32| bytes / streams.max(1);
        let WindowBudget { window, streams } = &*self.window_budget;
        let fair = part(TOTAL, BEHIND_ON_THREAD.get()).max(part(MIN_SHARE, streams.get()));
        window.saturating_sub(fair.max(MIN_WINDOW)) as usize
    }
}

impl Drop for WindowShare {
    fn drop(&mut self) {
        self.set_behind(false);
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
    use crate::upstream::Http2Body;

    fn behind(window_budget: &Rc<WindowBudget>, streams: usize) -> Vec<WindowShare> {
        let mut shares: Vec<_> = (0..streams).map(|_| WindowShare::new(window_budget)).collect();
        shares.iter_mut().for_each(|share| share.set_behind(true));
        shares
    }

    fn window(share: &WindowShare) -> u32 {
        share.window_budget.window - share.withheld() as u32
    }

    #[test]
    fn only_the_connection_with_a_long_backlog_gets_small_windows() {
        let (other, busy) =
            (behind(&WindowBudget::downstream(), 2), behind(&WindowBudget::downstream(), 1024));
        assert_eq!((window(&busy[0]), window(&other[0])), (MIN_WINDOW, STREAM_WINDOW));
    }

    #[test]
    fn many_short_backlogs_add_up() {
        let shares: Vec<_> = (0..64).map(|_| behind(&WindowBudget::downstream(), 8)).collect();
        assert_eq!(window(&shares[0][0]), MIN_SHARE / 8);
        assert_eq!(
            [WindowBudget::downstream().window, WindowBudget::upstream().window],
            [NARROW_WINDOW; 2]
        );
        drop(shares);
        assert_eq!((OPEN_ON_THREAD.get(), BEHIND_ON_THREAD.get()), (0, 0));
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

        let window_budget = WindowBudget::downstream();
        let others = behind(&window_budget, 1024);
        let mut body = Http2Body::body(request.into_body(), WindowShare::new(&window_budget));
        // Reads 1 MiB, and gives the most that had arrived at once.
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
