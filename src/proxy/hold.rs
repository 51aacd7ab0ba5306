//! Waiting for a permit, within the limits on what may be held.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Instant;

use tokio::time::sleep_until;

use super::request::failure::Failure;
use super::request::guard::RequestGuard;
use super::request::replay_body::ReplayBody;
use crate::gate::Preference;

/// Gives `visit` a permit, in place of the one it has if it has one. `call_deadline` is when its
/// client stops waiting.
pub(crate) async fn wait(
    guard: &mut RequestGuard,
    upload: Option<&ReplayBody>,
    preference: Option<Preference>,
    call_deadline: Option<Instant>,
) -> Result<(), Failure> {
    let (target, shared) = (&guard.target, &guard.client.worker.shared);
    let mut ticket = match guard.permit.take() {
        _ if guard.passive => target.gate.hold_passive(guard.arrived, preference)?,
        Some(permit) => target.gate.hold_again(permit, guard.arrived, preference),
        None => target.gate.hold(guard.arrived, preference)?,
    };
    if let Some(verdict) = ticket.try_take() {
        guard.permit = Some(verdict?);
        return Ok(());
    }
    guard.was_held = true;
    let app = &target.id.app;
    let mut place = shared.held_requests.reserve(app, 1)?;

    let own_deadline = guard.arrived + target.hold.timeout.0;
    let (deadline, too_late) = match call_deadline {
        Some(deadline) if deadline < own_deadline => (deadline, Failure::Deadline),
        _ => (own_deadline, Failure::HoldTimeout),
    };
    let mut timer = pin!(sleep_until(deadline.into()));
    let permit = poll_fn(|cx| {
        if let Poll::Ready(verdict) = Pin::new(&mut ticket).poll(cx) {
            return Poll::Ready(Ok(verdict?));
        }
        if let Poll::Ready(full) = place.poll_revoked(cx) {
            return Poll::Ready(Err(full.into()));
        }
        if let Some(upload) = upload {
            upload.read_ahead(cx, &shared.held_bytes, app, target.hold.max_body_bytes.0)?;
        }
        timer.as_mut().poll(cx).map(|()| match too_late {
            Failure::HoldTimeout => ticket.acquire_at_deadline().ok_or(too_late),
            _ => Err(too_late),
        })
    });
    guard.permit = Some(permit.await?);
    Ok(())
}
