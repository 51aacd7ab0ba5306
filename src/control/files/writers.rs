//! Which files are being written: inotify tells of each write, and of the close that ends them.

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

/// The default hears nothing.
#[derive(Default)]
pub struct WriteWatcher {
    inotify: Option<OwnedFd>,
    /// The watch on whatever each path led to last.
    watches: HashMap<PathBuf, i32>,
    /// Written and not yet closed: a name in a watched folder, or an empty one for a watched file.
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

    /// Hears of writes to a file, or to the files in a folder.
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

    /// Takes in the events so far, and says whether one may concern a manifest.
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
                // A close may be among what was lost, and would be waited for in vain.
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
        if !std::mem::replace(&mut self.warned, true) {
            warn!(
                "cannot tell when the writer of a manifest has finished: {error}; raise the \
                 sysctl fs.inotify.{limit}"
            );
        }
    }
}
