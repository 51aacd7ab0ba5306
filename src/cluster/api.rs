//! Calls to the API server. Each has a deadline, and none is repeated behind the caller's back.

use std::cell::OnceCell;
use std::error::Error;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::request;
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::fair::{FairQueue, RateLimiter};
use super::{Meta, Object, Scale};

/// The field manager of every write, which tells wakegate's from its rivals'.
pub const MANAGER: &str = "wakegate";
/// For a call about one object, and for opening a watch.
pub(super) const DEADLINE: Duration = Duration::from_secs(5);
/// For each [`Priority`]. The client speaks HTTP/1, so this also bounds its connections.
const CALLS_AT_ONCE: usize = 32;
const CONFIRMATIONS_AT_ONCE: usize = 8;
const PAGE_SIZE: u32 = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);

pub(super) type Request = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "cannot load the cluster's credentials: {0}; point KUBECONFIG at a kubeconfig that works \
         with kubectl, or run wakegate in the cluster"
    )]
    Config(String),
    /// The request may have arrived all the same.
    #[error(
        "cannot reach the cluster at {url}: {cause}; check that it is up, and that the \
         kubeconfig's current context is the right one"
    )]
    Unreachable { url: String, cause: String },
    #[error("the cluster does not accept wakegate's credentials; renew them")]
    Unauthorized,
    #[error("{0}; grant that right in a Role and bind it to this user")]
    Forbidden(String),
    #[error("the cluster answered {code}: {message}")]
    Status { code: u16, message: String },
    /// Trouble with what was asked for, as a sentence with its remedy.
    #[error("{0}")]
    Unusable(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the server may have acted on the request, and might answer the next one.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Status { code: 500.., .. })
    }

    /// Whether the server turned the request down, and will again until a person does something.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Forbidden(_) => true,
            Self::Status { code, .. } => !matches!(code, 409 | 410 | 429 | 500..),
            _ => false,
        }
    }

    /// Whether a write that ended so may have been stored, or may yet be.
    pub fn leaves_doubt(&self) -> bool {
        // Admission comes before storage, though its failure or denial can be a 500 too.
        let by_admission = ["failed calling webhook", "denied the request"];
        self.is_inconclusive() && !by_admission.iter().any(|sign| self.to_string().contains(sign))
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// Each has its own queue, so that no number of other calls delays a write of a scale.
#[derive(Clone, Copy)]
pub enum Priority {
    Urgent,
    Normal,
}

/// The calls that repeat by themselves. Each kind has a rate of its own, so that one never waits
/// for another.
#[derive(Clone, Copy)]
pub enum Limit {
    /// The periodic reads about revisions that are awake.
    Audits,
    /// Reading anew what kinds the server has.
    Discovery,
    /// Trying again to raise a scale, after a refusal.
    RefusedRaises,
    /// Trying anything else again, after a refusal.
    Retries,
}

pub struct Api {
    /// Read once: a later `kubectl config use-context` must not turn wakegate on another cluster.
    config: OnceCell<Config>,
    client: Mutex<Option<Client>>,
    urgent: FairQueue,
    normal: FairQueue,
    confirming: FairQueue,
    /// One for each [`Limit`], in order.
    limits: [RateLimiter; 4],
}

impl Default for Api {
    fn default() -> Self {
        Self {
            config: OnceCell::new(),
            client: Mutex::default(),
            // A namespace whose admission webhook hangs must leave room for the others.
            urgent: FairQueue::new(CALLS_AT_ONCE, CALLS_AT_ONCE / 2),
            normal: FairQueue::new(CALLS_AT_ONCE, CALLS_AT_ONCE / 2),
            confirming: FairQueue::new(CONFIRMATIONS_AT_ONCE, CONFIRMATIONS_AT_ONCE / 2),
            limits: [
                RateLimiter::new(5, 1),
                RateLimiter::new(1, 5),
                RateLimiter::new(1, 10),
                RateLimiter::new(2, 10),
            ],
        }
    }
}

impl Api {
    /// Waits for a turn at a call whose rate must not grow with the number of Apps. `owner` is a
    /// namespace, and perhaps an App in it.
    pub async fn turn(&self, limit: Limit, owner: &[&str]) {
        self.limits[limit as usize].turn(owner).await;
    }

    /// Reads the object at `path`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        let request = http::Request::get(path).body(Vec::new());
        self.call(request.map_err(request::Error::BuildRequest)).await
    }

    /// Gives the objects, and the version from which a watch can follow them.
    pub async fn list<T: Object>(&self, collection: &str) -> Result<(Vec<T>, String), ApiError> {
        let collection = request::Request::new(collection);
        let params =
            ListParams { field_selector: T::FIELDS.map(Into::into), ..ListParams::default() };
        self.pages(params, |params| collection.list(params)).await
    }

    /// The metadata of the objects that `params` selects, as of now. When thousands of Apps go to
    /// sleep at once these wait for each other, with no deadline, and for nothing else.
    pub async fn list_metadata(
        &self,
        collection: &str,
        params: ListParams,
    ) -> Result<Vec<Meta>, ApiError> {
        #[derive(Deserialize)]
        struct Item {
            metadata: Meta,
        }
        let request = request::Request::new(collection);
        let list = self.pages::<Item>(params, |params| request.list_metadata(params));
        let (items, _) = self.confirming.run(&[namespace_in(collection)], list).await?;
        Ok(items.into_iter().map(|item| item.metadata).collect())
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        params: ListParams,
        request: impl Fn(&ListParams) -> Request,
    ) -> Result<(Vec<T>, String), ApiError> {
        let (mut params, mut objects) = (params.limit(PAGE_SIZE), Vec::new());
        loop {
            let read = async |client: Client, request| client.request(request).await;
            let page: Page<T> = self.send(PAGE_DEADLINE, request(&params), read).await?;
            objects.extend(page.items.unwrap_or_default());
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((objects, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// Merges `patch` into an object.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &str,
        patch: &serde_json::Value,
    ) -> Result<T, ApiError> {
        self.call(request::Request::new(collection).patch(
            name,
            &as_manager(),
            &Patch::Merge(patch),
        ))
        .await
    }

    pub async fn get_scale(
        &self,
        priority: Priority,
        collection: &str,
        name: &str,
    ) -> Result<Scale, ApiError> {
        self.call_with(priority, request::Request::new(collection).get_subresource("scale", name))
            .await
    }

    pub async fn patch_scale(
        &self,
        collection: &str,
        name: &str,
        patch: &serde_json::Value,
    ) -> Result<Scale, ApiError> {
        let (collection, patch) = (request::Request::new(collection), Patch::Merge(patch));
        let request = collection.patch_subresource("scale", name, &as_manager(), &patch);
        self.call_with(Priority::Urgent, request).await
    }

    /// A server-side apply of a whole Scale, as the field manager `manager`.
    pub async fn apply_scale(
        &self,
        collection: &str,
        name: &str,
        manager: &str,
        scale: &serde_json::Value,
    ) -> Result<Scale, ApiError> {
        let (collection, params) = (request::Request::new(collection), PatchParams::apply(manager));
        self.call(collection.patch_subresource("scale", name, &params, &Patch::Apply(scale))).await
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        self.call_with(Priority::Normal, request).await
    }

    async fn call_with<T: DeserializeOwned>(
        &self,
        priority: Priority,
        request: Request,
    ) -> Result<T, ApiError> {
        let queue = match priority {
            Priority::Urgent => &self.urgent,
            Priority::Normal => &self.normal,
        };
        self.send(DEADLINE, request, async |client, request| {
            let namespace = namespace_in(request.uri().path()).to_owned();
            queue.run(&[&namespace], client.request(request)).await
        })
        .await
    }

    /// Runs `exchange` under a deadline, and puts its failure into words.
    pub(super) async fn send<T>(
        &self,
        deadline: Duration,
        request: Request,
        exchange: impl AsyncFnOnce(Client, http::Request<Vec<u8>>) -> kube::Result<T>,
    ) -> Result<T, ApiError> {
        let request = request.map_err(|error| ApiError::Unusable(error.to_string()))?;
        let client = self.client().await?;
        match timeout(deadline, exchange(client, request)).await {
            Ok(result) => result.map_err(|error| self.explain(error)),
            Err(_) => Err(self.silent(deadline)),
        }
    }

    async fn client(&self) -> Result<Client, ApiError> {
        let mut client = self.client.lock().await;
        let valid =
            |client: &&Client| client.valid_until().is_none_or(|end| Timestamp::now() < end);
        if let Some(client) = client.as_ref().filter(valid) {
            return Ok(client.clone());
        }
        let config = match self.config.get() {
            Some(config) => config.clone(),
            None => {
                let mut config = Config::infer().await.map_err(|error| {
                    ApiError::Config(error.source().unwrap_or(&error).to_string())
                })?;
                // Its retries last minutes, and would repeat a write that is no longer wanted.
                config.default_retry = false;
                config.connect_timeout = Some(DEADLINE);
                self.config.get_or_init(|| config).clone()
            }
        };
        // This may run a credential plugin, and wait for it.
        let built = tokio::task::spawn_blocking(move || Client::try_from(config).map_err(Box::new));
        let built = built.await.map_err(|error| ApiError::Config(error.to_string()))?;
        Ok(client.insert(built.map_err(|error| ApiError::Config(error.to_string()))?).clone())
    }

    pub(super) fn explain(&self, error: kube::Error) -> ApiError {
        let kube::Error::Api(status) = error else {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
            return self.unreachable(causes.last().unwrap_or(&error).to_string());
        };
        match status.code {
            401 => {
                // A new client reads the certificate files and runs the credential plugin again.
                if let Ok(mut client) = self.client.try_lock() {
                    *client = None;
                }
                ApiError::Unauthorized
            }
            // Admission policies and quotas answer 403 too, and no Role helps with those.
            403 if status.message.contains(" cannot ") => ApiError::Forbidden(status.message),
            code => ApiError::Status { code, message: status.message },
        }
    }

    pub(super) fn silent(&self, waited: Duration) -> ApiError {
        self.unreachable(format!("no answer in {}s", waited.as_secs()))
    }

    pub(super) fn unreachable(&self, cause: String) -> ApiError {
        let url = self.config.get().map(|config| config.cluster_url.to_string());
        ApiError::Unreachable { url: url.unwrap_or_default(), cause }
    }
}

fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

/// Empty for a path that is in no namespace.
fn namespace_in(path: &str) -> &str {
    path.split('/').skip_while(|segment| *segment != "namespaces").nth(1).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_admission_stopped_cannot_land() {
        let doubt =
            |message: &str| ApiError::Status { code: 500, message: message.into() }.leaves_doubt();
        assert!(!doubt(r#"Internal error occurred: failed calling webhook "a.example": EOF"#));
        assert!(!doubt(r#"admission webhook "a.example" denied the request: no policy"#));
        assert!(doubt("etcdserver: request timed out"));
    }
}
