//! Files and the cluster, as one stream of changes to the Apps that are served.

use std::rc::Rc;

use tracing::warn;

use super::claims::{Admission, Update};
use super::files::Loaded;
use super::operator::{Operator, Reader};
use super::source::Source;
use crate::status::Problem;

pub enum AppSource {
    /// The files give all Apps anew after each change, and the admission finds what that changes.
    Files(Source, Admission),
    Cluster(Reader),
}

impl AppSource {
    /// Ends when there is an update, or with `None` when only [`AppSource::problems`] has changed.
    pub async fn next(&mut self) -> Option<Update> {
        match self {
            Self::Files(source, admission) => Some(review(admission, source.next().await)),
            Self::Cluster(reader) => reader.next().await,
        }
    }

    /// Whether every App has been read.
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Files(..) => true,
            Self::Cluster(reader) => reader.is_complete(),
        }
    }

    /// Why Apps cannot be read.
    pub fn problems(&self) -> Vec<Problem> {
        match self {
            Self::Files(..) => Vec::new(),
            Self::Cluster(reader) => reader.troubles().collect(),
        }
    }

    pub fn operator(&self) -> Option<&Rc<Operator>> {
        match self {
            Self::Files(..) => None,
            Self::Cluster(reader) => Some(&reader.operator),
        }
    }
}

pub fn review(admission: &mut Admission, loaded: Loaded) -> Update {
    if loaded.apps.is_empty() && loaded.problems.is_empty() {
        warn!("there are no Apps; every request gets 404 until one is added");
    }
    let mut verdicts = admission.review(loaded.apps);
    let unusable = loaded.problems.into_iter().map(|p| Problem::new(p.app.as_ref(), p.text));
    verdicts.refused.extend(unusable);
    Update { verdicts, ..Update::default() }
}
