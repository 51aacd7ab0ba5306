//! Loads Apps from files and folders, and reloads them when they change.
//!
//! Changes are found by a sweep, which compares each file's metadata with the last. inotify only
//! brings a sweep forward and tells which files are still being written, so a file system without
//! events works too, with a delay. docs/manifest.md lists what each kind of change does.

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

use catalog::Catalog;
pub use catalog::Loaded;
pub use file::Purpose;
use file::{Fingerprint, Inspect, ManifestFile};
use listing::manifests_in;
pub use listing::read_text;
use writers::WriteWatcher;

/// The interval between routine sweeps is this much for each file, which keeps thousands of files
/// within a percent of a CPU.
const SWEEP_PER_FILE: Duration = Duration::from_millis(1);

pub struct ManifestLoader {
    /// These files and folders were given on the command line.
    roots: Vec<PathBuf>,
    /// A root whose fingerprint has changed since the last sweep brings the next one forward.
    root_fingerprints: Vec<Fingerprint>,
    /// Each file appears once, in the order given.
    files: Vec<ManifestFile>,
    writers: WriteWatcher,
    catalog: Catalog,
    next_sweep: Instant,
}

impl ManifestLoader {
    /// Reads every file, and returns a loader on which to [`poll`](Self::poll). It blocks.
    pub fn follow(paths: Vec<PathBuf>, now: Instant) -> (Self, Loaded) {
        Self::start(paths, WriteWatcher::new(), Purpose::Serving, &mut |_, _, _| {}, now)
    }

    /// Reads every file once.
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
        let (root_fingerprints, files, catalog) = Default::default();
        let mut loader =
            Self { roots, root_fingerprints, files, writers, catalog, next_sweep: now };
        loader.sweep(now);
        loader.files.iter_mut().for_each(|file| file.load(purpose, inspect));
        let loaded = loader.catalog.merge(&loader.files, now);
        (loader, loaded)
    }

    /// Returns the whole set of Apps if anything has changed. It blocks.
    pub fn poll(&mut self, now: Instant) -> Option<Loaded> {
        let mut changed = false;
        if self.writers.read_events()
            || now >= self.next_sweep
            || self.fingerprints() != self.root_fingerprints
        {
            changed = self.sweep(now);
        }
        if self.files.iter().any(|file| file.read_at.is_some_and(|read_at| now >= read_at)) {
            let paths = self.writers.being_written();
            let being_written = paths.filter_map(|path| Fingerprint::of(&path).file_id()).collect();
            for file in &mut self.files {
                changed |= file.poll(&being_written, now);
            }
        }
        (changed || self.catalog.has_expired(&self.files, now))
            .then(|| self.catalog.merge(&self.files, now))
    }

    fn fingerprints(&self) -> Vec<Fingerprint> {
        self.roots.iter().map(|root| Fingerprint::of(root)).collect()
    }

    /// Checks every file for a change, and returns whether a file has been removed.
    fn sweep(&mut self, now: Instant) -> bool {
        self.root_fingerprints = self.fingerprints();
        let paths = self.list();
        let any_removed = self.sync_files(paths, now);
        for file in &mut self.files {
            // inotify reports a write in the folder of a link's target, not in that of the link.
            if file.check_for_change(now)
                && file.path.is_symlink()
                && let Ok(target) = file.path.canonicalize()
            {
                self.writers.watch(folder_of(&target));
            }
        }
        self.next_sweep = now + SWEEP_PER_FILE * self.files.len() as u32;
        any_removed
    }

    /// Expands the roots into files. Each root is watched before it is listed, so that no write is
    /// missed in between.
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
                // A folder that cannot be listed keeps the files that it had.
                Err(_) => known.get(&**root).cloned().unwrap_or_else(|| vec![root.clone()]),
            });
        }
        if self.roots.len() > 1 {
            let mut seen = HashSet::new();
            files.retain(|file| seen.insert(file.strip_prefix(".").unwrap_or(file).to_owned()));
        }
        files
    }

    /// Makes `self.files` match `paths`, and returns whether any file was dropped.
    fn sync_files(&mut self, paths: Vec<PathBuf>, now: Instant) -> bool {
        let known = self.files.iter().map(|file| file.path.as_os_str());
        if known.eq(paths.iter().map(|path| path.as_os_str())) {
            return false;
        }
        let mut previous: HashMap<_, _> =
            self.files.drain(..).map(|file| (file.path.clone(), file)).collect();
        self.files = (paths.iter())
            .map(|path| previous.remove(&**path).unwrap_or_else(|| ManifestFile::new(path, now)))
            .collect();
        !previous.is_empty()
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
