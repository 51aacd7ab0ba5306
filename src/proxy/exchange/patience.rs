//! The timeouts of a request that has a pod. Each runs only in its own phase.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::gate::Permit;
use crate::proxy::alarm::Alarm;
use crate::proxy::budget::{Claim, Full};
use crate::proxy::destination::Timeouts;
use crate::proxy::failure::Failure;
use crate::proxy::upload::Upload;
use crate::proxy::visit::Visit;
use crate::upstream::STREAM_WINDOW;

/// What an upload must deliver in each `slow_upload` to keep a permit that others are waiting for.
const LEAST_UPLOAD: u64 = 16 << 10;
/// A stream is jammed once its receiver has taken nothing for this long.
const JAM: Duration = Duration::from_secs(1);
/// Nothing announces that a quiet stream has jammed or come free, so it is looked at this often.
const JAM_LOOKS: Duration = Duration::from_secs(5);

pub(super) struct Patience {
    pub timeouts: Timeouts,
    alarm: Alarm,
    /// When the request was sent, or the pod last sent something; `None` for "just now".
    since: Option<Instant>,
    /// When the upload's pace is next judged, and how much of it had been sent when it last was.
    pace: (Instant, u64),
    next_look: Instant,
    /// Since when it has been jammed, and what pays for its window.
    jam: Option<(Instant, Box<Claim>)>,
}

impl Patience {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            alarm: Alarm::default(),
            since: None,
            pace: (now, 0),
            next_look: now,
            jam: None,
        }
    }

    pub fn restart(&mut self, now: Instant) {
        self.since = Some(now);
        self.pace = (now + self.timeouts.slow_upload, 0);
    }

    /// The clock is read only if there is a wait.
    pub fn restart_lazily(&mut self) {
        self.since = None;
        self.jam = None;
    }

    fn last_moved(&mut self, upload: Option<&Upload>) -> Instant {
        let since = *self.since.get_or_insert_with(Instant::now);
        upload.and_then(|upload| upload.progress().last_sent).map_or(since, |sent| sent.max(since))
    }

    /// Charges a jammed stream to a shared total, since no limit on connections bounds streams.
    /// Ready once it has to give way. `unread` says that the client is taking none of the answer.
    pub fn poll_jammed(
        &mut self,
        cx: &mut Context<'_>,
        upload: Option<&Upload>,
        unread: bool,
        visit: &Visit,
    ) -> Poll<Full> {
        let sending = upload.and_then(Upload::stream_progress);
        if !unread && sending.is_none() {
            self.jam = None;
            return Poll::Pending;
        }
        let last_moved = self.last_moved(upload);
        self.jam.take_if(|(since, _)| *since != last_moved);
        while self.alarm.poll_until(cx, self.next_look.max(last_moved + JAM)).is_ready() {
            self.next_look = Instant::now() + JAM_LOOKS;
            if self.jam.is_none() && (unread || sending.is_some_and(|sent| !sent.awaits_client)) {
                let total = &visit.client.worker.shared.jammed_bytes;
                match total.claim(&visit.target.id.app, STREAM_WINDOW.into()) {
                    Ok(claim) => self.jam = Some((last_moved, Box::new(claim))),
                    Err(full) => return Poll::Ready(full),
                }
            }
        }
        self.jam.as_mut().map_or(Poll::Pending, |(_, claim)| claim.poll_revoked(cx))
    }

    /// For the time before the answer begins.
    pub fn poll_unanswered(
        &mut self,
        cx: &mut Context<'_>,
        upload: Option<&Upload>,
        permit: Option<&Permit>,
    ) -> Poll<Failure> {
        let Timeouts { response_start, stall, slow_upload } = self.timeouts;
        let last_moved = self.last_moved(upload);
        let Some(progress) = upload.map(Upload::progress).filter(|progress| !progress.done) else {
            ready!(self.alarm.poll_until(cx, last_moved + response_start));
            return Poll::Ready(Failure::ResponseTimeout);
        };
        loop {
            let now = Instant::now();
            if now >= last_moved + stall {
                return Poll::Ready(match progress.awaits_client {
                    true => Failure::SlowUpload,
                    false => Failure::ResponseTimeout,
                });
            }
            if now >= self.pace.0 {
                let slow = progress.awaits_client && progress.sent - self.pace.1 < LEAST_UPLOAD;
                if slow && permit.is_some_and(Permit::is_wanted) {
                    return Poll::Ready(Failure::SlowUpload);
                }
                self.pace = (now + slow_upload, progress.sent);
            }
            // Nothing wakes this task when the upload ends, so it looks again in time to notice.
            let next = (last_moved + stall).min(self.pace.0).min(now + response_start);
            ready!(self.alarm.poll_until(cx, next));
        }
    }

    /// For the time after.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>, upload: Option<&Upload>) -> Poll<()> {
        let deadline = self.last_moved(upload) + self.timeouts.stall;
        self.alarm.poll_until(cx, deadline)
    }
}
