//! An App's status, from what is known of it.

use std::fmt::Display;
use std::rc::Rc;
use std::time::SystemTime;

use super::published::Published;
use super::service::Standing;
use crate::app::{App, AppStatus, Condition, RevisionState};
use crate::cluster::AppObject;

/// The most that an Event's note may have, and enough for a message.
const MOST_BYTES: usize = 1024;
const MOST_WARNINGS: usize = 8;

pub fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MOST_BYTES)].into()
}

/// Whether an App is Ready, and the word for why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Asleep,
    Waking,
    Awake,
    Invalid,
    Conflict,
    FailedStart,
    WorkloadUnusable,
    ServiceRefused,
    Misconfigured,
    ServicePending,
}

pub struct Evidence<'a> {
    pub object: &'a AppObject,
    pub served: Option<&'a Rc<App>>,
    /// One for each revision of `served`.
    pub published: Vec<&'a Published>,
    pub problems: &'a [String],
    pub service: Standing,
    pub port: Option<u16>,
}

impl Evidence<'_> {
    /// Less `accepted`.
    pub fn status(&self) -> (State, AppStatus) {
        let (state, message) = self.verdict();
        let sound = matches!(state, State::Asleep | State::Waking | State::Awake);
        let status = if sound { "True" } else { "False" };
        let earlier = self.object.status.conditions.iter().find(|old| *old.status == *status);
        let now = || humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let ready = Condition {
            r#type: "Ready".into(),
            status: status.into(),
            reason: format!("{state:?}").into(),
            message: clip(&message).into(),
            observed_generation: self.object.generation,
            last_transition_time: earlier.map_or_else(now, |old| old.last_transition_time.clone()),
        };
        let status = AppStatus {
            observed_generation: self.object.generation,
            conditions: [ready].into(),
            desired: self.sum(|each| each.status.desired),
            ready: self.sum(|each| each.status.ready),
            revisions: self.published.iter().map(|each| self.revision(each)).collect(),
            service_port: self.port,
            accepted: None,
        };
        (state, status)
    }

    fn sum(&self, count: fn(&Published) -> u32) -> u32 {
        self.published.iter().map(|each| count(each)).fold(0, u32::saturating_add)
    }

    fn revision(&self, each: &Published) -> RevisionState {
        let (name, status) = (each.name(), &each.status);
        let template = status.initialized_template.or_else(|| initialized(self.object, name));
        RevisionState {
            name: name.into(),
            desired: status.desired,
            ready: status.ready,
            reason: clip(&status.reason.to_string()).into(),
            warnings: status
                .warnings
                .iter()
                .take(MOST_WARNINGS)
                .map(|warning| clip(&warning.to_string()))
                .collect(),
            initialized_template: template.map(|hash| format!("{hash:016x}").into()),
        }
    }

    fn verdict(&self) -> (State, String) {
        let problems = self.problems.join("; ");
        let kept = if self.served.is_some() { " (the last good version is serving)" } else { "" };
        match &self.object.wanted {
            Err(_) => return (State::Invalid, problems + kept),
            Ok(wanted) if Some(wanted) != self.served => return (State::Conflict, problems + kept),
            Ok(_) => {}
        }
        if let Some(why) = self.tell(|each| each.problem()) {
            return (State::WorkloadUnusable, why);
        }
        if let Some(why) = self.tell(|each| each.status.failed.then_some(&each.status.reason)) {
            return (State::FailedStart, why);
        }
        let state = match &self.service {
            Standing::Refused(why) => return (State::ServiceRefused, why.clone()),
            _ if !problems.is_empty() => return (State::Misconfigured, problems),
            Standing::Pending => return (State::ServicePending, "setting up its Service".into()),
            _ if self.sum(|each| each.status.desired) == 0 => State::Asleep,
            _ if self.sum(|each| each.status.ready) == 0 => State::Waking,
            _ => State::Awake,
        };
        (state, self.tell(|each| Some(&each.status.reason)).unwrap_or_default())
    }

    /// What the revisions have to say, each with its name if there are several.
    fn tell<T: Display>(&self, say: impl Fn(&Published) -> Option<&T>) -> Option<String> {
        let said = self.published.iter().filter_map(|each| {
            let (name, text) = (each.name(), say(each)?);
            Some(if self.published.len() > 1 {
                format!("{name}: {text}")
            } else {
                text.to_string()
            })
        });
        said.reduce(|all, next| all + " | " + &next)
    }
}

/// The pod template that the stored status says has had its initial scale.
pub fn initialized(object: &AppObject, revision: &str) -> Option<u64> {
    let stored = object.status.revisions.iter().find(|stored| *stored.name == *revision)?;
    u64::from_str_radix(stored.initialized_template.as_ref()?, 16).ok()
}
