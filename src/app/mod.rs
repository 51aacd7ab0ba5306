//! The App manifest, and the vocabulary that every other part shares.

mod annotations;
mod common;
pub mod crd;
mod fleet;
mod id;
pub mod knative;
mod layers;
mod load;
pub mod manifest;
mod pod;
mod references;
mod scaling;
mod schema;
mod spelling;
mod status;
mod stop;
mod timetable;
mod units;
mod validate;
mod waking;
pub mod yaml;

pub use annotations::PREFIX as KNATIVE_PREFIX;
pub use common::Common;
pub use fleet::{Fleet, Removal, ScaleChange};
pub use id::{AppId, NAMESPACES, RevisionId};
pub use load::{Load, PodLoad, Sample};
pub use pod::{Address, Pod, PodId, PodState, Port};
pub use scaling::{Averaging, Metric, Scaling, ScalingSpec};
pub use schema::*;
pub use spelling::{nearest, suggest};
pub use status::{AppStatus, Condition, RevisionState};
pub use stop::{StopPolicy, StopSignal};
pub use timetable::Timetable;
pub use units::{Size, Span};
pub use validate::{MAX_HOST_BYTES, Origin, Problem, validate};
pub use waking::{DependencyWait, Fallback, FixedAnswer, Schedule, WaitingPage};
