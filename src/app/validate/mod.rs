//! Checks an App's every field, and puts a valid App into canonical form.

mod names;
mod ranges;
mod revisions;
mod routes;
#[cfg(test)]
mod tests;
mod waking;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::HeaderName;

pub use names::MAX_HOST_BYTES;
pub(super) use ranges::{MAX_SCALE, out_of_range};
pub(super) use revisions::{MAX_REVISIONS, MAX_WEIGHT};
pub(super) use routes::{
    MAX_HEADER_VALUE_BYTES, MAX_HEADERS, MAX_METHODS, MAX_PAIRS, MAX_PART_BYTES, MAX_PARTS,
    MAX_ROUTES,
};
pub(super) use waking::{MAX_DEPENDENCIES, MAX_SCHEDULES};

use super::{Affinity, App, AppId, AppSpec, Interner, PortRef, Route, ScalingSpec};

pub(super) const MAX_PATH_BYTES: usize = 1024;

static SCALINGS: Interner<ScalingSpec> = Interner::empty();

/// Where a manifest comes from, which decides the fields it may have.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// Relative paths start from `dir`.
    File {
        dir: &'a Path,
    },
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct FieldError {
    /// Such as `spec.routes[0].hosts[1]`.
    pub field: String,
    /// The cause and the remedy.
    pub message: String,
}

/// Returns every error in `spec`, or else the App in canonical form: with a file's default route,
/// lower-case hosts and header names, and absolute paths.
pub fn validate(id: AppId, mut spec: AppSpec, origin: Origin<'_>) -> Result<App, Vec<FieldError>> {
    let mut validator = Validator { origin, errors: Vec::new() };
    validator.check("metadata.name", names::subdomain(&id.name));
    validator.check("metadata.namespace", names::label(&id.namespace));
    validator.revisions(&mut spec);
    validator.routes(&mut spec);
    validator.service(&spec);
    validator.scaling(&spec);
    validator.hold(&spec.hold);
    validator.waking(&id, &spec);
    validator.timeouts("spec.timeouts", &spec.timeouts);
    if let Some(affinity) = &spec.affinity {
        validator.affinity(affinity);
    }
    if spec.routes.is_empty() && validator.in_file() {
        let hosts = vec![format!("{}.localhost", id.name)];
        spec.routes.push(Route { hosts, ..Route::default() });
    }
    spec.routes.shrink_to_fit();
    if validator.errors.is_empty() {
        spec.scaling = SCALINGS.intern(spec.scaling);
        Ok(App { id, spec: Arc::new(spec) })
    } else {
        Err(validator.errors)
    }
}

struct Validator<'a> {
    origin: Origin<'a>,
    errors: Vec<FieldError>,
}

impl Validator<'_> {
    fn fail(&mut self, field: impl Display, message: impl Into<String>) {
        self.errors.push(FieldError { field: field.to_string(), message: message.into() });
    }

    fn check(&mut self, field: impl Display, result: Result<(), String>) {
        if let Err(message) = result {
            self.fail(field, message);
        }
    }

    /// Reports a list that is too long, and returns whether it is short enough to check its items.
    fn at_most(&mut self, field: impl Display, count: usize, max: usize) -> bool {
        if count > max {
            self.fail(field, format!("has {count} entries; keep it to {max}"));
        }
        count <= max
    }

    fn in_file(&self) -> bool {
        matches!(self.origin, Origin::File { .. })
    }

    /// An App in the cluster must not reach wakegate's own machine, or addresses of its choosing.
    fn files_only(&mut self, field: impl Display, instead: &str) {
        if !self.in_file() {
            self.fail(field, format!("is allowed only in a file; in the cluster, use {instead}"));
        }
    }

    fn local_path(&mut self, field: impl Display, path: &mut PathBuf) {
        let Origin::File { dir } = self.origin else { return };
        let text = path.to_string_lossy();
        if text.is_empty() || text.len() > 4096 || text.contains('\0') {
            return self.fail(field, "is not a path; write one of 1 to 4096 bytes");
        }
        match std::path::absolute(dir.join(&path)) {
            Ok(absolute) => *path = absolute.components().collect(),
            Err(error) => self.fail(field, format!("{error}; write an absolute path")),
        }
    }

    fn port(&mut self, field: impl Display, port: &mut PortRef) {
        if let PortRef::Name(name) = port
            && let Ok(number) = name.parse()
        {
            *port = PortRef::Number(number);
        }
        self.check(field, names::port(port));
    }

    fn header_name(&mut self, field: impl Display, name: &str) {
        if name.len() > 256 || name.parse::<HeaderName>().is_err() {
            let remedy = "use at most 256 letters, digits, `-` and `_`";
            self.fail(field, format!("`{name:.64}` is not a valid name; {remedy}"));
        }
    }

    fn service(&mut self, spec: &AppSpec) {
        match &spec.service {
            Some(_) if self.in_file() => self.fail(
                "spec.service",
                "is allowed only in the cluster; use routes instead, or `check --kubernetes` if \
                 this App is for kubectl",
            ),
            Some(service) => {
                self.check("spec.service.name", names::label(&service.name));
                self.check("spec.service.port", names::port(&PortRef::Number(service.port)));
            }
            None => {}
        }
    }

    fn affinity(&mut self, affinity: &Affinity) {
        match (&affinity.header, &affinity.cookie) {
            (Some(header), None) => self.header_name("spec.affinity.header", header),
            // The names of cookies and of headers have the same grammar.
            (None, Some(cookie)) => self.header_name("spec.affinity.cookie", cookie),
            _ => self.fail("spec.affinity", "set exactly one of header and cookie"),
        }
    }
}
