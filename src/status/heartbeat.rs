//! How the control loop shows the health check that it is making progress.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

#[derive(Default)]
pub struct Heartbeat {
    requested: Notify,
    beaten: Notify,
    ended: AtomicBool,
}

impl Heartbeat {
    /// Waits until a health check asks for a beat. The loop must wake for this even if it is idle.
    pub async fn requested(&self) {
        self.requested.notified().await;
    }

    pub fn beat(&self) {
        self.beaten.notify_waiters();
    }

    /// Says that the loop has ended on purpose, as it does while local processes are being stopped.
    pub fn end(&self) {
        self.ended.store(true, SeqCst);
        self.beat();
    }

    /// Asks for a beat, and waits for it.
    pub async fn next(&self) {
        let beat = self.beaten.notified();
        self.requested.notify_one();
        if !self.ended.load(SeqCst) {
            beat.await;
        }
    }
}
