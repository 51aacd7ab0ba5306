//! One client connection: who is on it, what it is doing, and how long it may do nothing.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::connection_auth::AuthenticatedConnections;
use super::destination::{Destination, Selection};
use super::forwarded::Forwarding;
use super::head::RequestHead;
use crate::app::AppId;
use crate::gate::{Affinity, Preference};
use crate::proxy::budget::Reservation;
use crate::proxy::downstream::service_listener::Private;
use crate::proxy::downstream::worker::Worker;
use crate::proxy::downstream::workers::{ListenerInfo, Mode, Peer};
use crate::proxy::lazy_timer::LazyTimer;
use crate::route::Table;
use crate::upstream::Descriptor;

/// For the TLS handshake and the first head together, and for each later head from its first byte.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the hour after which Envoy drops an idle connection. The hop in front should be the
/// one to close, or its next request may cross our close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(65 * 60);
/// For a connection that is to close: a client that was active this recently may be about to send.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(1);

/// hyper ends a connection on which 20 streams were reset before it took them up.
const SHARED_STREAMS: u32 = 16;
/// Many servers take no more than 8 KiB of head, and end the whole connection over one that is
/// well beyond their limit.
const SHARED_HEAD_BYTES: usize = 8 << 10;

pub(crate) struct DownstreamConnection {
    pub worker: Rc<Worker>,
    pub origin: Forwarding,
    private: Option<Arc<Private>>,
    key: usize,
    /// Some connections to pods have its key as their owner.
    owns_connections: Cell<bool>,
    pub logins: AuthenticatedConnections,
    /// Among the connections of the App that its first routed request was for.
    place: OnceCell<Box<Reservation>>,
    cancellations: Cell<u32>,
    open_requests: Cell<u32>,
    /// When it was accepted, or its last request ended.
    last_request: Cell<Instant>,
    /// When a head that has not ended yet began.
    pub head_since: Cell<Option<Instant>>,
    /// Set by the socket when a byte goes either way.
    pub moved: Cell<bool>,
    /// Set by the socket while the client does not take what is written.
    pub blocked: Cell<bool>,
    /// HTTP/2 may still have the end of an answer queued when its request has ended.
    pub has_streams: Cell<bool>,
    pub tunnelling: Cell<bool>,
    pub is_http2: Cell<bool>,
    /// An HTTP/1.0 client can tell the end of a body only by the end of the connection.
    pub is_http10: Cell<bool>,
    /// How long the whole connection may stall. See [`Client::apply_stall_timeout`].
    stall: Cell<Duration>,
    leaving: Cell<bool>,
    cut: Cell<bool>,
    _descriptor: Descriptor,
    waker: Cell<Option<Waker>>,
}

impl DownstreamConnection {
    pub fn new(worker: Rc<Worker>, peer: Peer) -> Rc<Self> {
        let Peer { ip: peer, entrance: ListenerInfo { tls, private } } = peer;
        let now = Instant::now();
        let trusted = worker.shared.trusted_proxies.iter().any(|net| net.contains(&peer));
        Rc::new_cyclic(|client| Self {
            key: worker.add_client(client.clone()),
            _descriptor: worker.shared.descriptors.take(),
            worker,
            origin: Forwarding::new(peer, tls, trusted),
            private,
            owns_connections: Cell::new(false),
            logins: AuthenticatedConnections::default(),
            place: OnceCell::new(),
            cancellations: Cell::new(0),
            open_requests: Cell::new(0),
            last_request: Cell::new(now),
            head_since: Cell::new(Some(now)),
            moved: Cell::new(false),
            blocked: Cell::new(false),
            has_streams: Cell::new(false),
            tunnelling: Cell::new(false),
            is_http2: Cell::new(false),
            is_http10: Cell::new(false),
            stall: Cell::new(HEAD_TIMEOUT),
            leaving: Cell::new(false),
            cut: Cell::new(false),
            waker: Cell::new(None),
        })
    }

    /// Those of the listener that it came to.
    pub fn routes(&self) -> &ArcSwap<Table<Arc<Destination>>> {
        self.private.as_ref().map_or(&self.worker.shared.routes, |private| &private.routes)
    }

    pub fn came_by(&self, door: &Arc<Private>) -> bool {
        self.private.as_ref().is_some_and(|own| Arc::ptr_eq(own, door))
    }

    /// Counts this connection as `app`'s, unless it is new and `app` has too many.
    pub fn admit(&self, app: &AppId) -> bool {
        self.place.get().is_some() || {
            let reservation = self.worker.shared.app_connections.claim_for_good(app);
            reservation.is_ok_and(|reservation| self.place.set(Box::new(reservation)).is_ok())
        }
    }

    /// Picks the revision for a request. A login comes before the weights and the affinity.
    pub fn choose(
        &self,
        destination: &Destination,
        affinity: Option<Affinity>,
    ) -> Option<Selection> {
        if let Some(selection) = self.logins.find(destination) {
            return Some(selection);
        }
        let target = destination.target(affinity)?.clone();
        Some(Selection { target, preference: affinity.map(Preference::from) })
    }

    pub fn count_cancellation(&self) {
        self.cancellations.update(|count| count.saturating_add(1));
    }

    /// Set for a client that could make a pod close an HTTP/2 connection, by resetting many streams
    /// at once or by the size of `head`. It then gets connections of its own, and can break only its
    /// own requests.
    pub fn own_connections(&self, head: &RequestHead) -> Option<usize> {
        let streams = self.cancellations.get().saturating_add(self.open_requests.get());
        if streams <= SHARED_STREAMS && head.list_size() <= SHARED_HEAD_BYTES {
            return None;
        }
        self.owns_connections.set(true);
        Some(self.key)
    }

    /// Takes in the stall timeout of a new request. An HTTP/2 connection may still have the ends of
    /// other Apps' answers queued, which cutting it would lose, so there the longest one applies.
    pub fn apply_stall_timeout(&self, stall: Duration) {
        self.stall.update(|earlier| if self.is_http2.get() { earlier.max(stall) } else { stall });
    }

    pub fn begin_request(&self) {
        self.open_requests.set(self.open_requests.get() + 1);
    }

    pub fn end_request(&self, now: Instant) {
        self.open_requests.set(self.open_requests.get() - 1);
        self.last_request.set(now);
        // Nothing else wakes a blocked connection, whose own stall timeout may apply from now on.
        if self.blocked.get() && self.is_vacant() {
            self.wake();
        }
    }

    pub fn is_vacant(&self) -> bool {
        self.open_requests.get() == 0
    }

    /// Since when it has had no request and nothing left to send.
    pub fn vacant_since(&self) -> Option<Instant> {
        (self.is_vacant() && !self.has_unsent()).then(|| self.last_request.get())
    }

    fn has_unsent(&self) -> bool {
        self.blocked.get() || self.has_streams.get() && self.is_vacant()
    }

    pub fn was_cut(&self) -> bool {
        self.cut.get()
    }

    /// Notes that the coming close breaks off whatever is under way.
    pub fn cut(&self) {
        self.cut.set(true);
    }

    /// Whether the client would take an ordinary close for the end of what was cut. A reset is
    /// avoided otherwise, because it destroys earlier answers that the client has not read yet.
    pub fn needs_reset(&self) -> bool {
        self.was_cut() && (self.is_http10.get() || self.tunnelling.get())
    }

    /// The thread's mode, unless this connection alone is to close.
    pub fn mode(&self) -> Mode {
        if self.leaving.get() { Mode::Closing } else { self.worker.mode() }
    }

    pub fn ask_to_leave(&self) {
        self.leaving.set(true);
        self.wake();
    }

    /// Starts the idle time afresh.
    pub fn touch(&self, now: Instant) {
        self.last_request.set(now);
    }

    pub fn wake(&self) {
        if let Some(waker) = self.waker.take() {
            waker.wake_by_ref();
            self.waker.set(Some(waker));
        }
    }

    /// Runs `serving` until it ends, or until the connection has been silent for too long.
    pub async fn supervise(&self, mut serving: Pin<&mut impl Future<Output = ()>>) {
        self.waker.set(Some(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await));
        let mut alarm = LazyTimer::default();
        // While only the client's reading is awaited: when a byte last went either way.
        let mut last_activity = None;
        poll_fn(|cx| {
            if serving.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            if self.has_unsent() || self.tunnelling.get() {
                if self.moved.take() {
                    last_activity = None;
                }
                let since = *last_activity.get_or_insert_with(Instant::now);
                // Each HTTP/2 stream has its own App's timeouts, which reset only that stream.
                if self.is_http2.get() && !self.is_vacant() {
                    return Poll::Pending;
                }
                return alarm.poll_until(cx, since + self.stall.get()).map(|()| self.cut());
            }
            if last_activity.take().is_some() {
                self.touch(Instant::now());
            }
            // Open requests keep their own time.
            if self.is_vacant() { self.poll_idle(cx, &mut alarm) } else { Poll::Pending }
        })
        .await;
    }

    fn poll_idle(&self, cx: &mut Context<'_>, alarm: &mut LazyTimer) -> Poll<()> {
        let head_since = self.head_since.get();
        let since = head_since.unwrap_or(self.last_request.get());
        match (self.mode(), head_since) {
            (Mode::Closing, _) => alarm.poll_until(cx, since + CLOSING_TIMEOUT),
            (_, Some(_)) => alarm.poll_until(cx, since + HEAD_TIMEOUT),
            (_, None) => {
                ready!(alarm.poll_until(cx, since + IDLE_TIMEOUT));
                self.ask_to_leave();
                Poll::Pending
            }
        }
    }
}

impl Drop for DownstreamConnection {
    fn drop(&mut self) {
        if self.owns_connections.get() {
            self.worker.pool.close_owned(self.key);
        }
        self.worker.remove_client(self.key);
    }
}
