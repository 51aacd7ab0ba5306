//! Proves that a store is current. A watch whose connection has died in silence looks healthy for
//! half a minute, and a scale-down must not rest on it.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use kube::api::ListParams;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::{EVERYTHING, Store, Subscription};
use crate::cluster::objects::{Object, Pod};
use crate::cluster::{ApiError, Selector};

/// An event that takes longer than this to arrive counts as lost.
const CATCH_UP: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

/// Ends once the watch has shown all that the API server had when this was first polled.
pub type Confirmation = LocalBoxFuture<'static, Result<(), ApiError>>;

/// When the last list of a whole namespace was asked for, and what came of it.
pub(super) type Confirmed = Mutex<Option<(Instant, Result<(), ApiError>)>>;

impl<T: Object> Store<T> {
    /// `known` are the objects that the store has, of those that `params` selects.
    async fn confirm(
        &self,
        namespace: &str,
        mut params: ListParams,
        known: Vec<Rc<T>>,
    ) -> Result<(), ApiError> {
        params.field_selector = params.field_selector.or(T::FIELDS.map(Into::into));
        let collection = self.collection(namespace).ok_or_else(|| self.behind())?;
        let listed = self.api.list_metadata(&collection, params).await?;
        let mut unlisted: HashMap<_, _> =
            known.iter().map(|old| (&old.meta().uid, old.meta())).collect();
        // An object that the store had, and has no longer, was deleted after it was listed.
        let mut listed: Vec<_> =
            listed.into_iter().map(|meta| (unlisted.remove(&meta.uid).is_some(), meta)).collect();
        let deadline = Instant::now() + CATCH_UP;
        loop {
            self.with_shelf(namespace, |shelf| {
                let stored = |uid: &str| shelf.get(uid).map(|object| object.meta());
                listed.retain(|(was_known, meta)| {
                    stored(&meta.uid).map_or(!was_known, |stored| stored.precedes(meta))
                });
                unlisted.retain(|uid, old| {
                    stored(uid)
                        .is_some_and(|stored| stored.resource_version == old.resource_version)
                });
            });
            if listed.is_empty() && unlisted.is_empty() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                self.doubt(namespace);
                return Err(self.behind());
            }
            sleep(POLL).await;
        }
    }

    /// Confirms the objects that have `key`, which are those that `params` selects. If the store
    /// has a feed, this also waits until its reader has the object of that name.
    pub fn confirm_key(
        self: &Rc<Self>,
        namespace: &str,
        key: &str,
        params: ListParams,
    ) -> Confirmation {
        let (store, namespace, key) = (self.clone(), namespace.to_owned(), key.to_owned());
        Box::pin(async move {
            store.confirm(&namespace, params, store.objects(&namespace, &key)).await?;
            while store.tap.get().is_some_and(|tap| tap.has_unread(&namespace, &key)) {
                sleep(POLL).await;
            }
            Ok(())
        })
    }

    fn behind(&self) -> ApiError {
        ApiError::Unusable(format!("the watch of every {} has fallen behind", self.kind.name))
    }
}

impl<T: Object> Subscription<T> {
    /// Confirms every object in the namespace. All who ask during one list share the next.
    pub fn confirm_namespace(&self) -> Confirmation {
        let (store, namespace) = (self.store.clone(), self.namespace.clone());
        Box::pin(async move {
            let asked = Instant::now();
            let confirmed = store.confirmed.get_or_make(namespace.to_string(), Rc::default);
            let mut last = confirmed.lock().await;
            if let Some((_, outcome)) = last.as_ref().filter(|(began, _)| *began >= asked) {
                return outcome.clone();
            }
            let (began, known) = (Instant::now(), store.objects(&namespace, EVERYTHING));
            let outcome = store.confirm(&namespace, ListParams::default(), known).await;
            last.insert((began, outcome)).1.clone()
        })
    }
}

impl Subscription<Pod> {
    /// Confirms the pods that `selector` matches, which must be among those followed.
    pub fn confirm_matching(&self, selector: &Selector) -> Confirmation {
        let (store, namespace) = (self.store.clone(), self.namespace.clone());
        let params = ListParams::default().labels(&selector.to_string());
        let mut known = self.objects();
        known.retain(|pod| selector.matches(&pod.labels));
        Box::pin(async move { store.confirm(&namespace, params, known).await })
    }
}
