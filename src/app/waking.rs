//! The parts of the manifest that say when an App wakes, and what clients get meanwhile.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct FixedResponse {
    /// From 200 to 599. Default 200.
    pub status: u16,
    /// Sent in addition to wakegate's own, or in place of those with the same name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Plain text, unless a content-type header says otherwise. Default: empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body: String,
}

impl Default for FixedResponse {
    fn default() -> Self {
        Self { status: 200, headers: BTreeMap::new(), body: String::new() }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WaitingPage {
    /// How long a navigation waits for the app before it gets the page. Default 1s.
    pub after: Option<Span>,
    /// What the page calls the app. Default: the host that was asked for.
    pub title: Option<String>,
    /// Replaces the page. `{{title}}`, `{{host}}`, `{{path}}` and `{{state}}` are filled in, and
    /// what reloads it is added.
    pub html: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fallback {
    /// The name of another App in the namespace.
    pub app: String,
    /// How long a request waits for this App first, unless its start has failed. Default:
    /// hold.timeout.
    pub after: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DependencyWait {
    BeforeRequests,
    BeforeStart,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Schedule {
    /// The days on which it begins, such as Sat or Mon-Fri. Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<String>,
    /// When it begins, such as 08:00. Default 00:00.
    pub from: Option<String>,
    /// When it ends; on the next day if this is earlier than from. Default 24:00.
    pub to: Option<String>,
    /// A name from the IANA database, such as Europe/Berlin.
    pub time_zone: String,
    /// The fewest pods during this time.
    pub min_scale: u32,
}
