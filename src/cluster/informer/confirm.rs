//! Proves that a cache is current. A watch whose connection has silently died looks healthy for
//! half a minute, and a scale-down must not rely on it.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};

use super::index::EVERYTHING;
use super::watches::Informer;
use crate::app::AppId;
use crate::cluster::{ApiError, Object};

/// An event that takes longer than this to arrive counts as lost.
const CATCH_UP: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

/// A confirmation ends once the cache shows all that the API server had when it was first polled.
pub type Confirmation = LocalBoxFuture<'static, Result<(), ApiError>>;

/// Lists the objects that `params` selects, and waits for the cache to agree. `known` are those of
/// them that the cache has now.
pub async fn confirm<T: Object>(
    informer: &Informer<T>,
    namespace: &str,
    mut params: ListParams,
    known: Vec<Rc<T>>,
) -> Result<(), ApiError> {
    let cache = &informer.cache;
    params.field_selector = params.field_selector.or(T::FIELDS.map(Into::into));
    let listed = informer.api.list_metadata(&cache.requests(Some(namespace)), params).await?;
    let mut unlisted: HashMap<_, _> =
        known.iter().map(|old| (&old.meta().uid, old.meta())).collect();
    // An object that the cache had, and has no longer, was deleted after it was listed.
    let mut listed: Vec<_> =
        listed.into_iter().map(|meta| (unlisted.remove(&meta.uid).is_some(), meta)).collect();
    let deadline = Instant::now() + CATCH_UP;
    loop {
        cache.with_index(namespace, |index| {
            let cached = |uid: &str| index.get(uid).map(|object| object.meta());
            listed.retain(|(was_known, meta)| {
                cached(&meta.uid).map_or(!was_known, |cached| cached.precedes(meta))
            });
            unlisted.retain(|uid, old| {
                cached(uid).is_some_and(|cached| cached.resource_version == old.resource_version)
            });
        });
        if listed.is_empty() && unlisted.is_empty() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            informer.relist(namespace);
            let why = format!("the watch of every {} has fallen behind", cache.kind());
            return Err(ApiError::Unusable(why));
        }
        sleep(POLL).await;
    }
}

/// Confirms the objects that have `key`, which are those that `params` selects. If the kind has a
/// change queue, this also waits until the object of that name has been taken from it.
pub fn confirm_key<T: Object>(
    informer: &Rc<Informer<T>>,
    namespace: &str,
    key: &str,
    params: ListParams,
) -> Confirmation {
    let (informer, namespace, key) = (informer.clone(), namespace.to_owned(), key.to_owned());
    Box::pin(async move {
        let cache = &informer.cache;
        confirm(&informer, &namespace, params, cache.objects(&namespace, &key)).await?;
        while cache.queued.borrow().contains(&AppId::new(&namespace, &key)) {
            sleep(POLL).await;
        }
        Ok(())
    })
}

/// Confirms every object in a namespace. Callers that arrive during one list share the next one.
pub async fn confirm_namespace<T: Object>(
    informer: &Informer<T>,
    namespace: &str,
) -> Result<(), ApiError> {
    let asked = Instant::now();
    let shared = informer.confirmations.get_or_make(namespace.into(), Rc::default);
    let mut last = shared.lock().await;
    if let Some((began, outcome)) = &*last
        && *began >= asked
    {
        return outcome.clone();
    }
    let (began, known) = (Instant::now(), informer.cache.objects(namespace, EVERYTHING));
    let outcome = confirm(informer, namespace, ListParams::default(), known).await;
    *last = Some((began, outcome.clone()));
    outcome
}
