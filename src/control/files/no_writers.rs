//! Stands in for `writers.rs` on systems without inotify, which report no writes.

use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct WriteWatcher {}

impl WriteWatcher {
    pub fn new() -> Self {
        Self {}
    }

    pub fn watch(&mut self, _path: &Path) {}

    pub fn read_events(&mut self) -> bool {
        false
    }

    pub fn being_written(&self) -> impl Iterator<Item = PathBuf> {
        std::iter::empty()
    }
}
