//! Limits how many connections to one endpoint are being opened, and how many it may have.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::Descriptors;
use crate::sync::CounterGuard;

pub(super) struct DialLimiter {
    descriptors: Arc<Descriptors>,
    dialing: Cell<u32>,
    changed: Notify,
}

impl DialLimiter {
    pub fn new(descriptors: Arc<Descriptors>) -> Rc<Self> {
        Rc::new(Self { descriptors, dialing: 0.into(), changed: Notify::new() })
    }

    /// Returns a permit to dial, unless `max_dials` are under way or descriptors are short.
    pub fn permit(self: &Rc<Self>, max_dials: u32) -> Option<DialPermit> {
        let free = self.dialing.get() < max_dials && self.has_descriptors();
        free.then(|| {
            self.dialing.update(|count| count + 1);
            DialPermit {
                limiter: self.clone(),
                dialing: true,
                _descriptor: self.descriptors.take(),
            }
        })
    }

    /// Whether there are descriptors enough for this endpoint to have another connection.
    pub fn has_descriptors(self: &Rc<Self>) -> bool {
        // The pool has one reference, and each connection's permit has another.
        self.descriptors.has_room_for(Rc::strong_count(self) - 1)
    }

    /// Waits in line until a connection is free, a dial has ended or a connection has closed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn wake_next(&self) {
        self.changed.notify_one();
    }
}

/// A permit lasts as long as the connection that it was given for.
pub(super) struct DialPermit {
    limiter: Rc<DialLimiter>,
    dialing: bool,
    _descriptor: CounterGuard,
}

impl DialPermit {
    pub fn end_dial(&mut self) {
        if std::mem::take(&mut self.dialing) {
            self.limiter.dialing.update(|count| count - 1);
        }
        self.limiter.wake_next();
    }
}

impl Drop for DialPermit {
    fn drop(&mut self) {
        self.end_dial();
    }
}
