//! The limits on HTTP messages, which are the same towards clients and towards pods.

pub const MAX_HEADER_BYTES: usize = 96 << 10;
pub const MAX_HEADERS: usize = 1000;
/// A peer may send HTTP/2 frames up to this size, since fewer frames cost less.
pub const MAX_FRAME: u32 = 128 << 10;
/// An HTTP/2 stream queues no more than this for a socket that is full.
pub const MAX_QUEUED: usize = 64 << 10;
/// An HTTP/2 peer may send this much ahead on one stream, unless a `WindowBudget` makes it less.
pub const STREAM_WINDOW: u32 = 256 << 10;
