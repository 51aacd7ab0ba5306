//! What kinds the API server has. All watches share the answers, so kinds that do not exist cost
//! next to no calls, however many of them Apps name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Limit;
use super::{Api, ApiError};

const LIFETIME: Duration = Duration::from_secs(5);

type Answer<T> = Result<Rc<T>, ApiError>;

/// The last answer, good or bad, and when it came.
struct Cached<T>(Mutex<Option<(Instant, Answer<T>)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: DeserializeOwned> Cached<T> {
    async fn get(&self, api: &Api, path: &str) -> Answer<T> {
        let mut last = self.0.lock().await;
        if let Some((when, answer)) = &*last {
            if when.elapsed() < LIFETIME {
                return answer.clone();
            }
            api.turn(Limit::Discovery, &[]).await;
        }
        let answer = api.get(path).await.map(Rc::new);
        last.insert((Instant::now(), answer)).1.clone()
    }
}

#[derive(Default)]
pub(super) struct Discovery {
    groups: Cached<APIGroupList>,
    /// Only for API versions that the server has had.
    resources: RefCell<HashMap<String, Rc<Cached<APIResourceList>>>>,
}

impl Discovery {
    /// `None` if the server has no such API version. Only a name that the server itself has listed
    /// becomes part of a path.
    pub async fn resources(
        &self,
        api: &Api,
        api_version: &str,
    ) -> Result<Option<Rc<APIResourceList>>, ApiError> {
        if api_version != "v1" {
            let groups = self.groups.get(api, "/apis").await?;
            let mut versions = groups.groups.iter().flat_map(|group| &group.versions);
            if !versions.any(|version| version.group_version == api_version) {
                return Ok(None);
            }
        }
        let cached = self.resources.borrow_mut().entry(api_version.into()).or_default().clone();
        match cached.get(api, &root(api_version)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }
}

/// The path under which the server keeps an API version.
pub(super) fn root(api_version: &str) -> String {
    let prefix = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{prefix}/{api_version}")
}
