//! The Apps in files and folders, followed as they change.
//!
//! Events say when to look, and which files are still being written. What has changed is found by
//! looking, so a file system without events is followed too, only later.

mod catalog;
mod file;
mod listing;
#[cfg(test)]
mod tests;
#[cfg_attr(not(target_os = "linux"), path = "no_writers.rs")]
mod writers;

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::app::yaml::Node;
use crate::app::{App, AppId};
use catalog::Catalog;
use file::{Fingerprint, ManifestFile};
use listing::manifests_in;
pub use listing::read_text;
use writers::WriteWatcher;

/// Without an event or a change to a folder, a sweep of all files waits this long for each, which
/// keeps thousands of them within a percent of a CPU.
const SWEEP_PER_FILE: Duration = Duration::from_millis(1);

/// Sees each sound App, with its file and its document.
pub type Inspect<'a> = &'a mut dyn FnMut(&Path, &Node<'_>, &App);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    /// Every App in the order written, with the last good version of one that has turned bad.
    pub apps: Vec<App>,
    pub problems: Vec<LoadError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError {
    pub app: Option<AppId>,
    /// The file, line, field and remedy.
    pub text: String,
}

/// What the Apps in the files are for, which decides the fields that they may have.
#[derive(Clone, Copy)]
pub enum Purpose {
    Serving,
    /// Being applied to a cluster.
    Cluster,
}

pub struct ManifestLoader {
    /// The paths as given.
    roots: Vec<PathBuf>,
    /// Each file once, in the order given.
    files: Vec<ManifestFile>,
    writers: WriteWatcher,
    catalog: Catalog,
    /// When the next sweep is due, and the roots as the last one found them.
    swept: (Instant, Vec<Fingerprint>),
    /// When the first source is due to be read.
    due: Option<Instant>,
}

impl ManifestLoader {
    /// Reads everything, to be followed with [`ManifestLoader::poll`]. It blocks.
    pub fn follow(paths: Vec<PathBuf>, now: Instant) -> (Self, Loaded) {
        Self::start(paths, WriteWatcher::new(), Purpose::Serving, &mut |_, _, _| {}, now)
    }

    /// Reads everything once.
    pub fn inspect(paths: Vec<PathBuf>, purpose: Purpose, inspect: Inspect<'_>) -> Loaded {
        Self::start(paths, WriteWatcher::default(), purpose, inspect, Instant::now()).1
    }

    fn start(
        roots: Vec<PathBuf>,
        writers: WriteWatcher,
        purpose: Purpose,
        inspect: Inspect<'_>,
        now: Instant,
    ) -> (Self, Loaded) {
        let (files, catalog, due) = Default::default();
        let mut files = Self { roots, files, writers, catalog, swept: (now, Vec::new()), due };
        files.sweep(now);
        files.files.iter_mut().for_each(|source| source.load(purpose, inspect));
        let loaded = files.catalog.merge(&files.files, now);
        (files, loaded)
    }

    /// Answers only after a change. It blocks.
    pub fn poll(&mut self, now: Instant) -> Option<Loaded> {
        let (sweep_due, roots) = &self.swept;
        let may_have_changed =
            self.writers.read_events() || now >= *sweep_due || self.fingerprints() != *roots;
        let mut changed = may_have_changed && self.sweep(now);
        if self.due.is_some_and(|due| now >= due) {
            let being_written =
                self.writers.being_written().map(|file| Fingerprint::of(&file).file_id());
            let being_written = being_written.flatten().collect();
            for source in &mut self.files {
                changed |= source.poll(&being_written, now);
            }
            self.due = self.files.iter().filter_map(|source| source.due).min();
        }
        (changed || self.catalog.has_expired(&self.files, now))
            .then(|| self.catalog.merge(&self.files, now))
    }

    fn fingerprints(&self) -> Vec<Fingerprint> {
        self.roots.iter().map(|root| Fingerprint::of(root)).collect()
    }

    /// Looks at every file, and says whether one has gone.
    fn sweep(&mut self, now: Instant) -> bool {
        let roots = self.fingerprints();
        let files = self.list();
        let has_gone = self.sync_files(files, now);
        for source in &mut self.files {
            // Events come where a file really is, and not where a link to it is.
            if source.check_for_change(now)
                && source.path.is_symlink()
                && let Ok(target) = source.path.canonicalize()
            {
                self.writers.watch(folder_of(&target));
            }
        }
        self.swept = (now + SWEEP_PER_FILE * self.files.len() as u32, roots);
        self.due = self.files.iter().filter_map(|source| source.due).min();
        has_gone
    }

    /// The files that the roots stand for. Each root is watched before it is looked at.
    fn list(&mut self) -> Vec<PathBuf> {
        let known = LazyCell::new(|| {
            let mut by_folder = HashMap::<_, Vec<_>>::new();
            for ManifestFile { path, .. } in &self.files {
                by_folder.entry(folder_of(path)).or_default().push(path.to_path_buf());
            }
            by_folder
        });
        let mut files = Vec::new();
        for root in &self.roots {
            // A file that is mounted on its own has events, while its folder has none.
            self.writers.watch(root);
            files.extend(match manifests_in(root) {
                Ok(listed) => listed,
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                    self.writers.watch(folder_of(root));
                    vec![root.clone()]
                }
                // A folder that is out of reach has not been emptied.
                Err(_) => known.get(&**root).cloned().unwrap_or_else(|| vec![root.clone()]),
            });
        }
        if self.roots.len() > 1 {
            let mut seen = HashSet::new();
            files.retain(|file| seen.insert(file.strip_prefix(".").unwrap_or(file).to_owned()));
        }
        files
    }

    /// Leaves one source for each of `files`, and says whether any was dropped.
    fn sync_files(&mut self, files: Vec<PathBuf>, now: Instant) -> bool {
        let known = self.files.iter().map(|source| source.path.as_os_str());
        if known.eq(files.iter().map(|file| file.as_os_str())) {
            return false;
        }
        let mut earlier: HashMap<_, _> =
            self.files.drain(..).map(|source| (source.path.clone(), source)).collect();
        let source = |file: &PathBuf| {
            earlier.remove(&**file).unwrap_or_else(|| ManifestFile::new(file, now))
        };
        self.files = files.iter().map(source).collect();
        !earlier.is_empty()
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
