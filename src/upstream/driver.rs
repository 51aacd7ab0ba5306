//! Runs a connection on the task that is waiting for it.
//!
//! With a task of its own, each message would cost two task switches, and a chunk would leave the
//! CPU's cache between its read and its write. A background task runs the connection only while
//! nobody waits: when it is idle, or when its client is uploading and reads none of the response.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::task::AtomicWaker;
use tokio::task::spawn_local;

pub struct Driver {
    /// This is `None` once the connection has ended.
    connection: RefCell<Option<LocalBoxFuture<'static, ()>>>,
    state: Arc<DriverWaker>,
    waker: Waker,
}

/// Only one thread uses this. It is atomic because a waker has to be.
#[derive(Default)]
struct DriverWaker {
    woken: AtomicBool,
    /// The connection is about to be run, so nobody needs waking.
    muted: AtomicBool,
    awaited: AtomicBool,
    user: AtomicWaker,
    background: AtomicWaker,
}

impl Wake for DriverWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Relaxed);
        if !self.muted.load(Relaxed) {
            if self.awaited.load(Relaxed) { &self.user } else { &self.background }.wake();
        }
    }
}

impl Driver {
    pub(super) fn start(connection: impl Future<Output = ()> + 'static) -> Rc<Self> {
        let state = Arc::new(DriverWaker { woken: true.into(), ..DriverWaker::default() });
        let connection = RefCell::new(Some(connection.boxed_local()));
        let driver = Rc::new(Self { connection, waker: state.clone().into(), state });
        let background = driver.clone();
        spawn_local(poll_fn(move |cx| {
            background.state.background.register(cx.waker());
            background.poll_now();
            if background.connection.borrow().is_some() { Poll::Pending } else { Poll::Ready(()) }
        }));
        driver
    }

    /// Saves waking the background task, for a caller whose next step is [`Driver::poll_with`].
    pub(super) fn mute(&self) {
        self.state.muted.store(true, Relaxed);
    }

    /// Runs the connection until `outcome`, which only the connection may bring about, is ready.
    /// Any work that taking the outcome causes is left for the next call, so nothing is read ahead.
    pub(super) fn poll_with<T>(
        &self,
        cx: &Context<'_>,
        mut outcome: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.mute();
        let outcome = loop {
            self.run();
            let outcome = outcome(&mut Context::from_waker(Waker::noop()));
            if outcome.is_ready() || !self.state.woken.load(Relaxed) {
                break outcome;
            }
        };
        if outcome.is_pending() {
            self.state.user.register(cx.waker());
        }
        self.state.awaited.store(outcome.is_pending(), Relaxed);
        self.state.muted.store(false, Relaxed);
        outcome
    }

    /// Does whatever the connection can do now.
    pub(super) fn poll_now(&self) {
        self.mute();
        self.run();
        self.state.muted.store(false, Relaxed);
    }

    fn run(&self) {
        while self.state.woken.load(Relaxed) {
            self.state.woken.store(false, Relaxed);
            let waker = &mut Context::from_waker(&self.waker);
            let mut connection = self.connection.borrow_mut();
            if connection.take_if(|running| running.poll_unpin(waker).is_ready()).is_some() {
                self.state.background.wake();
            }
        }
    }

    pub(super) fn stop(&self) {
        self.connection.take();
        self.state.background.wake();
    }
}
