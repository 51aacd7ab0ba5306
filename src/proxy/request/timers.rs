//! The timeouts of a request that has a pod. Each runs only in its own phase.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::destination::Timeouts;
use super::failure::Failure;
use super::guard::RequestGuard;
use super::replay_body::ReplayBody;
use crate::gate::Permit;
use crate::proxy::budget::{BudgetExceeded, Reservation};
use crate::proxy::lazy_timer::LazyTimer;
use crate::upstream::STREAM_WINDOW;

/// What an upload must deliver in each `slow_upload` to keep a permit that others are waiting for.
const MIN_UPLOAD_BYTES: u64 = 16 << 10;
/// A stream is jammed once its receiver has taken nothing for this long.
const BACKPRESSURE_AFTER: Duration = Duration::from_secs(1);
/// Nothing announces that a quiet stream has jammed or come free, so it is looked at this often.
const BACKPRESSURE_RECHECK: Duration = Duration::from_secs(5);

pub(crate) struct RequestTimers {
    pub timeouts: Timeouts,
    timer: LazyTimer,
    /// When the request was sent, or the pod last sent something; `None` for "just now".
    since: Option<Instant>,
    /// When the upload's pace is next judged, and how much of it had been sent when it last was.
    pace: (Instant, u64),
    next_recheck: Instant,
    /// Since when it has been jammed, and what pays for its window.
    backpressure: Option<(Instant, Box<Reservation>)>,
}

impl RequestTimers {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            timer: LazyTimer::default(),
            since: None,
            pace: (now, 0),
            next_recheck: now,
            backpressure: None,
        }
    }

    pub fn restart(&mut self, now: Instant) {
        self.since = Some(now);
        self.pace = (now + self.timeouts.slow_upload, 0);
    }

    /// The clock is read only if there is a wait.
    pub fn restart_lazily(&mut self) {
        self.since = None;
        self.backpressure = None;
    }

    fn last_activity(&mut self, upload: Option<&ReplayBody>) -> Instant {
        let since = *self.since.get_or_insert_with(Instant::now);
        upload.and_then(|upload| upload.progress().last_sent).map_or(since, |sent| sent.max(since))
    }

    /// Charges a jammed stream to a shared total, since no limit on connections bounds streams.
    /// Ready once it has to give way. `unread` says that the client is taking none of the answer.
    pub fn poll_backpressure(
        &mut self,
        cx: &mut Context<'_>,
        upload: Option<&ReplayBody>,
        unread: bool,
        guard: &RequestGuard,
    ) -> Poll<BudgetExceeded> {
        let sending = upload.and_then(ReplayBody::stream_progress);
        if !unread && sending.is_none() {
            self.backpressure = None;
            return Poll::Pending;
        }
        let last_activity = self.last_activity(upload);
        self.backpressure.take_if(|(since, _)| *since != last_activity);
        while self
            .timer
            .poll_until(cx, self.next_recheck.max(last_activity + BACKPRESSURE_AFTER))
            .is_ready()
        {
            self.next_recheck = Instant::now() + BACKPRESSURE_RECHECK;
            if self.backpressure.is_none()
                && (unread || sending.is_some_and(|sent| !sent.awaits_client))
            {
                let total = &guard.client.worker.shared.backpressured_bytes;
                match total.reserve(&guard.target.id.app, STREAM_WINDOW.into()) {
                    Ok(reservation) => {
                        self.backpressure = Some((last_activity, Box::new(reservation)))
                    }
                    Err(full) => return Poll::Ready(full),
                }
            }
        }
        self.backpressure
            .as_mut()
            .map_or(Poll::Pending, |(_, reservation)| reservation.poll_revoked(cx))
    }

    /// For the time before the answer begins.
    pub fn poll_response_start(
        &mut self,
        cx: &mut Context<'_>,
        upload: Option<&ReplayBody>,
        permit: Option<&Permit>,
    ) -> Poll<Failure> {
        let Timeouts { response_start, stall, slow_upload } = self.timeouts;
        let last_activity = self.last_activity(upload);
        let Some(progress) = upload.map(ReplayBody::progress).filter(|progress| !progress.done)
        else {
            ready!(self.timer.poll_until(cx, last_activity + response_start));
            return Poll::Ready(Failure::ResponseTimeout);
        };
        loop {
            let now = Instant::now();
            if now >= last_activity + stall {
                return Poll::Ready(match progress.awaits_client {
                    true => Failure::SlowUpload,
                    false => Failure::ResponseTimeout,
                });
            }
            if now >= self.pace.0 {
                let slow = progress.awaits_client && progress.sent - self.pace.1 < MIN_UPLOAD_BYTES;
                if slow && permit.is_some_and(Permit::is_contended) {
                    return Poll::Ready(Failure::SlowUpload);
                }
                self.pace = (now + slow_upload, progress.sent);
            }
            // Nothing wakes this task when the upload ends, so it looks again in time to notice.
            let next = (last_activity + stall).min(self.pace.0).min(now + response_start);
            ready!(self.timer.poll_until(cx, next));
        }
    }

    /// For the time after.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>, upload: Option<&ReplayBody>) -> Poll<()> {
        let deadline = self.last_activity(upload) + self.timeouts.stall;
        self.timer.poll_until(cx, deadline)
    }
}
