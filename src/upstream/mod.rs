//! Connections to a pod, for traffic and for probes.

mod body;
mod buffered_io;
mod descriptors;
mod dial_limiter;
mod driver;
mod http1;
mod http2;
mod http2_body;
mod pinned;
mod pipe;
mod pool;
mod pooled;
pub mod probe;
mod stream;
mod tracked_io;
mod trust;
mod window_budget;

use std::io;
use std::net::SocketAddr;

pub use body::{BodyError, IncomingBody};
pub use buffered_io::{BufferedIo, yield_poll};
pub use descriptors::{Descriptor, Descriptors, raise_file_limit};
pub use http2_body::Http2Body;
pub use pinned::Pinned;
pub use pipe::{PipeError, pipe};
pub use pool::{Pool, Reuse};
pub use pooled::Pooled;
pub use stream::{Stream, poll_write_all, poll_write_coalesced, set_socket_options};
pub use trust::Trust;
pub use window_budget::{WindowBudget, WindowShare};

use crate::app::Protocol;

/// The most that a message's head may take, in either direction.
pub const MAX_HEADER_BYTES: usize = 96 << 10;
pub const MAX_HEADERS: usize = 1000;
/// The largest HTTP/2 frame that a peer may send. Fewer frames cost less.
pub const MAX_FRAME: u32 = 128 << 10;
/// The most that an HTTP/2 stream queues for a socket that is full.
pub const MAX_QUEUED: usize = 64 << 10;
/// The most that an HTTP/2 peer may send ahead on one stream. A [`Backlog`] makes it less.
pub const STREAM_WINDOW: u32 = 256 << 10;

/// Where a request goes. Connections are shared only between equal endpoints.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    /// Tells apart pods that have had the same address.
    pub pod: u64,
    pub socket: SocketAddr,
    pub protocol: Protocol,
    pub trust: Option<Trust>,
    /// The one client that may use these connections, if they are not for all. A later client may
    /// get the same key, so [`Pool::close_owned`] must be called when this one goes.
    pub owner: Option<usize>,
}

/// Why a request got no answer, by what that proves about it.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// Not processed, and the pod is at fault.
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    /// Not processed: this host is out of descriptors or ports.
    #[error("cannot open a connection: {0}")]
    Exhausted(io::Error),
    /// Not processed: never written, or refused by the pod.
    #[error("the request was not taken: {0}")]
    NotTaken(BodyError),
    /// Not processed, and trying again would not help.
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    /// Perhaps processed: a reused connection closed before any answer.
    #[error("a reused connection closed: {0}")]
    Stale(BodyError),
    /// Perhaps processed.
    #[error("{0}")]
    Broken(BodyError),
}
