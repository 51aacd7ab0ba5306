//! Asks the kernel whether a pod still acknowledges what is sent on its connections.
//!
//! A pod's kernel does that however slow or busy the app is, and even if its listen queue is full.
//! That is what tells such a pod from one that has vanished.

use std::os::fd::RawFd;
use std::sync::Mutex;

use slab::Slab;
use tokio::time::Instant;

use crate::sync::lock;

/// Only this many connections are inspected, which also bounds the extra keepalive probes.
const SAMPLE: usize = 8;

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
pub struct Sockets(Mutex<Slab<Socket>>);

struct Socket {
    descriptor: RawFd,
    /// This is the time of the last inspection, and the [`TcpState::progress`] that it found.
    inspected: Option<(Instant, u64)>,
    /// The pod is known to have been alive at or after this time, at first by its handshake.
    alive_after: Instant,
}

struct TcpState {
    /// This rises with each new byte and each bare acknowledgement from the pod. Repeats of old data
    /// do not count, since a pod that can send but not receive makes those.
    progress: u64,
    is_unacknowledged: bool,
}

impl Sockets {
    pub(super) fn insert(&self, descriptor: RawFd) -> usize {
        lock(&self.0).insert(Socket { descriptor, inspected: None, alive_after: Instant::now() })
    }

    pub(super) fn remove(&self, key: usize) {
        lock(&self.0).remove(key);
    }

    /// Returns what the connections show of the time after `since`. That takes at least two calls,
    /// between which a quiet connection is made to send a keepalive probe each second.
    pub fn inspect(&self, since: Instant) -> Evidence {
        let mut sockets = lock(&self.0);
        let sample = sockets.iter_mut().take(SAMPLE).map(|(_, socket)| socket.inspect(since));
        sample.max().unwrap_or(Evidence::NoConnection)
    }
}

impl Socket {
    fn inspect(&mut self, since: Instant) -> Evidence {
        let Some(state) = probe_and_read(self.descriptor) else { return Evidence::Unknown };
        if let Some((at, progress)) = self.inspected
            && progress != state.progress
        {
            self.alive_after = at;
        }
        self.inspected = Some((Instant::now(), state.progress));
        if self.alive_after >= since {
            Evidence::Alive
        } else if state.is_unacknowledged {
            Evidence::Unacknowledged
        } else {
            Evidence::Unknown
        }
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library wraps TCP_INFO")]
fn probe_and_read(socket: RawFd) -> Option<TcpState> {
    use socket2::{SockRef, TcpKeepalive};

    const SECOND: std::time::Duration = std::time::Duration::from_secs(1);

    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` holds only integers, and the kernel writes at most `length` bytes to it.
    // The descriptor stays open while it is in `Sockets`, whose lock the caller holds.
    let (info, socket) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let to = (&raw mut info).cast();
        if libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, to, &raw mut length) != 0 {
            return None;
        }
        (info, std::os::fd::BorrowedFd::borrow_raw(socket))
    };
    // The count keeps the two minutes for which a connection outlasts a silent network.
    let probes = TcpKeepalive::new().with_time(SECOND).with_interval(SECOND).with_retries(120);
    SockRef::from(&socket).set_tcp_keepalive(&probes).ok()?;
    let bare_acks = info.tcpi_segs_in.wrapping_sub(info.tcpi_data_segs_in);
    Some(TcpState {
        progress: info.tcpi_bytes_received + info.tcpi_bytes_acked + u64::from(bare_acks),
        is_unacknowledged: info.tcpi_unacked > 0 || info.tcpi_probes > 0,
    })
}

#[cfg(not(target_os = "linux"))]
fn probe_and_read(_: RawFd) -> Option<TcpState> {
    None
}
