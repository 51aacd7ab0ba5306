//! Tracks which files are being written, from the write and close events of inotify.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tracing::warn;

use super::listing::is_manifest;

/// The default value watches nothing.
#[derive(Default)]
pub struct WriteWatcher {
    inotify: Option<OwnedFd>,
    /// For each path, the watch descriptor of the inode that it last resolved to.
    watches: HashMap<PathBuf, i32>,
    /// The files that were written and not yet closed, each as a watch and a name in its folder. The
    /// name is empty if the watch is on the file itself.
    open: BTreeSet<(i32, PathBuf)>,
    warned: bool,
}

impl WriteWatcher {
    pub fn new() -> Self {
        let mut writers = Self::default();
        match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Ok(inotify) => writers.inotify = Some(inotify),
            Err(error) => writers.warn(error, "max_user_instances"),
        }
        writers
    }

    /// Watches for writes to a file, or to the files in a folder.
    pub fn watch(&mut self, path: &Path) {
        let Some(inotify) = &self.inotify else { return };
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::EXCL_UNLINK;
        match inotify::add_watch(inotify, path, writes | WatchFlags::MOVE | WatchFlags::DELETE) {
            Ok(watch) => drop(self.watches.insert(path.into(), watch)),
            Err(error @ Errno::NOSPC) => self.warn(error, "max_user_watches"),
            // A path that is missing or forbidden is reported when it is read.
            Err(_) => {}
        }
    }

    /// Drains the queued events, and returns whether one may concern a manifest.
    pub fn read_events(&mut self) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut may_have_changed = false;
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| Path::new(OsStr::from_bytes(name.to_bytes())));
            may_have_changed |= name.is_none_or(is_manifest);
            let file = (event.wd(), name.map(PathBuf::from).unwrap_or_default());
            if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(file);
            } else if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                // A close event may have been lost, and its file would then count as open for ever.
                self.open.clear();
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.watches.retain(|_, watch| *watch != event.wd());
                self.open.retain(|(watch, _)| *watch != event.wd());
            } else {
                self.open.remove(&file);
            }
        }
        may_have_changed
    }

    /// The files that have been written to, and not closed since.
    pub fn being_written(&self) -> impl Iterator<Item = PathBuf> {
        self.watches.iter().flat_map(|(path, &watch)| {
            let names = self.open.range((watch, PathBuf::new())..(watch + 1, PathBuf::new()));
            names.map(move |(_, name)| path.iter().chain(name).collect())
        })
    }

    fn warn(&mut self, error: Errno, limit: &str) {
        if !self.warned {
            self.warned = true;
            warn!(
                "cannot tell when the writer of a manifest has finished: {error}; raise the \
                 sysctl fs.inotify.{limit}"
            );
        }
    }
}
