//! Whose turn it is to open a connection to one endpoint.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::{Descriptor, Descriptors};

pub(super) struct DialLimiter {
    descriptors: Arc<Descriptors>,
    dialing: Cell<u32>,
    /// Those being dialed included.
    open: Cell<u32>,
    changed: Notify,
}

impl DialLimiter {
    pub fn new(descriptors: Arc<Descriptors>) -> Rc<Self> {
        Rc::new(Self { descriptors, dialing: 0.into(), open: 0.into(), changed: Notify::new() })
    }

    /// A permit to dial, unless `max_dials` are under way or descriptors are short.
    pub fn permit(self: &Rc<Self>, max_dials: u32) -> Option<DialPermit> {
        let free = self.dialing.get() < max_dials && self.has_descriptors();
        free.then(|| {
            self.dialing.update(|count| count + 1);
            self.open.update(|count| count + 1);
            DialPermit {
                dial_limiter: self.clone(),
                dialing: true,
                _descriptor: self.descriptors.take(),
            }
        })
    }

    /// Whether there are descriptors enough for this endpoint to have another connection.
    pub fn has_descriptors(&self) -> bool {
        self.descriptors.has_room_for(self.open.get())
    }

    /// Waits in line until a connection is free, a dial has ended or a connection has closed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn wake_next(&self) {
        self.changed.notify_one();
    }
}

/// Lasts as long as the connection that it was given for.
pub(super) struct DialPermit {
    dial_limiter: Rc<DialLimiter>,
    dialing: bool,
    _descriptor: Descriptor,
}

impl DialPermit {
    pub fn end_dial(&mut self) {
        if std::mem::take(&mut self.dialing) {
            self.dial_limiter.dialing.update(|count| count - 1);
        }
        self.dial_limiter.wake_next();
    }
}

impl Drop for DialPermit {
    fn drop(&mut self) {
        self.dial_limiter.open.update(|count| count - 1);
        self.end_dial();
    }
}
