//! Lists a kind and follows its changes into a store.
//!
//! kube's own watcher keeps quiet both about a connection that has died and about one that has
//! recovered, and a scale-down needs to know whether its view is current.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use kube::core::Request;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::ApiError;
use super::Limit;
use super::api::DEADLINE;
use super::objects::Object;
use super::store::{Health, Scope, Store};
use crate::deadlines::Deadline;

/// The server ends each watch after this long, so one that outlives it is dead.
const WATCH_SECONDS: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Also the longest that a mended outage, a granted right or a new kind goes unnoticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// For a kind that wakegate can do without, and so may never be allowed to see.
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(300);
/// Doubts cause at most one list in this time.
const DOUBT_SPACING: Duration = Duration::from_secs(30);
/// A list and the watch after it have hung if they take longer than this.
const TURN_LIMIT: Duration = Duration::from_secs(900);

struct Watcher<T> {
    store: Rc<Store<T>>,
    scope: Scope,
    /// The collection and the version to resume from. Without them it is listed first.
    position: Option<(Request, String)>,
    /// Since when it has worked without a failure.
    sound_since: Option<Instant>,
}

pub(super) async fn run<T: Object>(store: Rc<Store<T>>, scope: Scope, doubted: Rc<Notify>) {
    let mut watcher = Watcher { store, scope, position: None, sound_since: None };
    let mut pause = FIRST_PAUSE;
    let mut next_doubt = Instant::now();
    loop {
        let doubt = async {
            tokio::time::sleep_until(next_doubt).await;
            doubted.notified().await;
        };
        let resumed = watcher.position.is_some();
        let error = tokio::select! {
            result = watcher.turn() => match result {
                Ok(()) => continue,
                Err(error) => error,
            },
            () = doubt => {
                next_doubt = Instant::now() + DOUBT_SPACING;
                watcher.position = None;
                watcher.store.report(&watcher.scope, Health::Behind, false);
                continue;
            }
        };
        tracing::debug!(
            kind = watcher.store.kind.name,
            namespace = watcher.scope,
            "watch: {error}"
        );
        if matches!(error, ApiError::Forbidden(_))
            && watcher.scope.is_none()
            && watcher.store.can_narrow()
        {
            return watcher.store.narrow();
        }
        if !can_resume(&error) {
            watcher.position = None;
        }
        // That is how an outage usually ends, and the pause has grown long by then.
        if resumed && error.code() == Some(410) {
            watcher.store.report(&watcher.scope, Health::Behind, false);
            continue;
        }
        // Watches break and expire in the ordinary course; only a failure to resume is news.
        let health = match watcher.sound_since.take() {
            Some(since) if since.elapsed() > LONGEST_PAUSE => {
                pause = FIRST_PAUSE;
                Health::Behind
            }
            Some(_) if pause == FIRST_PAUSE => Health::Behind,
            _ => Health::Down { why: T::explain(&error), refused: error.is_refusal() },
        };
        watcher.store.report(&watcher.scope, health, false);
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        if error.is_refusal() {
            watcher
                .store
                .api
                .turn(Limit::Retries, &[watcher.scope.as_deref().unwrap_or_default()])
                .await;
        }
        pause = if T::OPTIONAL { LONGEST_IDLE_PAUSE } else { LONGEST_PAUSE }.min(pause * 2);
    }
}

/// A server that is away or busy is spared a list. Any other failure may be tied to the version,
/// as when it is ahead of a restored cluster's, and would then come again at every try.
fn can_resume(error: &ApiError) -> bool {
    matches!(error, ApiError::Unreachable { .. } | ApiError::Status { code: 429 | 502 | 503, .. })
}

impl<T: Object> Watcher<T> {
    /// Lists if it must, then follows one watch to its end.
    async fn turn(&mut self) -> Result<(), ApiError> {
        let _deadline = Deadline::new("a watch of the cluster", TURN_LIMIT);
        let listed = self.position.is_none();
        let position = match self.position.take() {
            Some(position) => position,
            None => self.list().await?,
        };
        let (collection, version) = self.position.insert(position);
        let api = &self.store.api;
        let params = WatchParams {
            timeout: Some(WATCH_SECONDS),
            field_selector: T::FIELDS.map(Into::into),
            ..WatchParams::default()
        };
        let request = collection.watch(&params, version);
        let open = async |client: kube::Client, request| client.request_events::<T>(request).await;
        let mut events = pin!(api.send(DEADLINE, request, open).await?);
        let opened = Instant::now();
        self.sound_since.get_or_insert(opened);
        self.store.report(&self.scope, Health::Live, listed);

        let patience = Duration::from_secs(WATCH_SECONDS.into()) + DEADLINE;
        loop {
            let event = timeout_at(opened + patience, events.try_next()).await;
            let event = event.map_err(|_| api.silent(patience))?;
            let (object, deleted) = match event.map_err(|error| api.explain(error))? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, false),
                Some(WatchEvent::Deleted(object)) => (object, true),
                Some(WatchEvent::Bookmark(bookmark)) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                Some(WatchEvent::Error(status)) => {
                    return Err(api.explain(kube::Error::Api(status)));
                }
                None if opened.elapsed() < Duration::from_secs(WATCH_SECONDS.into()) / 2 => {
                    return Err(api.unreachable("the watch was cut short".into()));
                }
                None => return Ok(()),
            };
            *version = object.meta().resource_version.to_string();
            self.store.apply(object, deleted);
        }
    }

    async fn list(&self) -> Result<(Request, String), ApiError> {
        let Store { api, discovery, kind, .. } = &*self.store;
        let resource = kind.locate(api, discovery, T::SCALED).await?;
        let collection = resource.collection(self.scope.as_deref());
        self.store.resource.replace(Some(resource));
        let (objects, version) = api.list(&collection).await?;
        self.store.replace(&self.scope, objects);
        Ok((Request::new(collection), version))
    }
}
