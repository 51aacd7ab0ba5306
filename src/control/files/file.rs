//! One manifest file, which is read again once it has changed and its writer is done.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::listing::read_text;
use crate::app::manifest::{self, Entry};
use crate::app::yaml::{Diagnostic, Node};
use crate::app::{App, Origin};

/// At most this many documents without a readable name are reported for one file.
const MAX_NAMELESS: usize = 100;
/// A file must have been unchanged for this long before it is read.
pub const DEBOUNCE: Duration = Duration::from_millis(150);
/// A file that looks truncated waits longer, since a script may close it and then append, and not
/// every file system has events. A writer that keeps a file open is reported after this long.
pub const DEBOUNCE_IF_TRUNCATED: Duration = Duration::from_secs(4);

/// A callback for each valid App, with its file and its document.
pub type Inspect<'a> = &'a mut dyn FnMut(&Path, &Node<'_>, &App);

/// What the Apps in the files are for, which decides the fields that they may have.
#[derive(Clone, Copy)]
pub enum Purpose {
    Serving,
    /// They are to be applied to a cluster.
    Cluster,
}

/// A file is identified by its device and inode.
pub type FileId = (u64, u64);

/// The metadata by which a change is detected. A file's differs after any write, rename or swap of
/// a symbolic link, and a folder's after any change to the names in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Fingerprint {
    File {
        id: FileId,
        size: u64,
        changed: (i64, i64),
        /// Whether the last change was a write, as opposed to a change of its times or its mode.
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
                id: (file.dev(), file.ino()),
                size: file.size(),
                changed: (file.ctime(), file.ctime_nsec()),
                written: (file.mtime(), file.mtime_nsec()) == (file.ctime(), file.ctime_nsec()),
            },
            Ok(_) => Self::Stream,
            Err(_) => Self::Missing,
        }
    }

    pub fn file_id(self) -> Option<FileId> {
        if let Self::File { id, .. } = self { Some(id) } else { None }
    }
}

pub struct ManifestFile {
    pub path: Arc<Path>,
    /// This is `None` until the first check.
    fingerprint: Option<Fingerprint>,
    changed_at: Instant,
    /// The next read is due at this time. It is set while `entries` may be out of date.
    pub read_at: Option<Instant>,
    /// Whether its writer has neither closed it nor written for a long time.
    pub stalled: bool,
    /// The `entries` were parsed from this text.
    text: Option<Result<String, Diagnostic>>,
    pub entries: Vec<Entry>,
}

impl ManifestFile {
    pub fn new(path: &Path, now: Instant) -> Self {
        let (fingerprint, read_at, stalled, text, entries) = Default::default();
        Self { path: path.into(), fingerprint, changed_at: now, read_at, stalled, text, entries }
    }

    /// Reads the file at once. The scheduled read still follows, in case it was being written.
    pub fn load(&mut self, purpose: Purpose, inspect: Inspect<'_>) {
        self.parse(read_text(File::open(&self.path)), purpose, inspect);
    }

    /// Returns whether the file has changed since the last check, and if so schedules a read.
    pub fn check_for_change(&mut self, now: Instant) -> bool {
        let fingerprint = Fingerprint::of(&self.path);
        if self.fingerprint == Some(fingerprint) {
            return false;
        }
        self.fingerprint = Some(fingerprint);
        self.changed_at = now;
        self.read_at = (fingerprint != Fingerprint::Stream).then_some(now + DEBOUNCE);
        true
    }

    /// Reads the file if that is due and its writer is done. Returns whether `entries` or `stalled`
    /// changed.
    pub fn poll(&mut self, being_written: &HashSet<FileId>, now: Instant) -> bool {
        if self.read_at.is_none_or(|read_at| now < read_at) {
            return false;
        }
        let is_overdue = now >= self.changed_at + DEBOUNCE_IF_TRUNCATED;
        // inotify reports the setting of a file's time, as by `cp -p`, as a write with no close.
        let is_open = matches!(
            self.fingerprint,
            Some(Fingerprint::File { id, written: true, .. }) if being_written.contains(&id)
        );
        if is_open && (self.stalled || !is_overdue) {
            self.read_at = Some(now + DEBOUNCE);
            return false;
        }
        let text = read_text(File::open(&self.path));
        if self.check_for_change(now) {
            // It changed during the read, and another read is now scheduled.
            return false;
        }
        let was_stalled = std::mem::take(&mut self.stalled);
        // A failed read is retried, since an error such as a lack of descriptors can be temporary.
        self.read_at = text.is_err().then_some(now + DEBOUNCE_IF_TRUNCATED);
        match (&self.text, &text) {
            (Some(old), new) if old == new => was_stalled,
            _ if is_open => {
                (self.stalled, self.read_at) = (true, Some(now + DEBOUNCE));
                true
            }
            (Some(Ok(old)), Ok(new)) if looks_truncated(old, new) && !is_overdue => {
                self.read_at = Some(self.changed_at + DEBOUNCE_IF_TRUNCATED);
                was_stalled
            }
            _ => {
                self.parse(text, Purpose::Serving, &mut |_, _, _| {});
                true
            }
        }
    }

    /// A blank file is what `generate >apps.yaml` leaves while it runs, and after it has failed.
    pub fn is_blank(&self) -> bool {
        matches!(&self.text, Some(Ok(text)) if text.trim().is_empty())
    }

    /// Whether Apps may be missing from `entries` by accident: the file is blank, a document has no
    /// readable name, or the last document is invalid.
    pub fn is_incomplete(&self) -> bool {
        self.is_blank()
            || self.entries.iter().any(|entry| entry.id.is_none())
            || self.entries.last().is_some_and(|entry| entry.app.is_err())
    }

    fn parse(&mut self, text: Result<String, Diagnostic>, purpose: Purpose, inspect: Inspect<'_>) {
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
        let previous = std::mem::take(&mut self.entries).into_iter().flat_map(|entry| entry.app);
        let previous: HashMap<_, _> = previous.map(|app| (app.id.clone(), app)).collect();
        self.entries = match &text {
            Ok(text) => manifest::objects(text)
                .filter_map(|object| {
                    let object = match object {
                        Ok(object) => object,
                        Err(error) => return Some(error.into()),
                    };
                    let mut entry = manifest::entry(&object, origin)?;
                    if let Ok(app) = &mut entry.app {
                        // An unchanged App keeps its `Arc`s, so that its spec is in memory only once.
                        if let Some(same) = previous.get(&app.id).filter(|same| *same == app) {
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
            Err(error) => vec![error.clone().into()],
        };
        self.entries.shrink_to_fit();
        self.text = Some(text);
    }
}

/// Whether `new` is only the beginning of `old`, or has shrunk and now ends in mid-line.
fn looks_truncated(old: &str, new: &str) -> bool {
    old.starts_with(new) || (new.len() < old.len() && old.ends_with('\n') && !new.ends_with('\n'))
}
