//! KEDA's objects in the input, and the Services that they lead to.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use crate::app::import::object::Object;
use crate::app::import::options::{Key, Options};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    HttpScaledObject,
    InterceptorRoute,
}

impl Kind {
    /// Returns the fields that are known at each path, those of earlier releases included.
    pub fn fields(self) -> &'static [(&'static str, &'static [&'static str])] {
        const METRICS: (&str, &[&str]) = ("spec.scalingMetric", &["concurrency", "requestRate"]);
        const CONCURRENCY: (&str, &[&str]) = ("spec.scalingMetric.concurrency", &["targetValue"]);
        const RATE: (&str, &[&str]) =
            ("spec.scalingMetric.requestRate", &["targetValue", "window", "granularity"]);
        match self {
            Self::HttpScaledObject => &[
                (
                    "spec",
                    &[
                        "host",
                        "hosts",
                        "pathPrefixes",
                        "headers",
                        "scaleTargetRef",
                        "coldStartTimeoutFailoverRef",
                        "replicas",
                        "targetPendingRequests",
                        "scaledownPeriod",
                        "initialCooldownPeriod",
                        "scalingMetric",
                        "timeouts",
                    ],
                ),
                (
                    "spec.scaleTargetRef",
                    &["name", "deployment", "apiVersion", "kind", "service", "port", "portName"],
                ),
                ("spec.replicas", &["min", "max"]),
                ("spec.timeouts", &["conditionWait", "responseHeader"]),
                METRICS,
                CONCURRENCY,
                RATE,
            ],
            Self::InterceptorRoute => &[
                (
                    "spec",
                    &["target", "rules", "coldStart", "staticRoutes", "scalingMetric", "timeouts"],
                ),
                ("spec.target", &["service", "port", "portName"]),
                ("spec.coldStart", &["fallback", "placeholder", "maxPendingRequests"]),
                ("spec.timeouts", &["readiness", "request", "responseHeader"]),
                METRICS,
                CONCURRENCY,
                RATE,
            ],
        }
    }
}

/// An object that leads requests to a workload, and becomes one App.
pub struct Route<'a> {
    pub key: Key,
    pub kind: Kind,
    pub object: Object<'a>,
}

#[derive(Default)]
pub struct Input<'a> {
    routes: Vec<Route<'a>>,
    seen: HashSet<(Key, Kind)>,
    /// The ScaledObjects, by the route that their trigger names.
    scaled_objects: BTreeMap<Key, Object<'a>>,
    pub(super) services: HashMap<Key, Object<'a>>,
}

#[derive(Deserialize)]
struct Trigger {
    #[serde(default)]
    metadata: BTreeMap<String, String>,
}

impl<'a> Input<'a> {
    /// Returns whether the object will have a part in the output.
    pub fn add(
        &mut self,
        object: &Object<'a>,
        api_version: &str,
        kind: &str,
        options: &Options,
    ) -> Result<bool, String> {
        let key = || {
            let namespace = object.text("metadata.namespace")?;
            Ok::<_, String>(options.key(namespace, object.required("metadata.name")?))
        };
        let kind = match (api_version.split('/').next(), kind) {
            (Some("http.keda.sh"), "HTTPScaledObject") => Kind::HttpScaledObject,
            (Some("http.keda.sh"), "InterceptorRoute") => Kind::InterceptorRoute,
            (Some("keda.sh"), "ScaledObject") => {
                let triggers: Vec<Trigger> = object.optional("spec.triggers")?.unwrap_or_default();
                let named = triggers.into_iter().find_map(|Trigger { mut metadata }| {
                    metadata.remove("interceptorRoute").or(metadata.remove("httpScaledObject"))
                });
                let Some(name) = named else { return Ok(false) };
                self.scaled_objects.insert((key()?.0, name), object.checked()?);
                return Ok(true);
            }
            (Some("v1"), "Service") => {
                self.services.extend(key().ok().map(|key| (key, object.clone())));
                return Ok(false);
            }
            _ => return Ok(false),
        };
        let key = key()?;
        if !self.seen.insert((key.clone(), kind)) {
            return Err(object.at("metadata.name", "is given twice; remove one"));
        }
        self.routes.push(Route { key, kind, object: object.checked()? });
        Ok(true)
    }

    /// As in the add-on, an InterceptorRoute takes the place of an HTTPScaledObject of its name.
    pub(super) fn routes(&self) -> impl Iterator<Item = &Route<'a>> {
        self.routes.iter().filter(|route| !self.is_superseded(route))
    }

    pub(super) fn scaled_object(&self, route: &Route<'_>) -> Option<&Object<'a>> {
        self.scaled_objects.get(&route.key)
    }

    pub(super) fn note_unused(&self) {
        for route in self.routes.iter().filter(|route| self.is_superseded(route)) {
            route.object.note("kind", "is left out, for the InterceptorRoute of the same name");
        }
        let routes: HashSet<_> = self.routes.iter().map(|route| &route.key).collect();
        for (_, object) in self.scaled_objects.iter().filter(|(key, _)| !routes.contains(key)) {
            object.note("spec.triggers", "its route is not in the input; import the two together");
        }
    }

    fn is_superseded(&self, route: &Route<'_>) -> bool {
        route.kind == Kind::HttpScaledObject
            && self.seen.contains(&(route.key.clone(), Kind::InterceptorRoute))
    }
}
