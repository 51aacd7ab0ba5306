//! Keeps HTTP/2 bodies that arrive faster than they leave from filling the memory.
//!
//! A stream is backlogged while its body is not being read, and it then fills its window. The more
//! of those there are, the less window each gets back. The senders slow down, and none is refused.
//!
//! New settings would act sooner, but they break streams. h2 applies them on their acknowledgement,
//! which Go's client and Tomcat send out of order with their data.

#[cfg(test)]
mod tests;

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
