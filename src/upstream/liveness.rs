//! Notices that a pod has vanished: it drops every packet, as when its node has died.
//!
//! While a pod responds, this costs two flags for each request. Once it has been quiet for a moment,
//! the kernel is asked whether it still acknowledges packets. The check runs in a task of its own, so
//! it does not matter how soon clients give up.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::host::{Evidence, Host};

const TICK: Duration = Duration::from_millis(250);
/// A pod has vanished after this many ticks of silence, which is time for two keepalive probes.
/// Counting ticks rather than time keeps a pause of this process from being blamed on the pod.
const SILENT_TICKS: u32 = 9;
/// A request that waits calls [`Liveness::vanished_for`] at least this often, which is more than
/// once in each round of ticks.
pub const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub type OnVanish = Box<dyn Fn()>;

/// One thread's check on one port of a pod.
pub(super) struct Liveness {
    host: Arc<Host>,
    on_vanish: OnVanish,
    /// Something was sent, or is still being waited for, and no response has come since.
    expecting: Cell<bool>,
    responded: Cell<bool>,
    checking: Cell<bool>,
    vanished: Cell<Option<Instant>>,
}

impl Liveness {
    pub fn new(host: Arc<Host>, on_vanish: OnVanish) -> Rc<Self> {
        let (expecting, responded, checking, vanished) = Default::default();
        Rc::new(Self { host, on_vanish, expecting, responded, checking, vanished })
    }

    pub fn expect_response(self: &Rc<Self>) {
        self.expecting.set(true);
        if !self.checking.get() {
            self.checking.set(true);
            self.responded.set(false);
            spawn_local(self.clone().check());
        }
    }

    pub fn record_response(&self) {
        self.expecting.set(false);
        self.responded.set(true);
        self.vanished.set(None);
    }

    /// Keeps the check going, and returns how long ago the pod was found to have vanished.
    pub fn vanished_for(self: &Rc<Self>) -> Option<Duration> {
        self.expect_response();
        self.vanished.get().map(|at| at.elapsed())
    }

    /// Ends once the pod has vanished.
    pub async fn until_vanished(self: &Rc<Self>) {
        // An earlier finding may be out of date, so the caller's own attempt gets a tick first.
        sleep(TICK).await;
        while self.vanished_for().is_none() {
            sleep(TICK).await;
        }
    }

    async fn check(self: Rc<Self>) {
        loop {
            self.expecting.set(false);
            if self.may_be_alive().await {
                self.vanished.set(None);
            } else if self.vanished.get().is_none() {
                self.vanished.set(Some(Instant::now()));
                (self.on_vanish)();
                // Another round gives the waiting requests time to learn of it.
                continue;
            }
            if !self.expecting.get() {
                break;
            }
        }
        self.vanished.set(None);
        self.checking.set(false);
    }

    async fn may_be_alive(&self) -> bool {
        let began = Instant::now();
        let mut connect = pin!(Fuse::terminated());
        // Where the kernel has nothing to show yet, the pod gets up to as long again.
        for tick in 1..=2 * SILENT_TICKS {
            tokio::select! {
                () = sleep(TICK) => {}
                // An error is not silence either, and the next request will meet it too.
                _ = &mut connect => return true,
            }
            if self.responded.take() {
                return true;
            }
            match self.host.sockets.inspect(began) {
                Evidence::Alive => return true,
                // This is the last resort, since it takes a place in the pod's listen queue.
                Evidence::NoConnection if connect.is_terminated() => {
                    connect.set(Box::pin(self.host.connect()).fuse());
                }
                Evidence::NoConnection | Evidence::Unacknowledged if tick >= SILENT_TICKS => {
                    return false;
                }
                _ => {}
            }
        }
        true
    }
}
