//! From an `apiVersion` and a `kind` to the paths of their objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Resource;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request};

use super::discovery::Discovery;
use super::{Api, ApiError};
use crate::app::crd;

/// Kinds whose paths are known, and so need no discovery.
const BUILT_IN: [(&str, &str, &str); 9] = [
    ("v1", "Pod", "pods"),
    ("v1", "Secret", "secrets"),
    ("v1", "Service", "services"),
    ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
    (crd::API_VERSION, crd::KIND, crd::PLURAL),
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "ReplicaSet", "replicasets"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    api_version: String,
    pub name: String,
}

impl Kind {
    pub fn new(api_version: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), name: name.into() }
    }

    /// Finds a built-in kind, or else one that has a scale subresource. With `scaled`, a built-in
    /// kind needs one too: an App must not be able to start a watch of every Secret.
    pub(super) async fn locate(
        &self,
        api: &Api,
        discovery: &Discovery,
        scaled: bool,
    ) -> Result<ApiResource, ApiError> {
        if let Some(resource) = self.built_in()
            && (!scaled || self.api_version == "apps/v1")
        {
            return Ok(resource);
        }
        let list = discovery.resources(api, &self.api_version).await?;
        self.pick(&*list.ok_or_else(|| self.unknown())?)
    }

    pub fn built_in(&self) -> Option<ApiResource> {
        let (.., plural) =
            BUILT_IN.iter().find(|row| row.0 == self.api_version && row.1 == self.name)?;
        Some(self.resource(plural))
    }

    fn resource(&self, plural: &str) -> ApiResource {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", &self.api_version));
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, &self.name),
            plural,
        )
    }

    fn pick(&self, list: &APIResourceList) -> Result<ApiResource, ApiError> {
        let Self { api_version, name } = self;
        let found = list.resources.iter().find(|r| r.kind == *name && !r.name.contains('/'));
        let found = found.ok_or_else(|| self.unknown())?;
        let scale = format!("{}/scale", found.name);
        let lack = if !list.resources.iter().any(|resource| resource.name == scale) {
            "has no scale subresource"
        } else if !found.namespaced {
            "is not namespaced"
        } else {
            return Ok(self.resource(&found.name));
        };
        Err(ApiError::Unusable(format!(
            "kind {name} of {api_version} {lack}; use a Deployment, a StatefulSet, or a namespaced \
             custom kind whose definition has subresources.scale"
        )))
    }

    fn unknown(&self) -> ApiError {
        ApiError::Unusable(format!(
            "the cluster has no kind {} in {}; correct the workload's kind and apiVersion, or \
             install its CustomResourceDefinition",
            self.name, self.api_version
        ))
    }
}

/// Builds requests about the objects of a kind in one namespace, or in all.
pub fn requests(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}
