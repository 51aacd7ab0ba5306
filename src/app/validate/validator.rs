//! Collects the errors in one App, and has the checks that several of its parts share.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use http::HeaderName;

use super::names;
use crate::app::PortRef;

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
    /// This is a path such as `spec.routes[0].hosts[1]`.
    pub field: String,
    /// The message gives the cause and the remedy.
    pub message: String,
}

pub struct Validator<'a> {
    pub origin: Origin<'a>,
    pub errors: Vec<FieldError>,
}

impl Validator<'_> {
    pub fn fail(&mut self, field: impl Display, message: impl Into<String>) {
        self.errors.push(FieldError { field: field.to_string(), message: message.into() });
    }

    pub fn check(&mut self, field: impl Display, result: Result<(), String>) {
        if let Err(message) = result {
            self.fail(field, message);
        }
    }

    pub fn report(&mut self, at: &str, name: &str, error: Option<String>) {
        self.check(format_args!("{at}.{name}"), error.map_or(Ok(()), Err));
    }

    /// Reports a list that is too long, and returns whether it is short enough to check its items.
    pub fn at_most(&mut self, field: impl Display, count: usize, max: usize) -> bool {
        if count > max {
            self.fail(field, format!("has {count} entries; keep it to {max}"));
        }
        count <= max
    }

    pub fn in_file(&self) -> bool {
        matches!(self.origin, Origin::File { .. })
    }

    /// An App in the cluster must not reach wakegate's own machine, or addresses of its choosing.
    pub fn files_only(&mut self, field: impl Display, instead: &str) {
        if !self.in_file() {
            self.fail(field, format!("is allowed only in a file; in the cluster, use {instead}"));
        }
    }

    pub fn local_path(&mut self, field: impl Display, path: &mut PathBuf) {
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

    pub fn port(&mut self, field: impl Display, port: &mut PortRef) {
        if let PortRef::Name(name) = port
            && let Ok(number) = name.parse()
        {
            *port = PortRef::Number(number);
        }
        self.check(field, names::port(port));
    }

    pub fn header_name(&mut self, field: impl Display, name: &str) {
        if name.len() > 256 || name.parse::<HeaderName>().is_err() {
            let remedy = "use at most 256 letters, digits, `-` and `_`";
            self.fail(field, format!("`{name:.64}` is not a valid name; {remedy}"));
        }
    }
}

pub fn between<T: PartialOrd + Display>(value: Option<T>, low: T, high: T) -> Option<String> {
    let outside = value.filter(|value| !(&low..=&high).contains(&value));
    outside.map(|value| format!("{value} is out of range; write a value from {low} to {high}"))
}
