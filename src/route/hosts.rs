//! A map whose keys are host patterns: an exact name, `*.suffix` or `*`.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::app::MAX_HOST_BYTES;

#[derive(Clone, Debug)]
pub struct Hosts<T> {
    exact: HashMap<Box<str>, T>,
    /// These are keyed by what follows the `*`.
    wildcards: HashMap<Box<str>, T>,
}

impl<T> Default for Hosts<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), wildcards: HashMap::default() }
    }
}

impl<T> Hosts<T> {
    /// Replaces any earlier value of the same pattern.
    pub fn insert(&mut self, pattern: &str, value: T) {
        let (map, key) = self.map_and_key(pattern);
        map.insert(key, value);
    }

    /// Returns the value of the exact name, else of the longest wildcard, else of `*`.
    pub fn get(&self, host: &str) -> Option<&T> {
        self.matching(&canonical(host)).next()
    }

    pub(super) fn get_or_insert_with(&mut self, pattern: &str, new: impl FnOnce() -> T) -> &mut T {
        let (map, key) = self.map_and_key(pattern);
        map.entry(key).or_insert_with(new)
    }

    /// Returns every value that covers a [`canonical`] host, the most specific first.
    pub(super) fn matching(&self, host: &str) -> impl Iterator<Item = &T> {
        let wildcards = suffixes(host).filter_map(|suffix| self.wildcards.get(suffix));
        self.exact.get(host).into_iter().chain(wildcards)
    }

    fn map_and_key(&mut self, pattern: &str) -> (&mut HashMap<Box<str>, T>, Box<str>) {
        let pattern = canonical(pattern);
        match pattern.strip_prefix('*') {
            Some(suffix) => (&mut self.wildcards, suffix.into()),
            None => (&mut self.exact, pattern.into()),
        }
    }
}

/// Returns the host in lower case, without a final dot.
pub(super) fn canonical(host: &str) -> Cow<'_, str> {
    let host = host.strip_suffix('.').unwrap_or(host);
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

/// Returns what follows the `*` in each wildcard that covers `host`. For `a.b.c` that is `.b.c`,
/// `.c` and the empty string.
pub(super) fn suffixes(host: &str) -> impl Iterator<Item = &str> {
    // No pattern is longer, and hashing every suffix of a huge host would take quadratic time.
    let first = host.len().saturating_sub(MAX_HOST_BYTES).max(1);
    let dots = (first..host.len()).filter(|&at| host.as_bytes()[at] == b'.');
    dots.map(|at| &host[at..]).chain([""])
}
