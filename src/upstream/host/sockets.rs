//! Asks the kernel whether a pod still acknowledges what is sent on its connections.
//!
//! A pod's kernel does that however slow or busy the app is, and even if its listen queue is full.
//! That is what tells such a pod from one that has vanished.

use std::os::fd::RawFd;
use std::sync::Mutex;
use std::time::Duration;

use slab::Slab;

use crate::sync::lock;

/// Only this many connections are inspected, which also bounds the extra keepalive probes.
const SAMPLE: usize = 4;

/// The variants are ordered so that the greatest one found is the one that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    NoConnection,
    /// Nothing that was sent is waiting for an acknowledgement, or the kernel cannot say.
    Unknown,
    Unacknowledged,
    Alive,
}

/// The open connections to one address. A descriptor is removed before it is closed.
#[derive(Default)]
pub struct Sockets(Mutex<Slab<RawFd>>);

impl Sockets {
    pub(super) fn insert(&self, socket: RawFd) -> usize {
        lock(&self.0).insert(socket)
    }

    pub(super) fn remove(&self, key: usize) {
        lock(&self.0).remove(key);
    }

    /// Returns what the connections show of the last `period`. A quiet one is made to send a
    /// keepalive probe each second, so that a later call knows more.
    pub fn inspect(&self, period: Duration) -> Evidence {
        let sockets = lock(&self.0);
        let sample = sockets.iter().take(SAMPLE).map(|(_, socket)| inspect(*socket, period));
        sample.max().unwrap_or(Evidence::NoConnection)
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library wraps TCP_INFO")]
fn inspect(socket: RawFd, period: Duration) -> Evidence {
    use socket2::{SockRef, TcpKeepalive};

    const SECOND: Duration = Duration::from_secs(1);

    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` holds only integers, and the kernel writes at most `length` bytes to it.
    // The descriptor stays open while it is in `Sockets`, whose lock the caller holds.
    let (info, socket) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let to = (&raw mut info).cast();
        if libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, to, &raw mut length) != 0 {
            return Evidence::Unknown;
        }
        (info, std::os::fd::BorrowedFd::borrow_raw(socket))
    };
    let silence = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    if Duration::from_millis(silence.into()) <= period {
        return Evidence::Alive;
    }
    // The count keeps the two minutes for which a connection outlasts a silent network.
    let probes = TcpKeepalive::new().with_time(SECOND).with_interval(SECOND).with_retries(120);
    _ = SockRef::from(&socket).set_tcp_keepalive(&probes);
    match info.tcpi_unacked > 0 || info.tcpi_probes > 0 {
        true => Evidence::Unacknowledged,
        false => Evidence::Unknown,
    }
}

#[cfg(not(target_os = "linux"))]
fn inspect(_: RawFd, _: Duration) -> Evidence {
    Evidence::Unknown
}
