//! One manifest file: notices a change, and reads it once the writer is done.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Inspect, Purpose, read_text};
use crate::app::Origin;
use crate::app::manifest::{self, Entry};
use crate::app::yaml::Diagnostic;

/// The most broken documents that are reported for one file.
const MAX_NAMELESS: usize = 100;
/// A file must have been left alone for this long before it is read.
pub const DEBOUNCE: Duration = Duration::from_millis(150);
/// The same, for a file that looks cut off: a script may close it and come back to append, and not
/// every file system has events. A writer that is known to have stalled is reported after this long.
pub const DEBOUNCE_IF_TRUNCATED: Duration = Duration::from_secs(4);

/// Device and inode.
pub type FileId = (u64, u64);

/// Differs after any write, rename or swap of a symbolic link; for a folder, after any change to
/// the names in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Fingerprint {
    File {
        file_id: FileId,
        size: u64,
        changed: (i64, i64),
        /// Its last change was a write, and not one of its times or its mode.
        written: bool,
    },
    /// A pipe, which can be read only once.
    Stream,
    Missing,
}

impl Fingerprint {
    pub fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(file) if file.is_file() || file.is_dir() => Self::File {
                file_id: (file.dev(), file.ino()),
                size: file.size(),
                changed: (file.ctime(), file.ctime_nsec()),
                written: (file.mtime(), file.mtime_nsec()) == (file.ctime(), file.ctime_nsec()),
            },
            Ok(_) => Self::Stream,
            Err(_) => Self::Missing,
        }
    }

    pub fn file_id(self) -> Option<FileId> {
        if let Self::File { file_id, .. } = self { Some(file_id) } else { None }
    }
}

pub struct ManifestFile {
    pub path: Arc<Path>,
    /// `None` until the first look.
    fingerprint: Option<Fingerprint>,
    changed_at: Instant,
    /// When to read it next, while it may hold something other than `entries`.
    pub due: Option<Instant>,
    /// Its writer has neither closed it nor written for a long time.
    pub stalled: bool,
    /// What `entries` came from.
    text: Option<Result<String, Diagnostic>>,
    pub entries: Vec<Entry>,
}

impl ManifestFile {
    pub fn new(path: &Path, now: Instant) -> Self {
        let (fingerprint, due, stalled, text, entries) = Default::default();
        Self { path: path.into(), fingerprint, changed_at: now, due, stalled, text, entries }
    }

    /// Reads it at once. It is read again when due, in case it was being written.
    pub fn load(&mut self, purpose: Purpose, inspect: Inspect<'_>) {
        self.accept(read_text(File::open(&self.path)), purpose, inspect);
    }

    /// Says whether the file has changed since the last look, and if so has it read soon.
    pub fn check_for_change(&mut self, now: Instant) -> bool {
        let fingerprint = Some(Fingerprint::of(&self.path));
        let has_changed = std::mem::replace(&mut self.fingerprint, fingerprint) != fingerprint;
        if has_changed {
            self.changed_at = now;
            self.due = (fingerprint != Some(Fingerprint::Stream)).then_some(now + DEBOUNCE);
        }
        has_changed
    }

    /// Reads it if it is due and finished, and says whether `entries` or `stalled` changed.
    pub fn poll(&mut self, being_written: &HashSet<FileId>, now: Instant) -> bool {
        if self.due.is_none_or(|due| now < due) {
            return false;
        }
        let is_overdue = now >= self.changed_at + DEBOUNCE_IF_TRUNCATED;
        // Setting a file's time, as tools that copy do, is heard as a write that is never closed.
        let is_open = matches!(
            self.fingerprint,
            Some(Fingerprint::File { file_id, written: true, .. }) if being_written.contains(&file_id)
        );
        if is_open && (self.stalled || !is_overdue) {
            self.due = Some(now + DEBOUNCE);
            return false;
        }
        let text = read_text(File::open(&self.path));
        if self.check_for_change(now) {
            return false;
        }
        let was_stalled = std::mem::take(&mut self.stalled);
        // A failure such as a lack of descriptors can pass without any change to the file.
        self.due = text.is_err().then_some(now + DEBOUNCE_IF_TRUNCATED);
        match (&self.text, &text) {
            (Some(old), new) if old == new => was_stalled,
            _ if is_open => {
                (self.stalled, self.due) = (true, Some(now + DEBOUNCE));
                true
            }
            (Some(Ok(old)), Ok(new)) if looks_truncated(old, new) && !is_overdue => {
                self.due = Some(self.changed_at + DEBOUNCE_IF_TRUNCATED);
                was_stalled
            }
            _ => {
                self.accept(text, Purpose::Serving, &mut |_, _, _| {});
                true
            }
        }
    }

    /// That is what `generate >apps.yaml` leaves while it runs, and for good if it fails.
    pub fn is_blank(&self) -> bool {
        matches!(&self.text, Some(Ok(text)) if text.trim().is_empty())
    }

    /// Whether an App that is not among `entries` may yet be meant to be there: the file is blank,
    /// some document has no readable name, or the file breaks off in a bad one.
    pub fn is_incomplete(&self) -> bool {
        self.is_blank()
            || self.entries.iter().any(|entry| entry.id.is_none())
            || self.entries.last().is_some_and(|entry| entry.app.is_err())
    }

    fn accept(&mut self, text: Result<String, Diagnostic>, purpose: Purpose, inspect: Inspect<'_>) {
        let path = &*self.path;
        let dir = path
            .parent()
            .filter(|_| self.fingerprint != Some(Fingerprint::Stream))
            .unwrap_or(Path::new(""));
        let origin = match purpose {
            Purpose::Serving => Origin::File { dir },
            Purpose::Cluster => Origin::Cluster,
        };
        let mut nameless = 0;
        let earlier = std::mem::take(&mut self.entries).into_iter().flat_map(|entry| entry.app);
        let earlier: HashMap<_, _> = earlier.map(|app| (app.id.clone(), app)).collect();
        self.entries = match &text {
            Ok(text) => manifest::objects(text)
                .filter_map(|object| {
                    let object = match object {
                        Ok(object) => object,
                        Err(fault) => return Some(fault.into()),
                    };
                    let mut entry = manifest::entry(&object, origin)?;
                    if let Ok(app) = &mut entry.app {
                        // An App that is as it was goes on sharing one spec with all who have it.
                        if let Some(same) = earlier.get(&app.id).filter(|same| *same == app) {
                            (entry.id, *app) = (Some(same.id.clone()), same.clone());
                        }
                        inspect(path, &object, app);
                    }
                    Some(entry)
                })
                .take_while(|entry| {
                    nameless += usize::from(entry.id.is_none());
                    nameless <= MAX_NAMELESS
                })
                .collect(),
            Err(fault) => vec![fault.clone().into()],
        };
        self.entries.shrink_to_fit();
        self.text = Some(text);
    }
}

/// Whether `new` is only the beginning of `old`, or has shrunk and now ends in mid-line.
fn looks_truncated(old: &str, new: &str) -> bool {
    old.starts_with(new) || (new.len() < old.len() && old.ends_with('\n') && !new.ends_with('\n'))
}
