//! Load shedding and a timeout for the pages that have to be rendered. Probes bypass both.

use std::time::Duration;

use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder};

/// The most requests that may wait for a render. It is below the port's limit on connections, so
/// that a new connection can replace an idle one and need not cut off a waiting request.
pub const MAX_WAITING: usize = 48;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Fails a request at once if [`MAX_WAITING`] are in flight over all clones, or after [`TIMEOUT`].
pub fn limit<S, R>(service: S) -> BoxCloneSyncService<R, S::Response, BoxError>
where
    S: Service<R, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    R: 'static,
{
    let layers = ServiceBuilder::new().load_shed().concurrency_limit(MAX_WAITING).timeout(TIMEOUT);
    BoxCloneSyncService::new(layers.service(service))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tower::load_shed::error::Overloaded;
    use tower::timeout::error::Elapsed;
    use tower::{ServiceExt, service_fn};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_over_the_limit_are_shed_until_one_is_abandoned_or_times_out() {
        let hung = limit(service_fn(|()| std::future::pending::<Result<(), BoxError>>()));
        let start = || {
            let mut request = Box::pin(hung.clone().oneshot(()));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        let mut waiting: Vec<_> = (0..MAX_WAITING).map(|_| start()).collect();
        assert!(hung.clone().oneshot(()).await.unwrap_err().is::<Overloaded>());
        waiting.pop();
        assert!(start().await.unwrap_err().is::<Elapsed>());
    }
}
