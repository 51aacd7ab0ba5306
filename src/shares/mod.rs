//! Makes several replicas act as one. Nothing here reads a clock or does I/O.
//!
//! Every replica is a member, and one is also the leader. For each revision that is awake, a member
//! reports its load and the leader replies with an assignment: the member's share of the hard limit
//! on each pod, and the autoscaler's decision. A session between the two may break at any point and
//! may be late by any amount, but it keeps its messages in order.
//!
//! The hard limit depends on neither a clock nor the Lease:
//! - A permit is given out only once its last holder has said that it gave it up.
//! - A member follows one session at a time, and opens each with all that it holds.
//! - A new leader gives out nothing until every member has done so.
//!
//! The one exception is a member that the leader writes off: it has ended or has long been silent,
//! so the leader takes back its shares without an acknowledgement.

mod allocator;
mod leader;
mod member;
mod message;
mod peer;
mod replica;
mod revision;

use std::time::Duration;

pub use member::{EffectiveAssignment, NextReport};
pub use message::{Key, LeaderMessage, MemberMessage, Name, Report, ScaleDecision};
pub use peer::MemberStatus;
pub use replica::Replica;
pub use revision::GroupLoad;

/// Each end of a session sends a heartbeat this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A session with no message for this long is closed.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(5);
/// A Lease that has not been renewed for this long may be taken.
pub const LEASE: Duration = Duration::from_secs(10);
/// A member that has been silent for this long and is not Ready loses its shares.
const WRITE_OFF_AFTER: Duration = Duration::from_secs(30);
/// A member that may be about to be written off stops routing this long after it last heard a
/// leader. The margin covers a session that worked in one direction only.
const CUT_OFF_AFTER: Duration = Duration::from_secs(20);
