//! Merges the files into one set of Apps. It resolves duplicates, keeps the last good version of an
//! invalid App, and delays the removal of a missing one.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::file::ManifestFile;
use crate::app::manifest::Entry;
use crate::app::yaml::Diagnostic;
use crate::app::{App, AppId};

/// An App is served for this long after its document has gone, since it may be moving to another file.
pub const REMOVAL_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    /// The Apps are in the order written. One that is now invalid has its last good version.
    pub apps: Vec<App>,
    pub problems: Vec<LoadError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError {
    pub app: Option<AppId>,
    /// The text gives the file, line, field and remedy.
    pub text: String,
}

#[derive(Default)]
pub struct Catalog {
    served: Vec<ServedApp>,
}

struct ServedApp {
    app: App,
    file: Arc<Path>,
    remove_at: Option<Instant>,
}

impl ServedApp {
    fn is_due(&self, now: Instant) -> bool {
        self.remove_at.is_some_and(|remove_at| now >= remove_at)
    }
}

impl Catalog {
    /// Whether an App is due for removal. None is while its file has a change that is not yet read.
    pub fn has_expired(&self, files: &[ManifestFile], now: Instant) -> bool {
        let unread = files.iter().filter(|file| file.read_at.is_some()).map(|file| &file.path);
        let unread = LazyCell::new(|| unread.collect::<HashSet<_>>());
        self.served.iter().any(|served| served.is_due(now) && !unread.contains(&served.file))
    }

    pub fn merge(&mut self, files: &[ManifestFile], now: Instant) -> Loaded {
        let entries: Vec<(&Arc<Path>, &Entry)> = (files.iter())
            .flat_map(|manifest| manifest.entries.iter().map(|entry| (&manifest.path, entry)))
            .collect();
        let mut previous = self.served.drain(..).map(|old| (old.app.id.clone(), old)).collect();
        let winners = choose(&entries, &previous);
        let mut loaded = Loaded::default();
        for (index, &(file, entry)) in entries.iter().enumerate() {
            let mut report = |error: &Diagnostic| loaded.report(entry.id.clone(), file, error);
            entry.app.as_ref().err().into_iter().flatten().for_each(&mut report);
            let Some(id) = &entry.id else { continue };
            if winners[id] != index {
                report(&duplicate(id, entry, entries[winners[id]]));
                continue;
            }
            let last_good = previous.remove(id).map(|served| served.app);
            if let Some(app) = entry.app.as_ref().ok().cloned().or(last_good) {
                loaded.apps.push(app.clone());
                self.served.push(ServedApp { app, file: file.clone(), remove_at: None });
            }
        }
        self.keep_missing(previous, files, now, &mut loaded);
        self.served.shrink_to_fit();
        let stalled = "is still open for writing, so its Apps stay as they were; let its writer \
                       close it, or `touch` it";
        for manifest in files.iter().filter(|manifest| manifest.stalled) {
            loaded.report(None, &manifest.path, &Diagnostic::new(0, stalled));
        }
        loaded
    }

    /// Keeps serving each `missing` App until its delay is over, and for as long as its file is
    /// incomplete or has a change that is not yet read.
    fn keep_missing(
        &mut self,
        missing: BTreeMap<AppId, ServedApp>,
        files: &[ManifestFile],
        now: Instant,
        loaded: &mut Loaded,
    ) {
        let unsettled: HashMap<_, _> = (files.iter())
            .map(|manifest| (&manifest.path, (manifest, manifest.is_incomplete())))
            .filter(|(_, (manifest, incomplete))| *incomplete || manifest.read_at.is_some())
            .collect();
        let mut emptied = BTreeSet::new();
        for mut served in missing.into_values() {
            let (manifest, incomplete) = unsettled.get(&served.file).copied().unzip();
            if incomplete == Some(true) {
                served.remove_at = None;
            } else {
                served.remove_at.get_or_insert(now + REMOVAL_DELAY);
            }
            if served.is_due(now) && manifest.is_none() {
                continue;
            }
            emptied.extend(manifest.filter(|manifest| manifest.is_blank()).map(|s| &s.path));
            loaded.apps.push(served.app.clone());
            self.served.push(served);
        }
        let empty = "is empty, so its Apps stay; to remove them, write a comment in it";
        emptied.iter().for_each(|file| loaded.report(None, file, &Diagnostic::new(0, empty)));
    }
}

/// Returns the index of the entry that defines each App. The first entry in the file that the App is
/// already served from wins, and otherwise the first of all.
fn choose<'e>(
    entries: &[(&Arc<Path>, &'e Entry)],
    served: &BTreeMap<AppId, ServedApp>,
) -> HashMap<&'e AppId, usize> {
    let mut winners = HashMap::new();
    for (index, (file, entry)) in entries.iter().enumerate() {
        let Some(id) = &entry.id else { continue };
        let is_current_file = |file| served.get(id).is_some_and(|served| &served.file == file);
        let first = winners.entry(id).or_insert(index);
        if is_current_file(*file) && !is_current_file(entries[*first].0) {
            *first = index;
        }
    }
    winners
}

impl Loaded {
    fn report(&mut self, app: Option<AppId>, file: &Path, error: &Diagnostic) {
        self.problems.push(LoadError { app, text: error.describe(file) });
    }
}

fn duplicate(id: &AppId, entry: &Entry, (file, first): (&Arc<Path>, &Entry)) -> Diagnostic {
    let place = format!("{}:{}", file.display(), first.line);
    let message = format!("{id} is already defined at {place}; rename or remove one");
    Diagnostic { line: entry.line, field: "metadata.name".into(), message }
}
