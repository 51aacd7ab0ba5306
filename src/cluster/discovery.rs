//! Finds out which kinds the API server has. All watches share the responses, so kinds that do not
//! exist cost very few calls, however many of them Apps name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::Client;
use kube::core::ApiResource;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Api, ApiError, CallClass};

const LIFETIME: Duration = Duration::from_secs(5);

type Outcome<T> = Result<Rc<T>, ApiError>;

/// The last response or error, and when it came.
#[derive(Default)]
struct Cached<T>(Mutex<Option<(Instant, Outcome<T>)>>);

impl<T> Cached<T> {
    async fn get(
        &self,
        api: &Api,
        read: impl AsyncFnOnce(Client) -> kube::Result<T>,
    ) -> Outcome<T> {
        let mut last = self.0.lock().await;
        if let Some((when, outcome)) = &*last {
            if when.elapsed() < LIFETIME {
                return outcome.clone();
            }
            api.throttle(CallClass::Discovery, &[]).await;
        }
        let outcome = api.with_client(read).await.map(Rc::new);
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }
}

#[derive(Default)]
pub struct Discovery {
    groups: Cached<APIGroupList>,
    /// This has entries only for API versions that the server has listed, so Apps cannot make it
    /// grow.
    resources: RefCell<HashMap<String, Rc<Cached<APIResourceList>>>>,
}

impl Discovery {
    /// Returns the plural of a kind, provided that wakegate can scale it. That condition also keeps
    /// an App from starting a watch of, say, every Secret.
    pub async fn scalable_plural(
        &self,
        api: &Api,
        wanted: &ApiResource,
    ) -> Result<String, ApiError> {
        let ApiResource { api_version, kind, .. } = wanted;
        let list = self.resources(api, api_version).await?;
        let all = list.as_ref().map_or(&[][..], |list| &list.resources);
        let Some(found) = all.iter().find(|r| r.kind == *kind && !r.name.contains('/')) else {
            return Err(ApiError::Unusable(format!(
                "the cluster has no kind {kind} in {api_version}; correct the workload's kind and \
                 apiVersion, or install its CustomResourceDefinition"
            )));
        };
        let scale = format!("{}/scale", found.name);
        let lack = if !all.iter().any(|resource| resource.name == scale) {
            "has no scale subresource"
        } else if !found.namespaced {
            "is not namespaced"
        } else {
            return Ok(found.name.clone());
        };
        Err(ApiError::Unusable(format!(
            "kind {kind} of {api_version} {lack}; use a Deployment, a StatefulSet, or a namespaced \
             custom kind whose definition has subresources.scale"
        )))
    }

    /// Returns `None` if the server has no such API version. Only a name that the server itself has
    /// listed becomes part of a path.
    async fn resources(
        &self,
        api: &Api,
        api_version: &str,
    ) -> Result<Option<Rc<APIResourceList>>, ApiError> {
        if api_version != "v1" {
            let groups =
                self.groups.get(api, async |client| client.list_api_groups().await).await?;
            let mut versions = groups.groups.iter().flat_map(|group| &group.versions);
            if !versions.any(|version| version.group_version == api_version) {
                return Ok(None);
            }
        }
        let cached = self.resources.borrow_mut().entry(api_version.into()).or_default().clone();
        let read = async |client: Client| match api_version {
            "v1" => client.list_core_api_resources(api_version).await,
            _ => client.list_api_group_resources(api_version).await,
        };
        match cached.get(api, read).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
