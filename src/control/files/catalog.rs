//! Which version of each App the files amount to, with those that outlive their documents.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::file::ManifestFile;
use super::{LoadError, Loaded};
use crate::app::manifest::Entry;
use crate::app::yaml::Diagnostic;
use crate::app::{App, AppId};

/// How long an App outlives its document, which may be on its way to another file or name.
pub const REMOVAL_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Catalog {
    served: Vec<Served>,
    /// The files that lingering Apps came from, each with when the first one's time is up.
    pending_removals: HashMap<Arc<Path>, Instant>,
}

struct Served {
    app: App,
    file: Arc<Path>,
    until: Option<Instant>,
}

impl Catalog {
    /// Whether an App is due to go. None does while a change to its file has yet to be read.
    pub fn has_expired(&self, files: &[ManifestFile], now: Instant) -> bool {
        let expired = self.pending_removals.values().filter(|until| now >= **until).count();
        let is_expired = |file| self.pending_removals.get(file).is_some_and(|until| now >= *until);
        expired > 0
            && expired > files.iter().filter(|s| s.due.is_some() && is_expired(&s.path)).count()
    }

    pub fn merge(&mut self, files: &[ManifestFile], now: Instant) -> Loaded {
        let entries: Vec<(&Arc<Path>, &Entry)> = (files.iter())
            .flat_map(|source| source.entries.iter().map(|entry| (&source.path, entry)))
            .collect();
        let mut earlier = self.served.drain(..).map(|old| (old.app.id.clone(), old)).collect();
        let chosen = choose(&entries, &earlier);
        let mut loaded = Loaded::default();
        for (index, &(file, entry)) in entries.iter().enumerate() {
            let mut report = |fault: &Diagnostic| loaded.report(entry.id.clone(), file, fault);
            entry.app.as_ref().err().into_iter().flatten().for_each(&mut report);
            let Some(id) = &entry.id else { continue };
            if chosen[id] != index {
                report(&duplicate(id, entry, entries[chosen[id]]));
                continue;
            }
            let last_good = earlier.remove(id).map(|served| served.app);
            if let Some(app) = entry.app.as_ref().ok().cloned().or(last_good) {
                loaded.apps.push(app.clone());
                self.served.push(Served { app, file: file.clone(), until: None });
            }
        }
        self.keep_missing(earlier, files, now, &mut loaded);
        self.served.shrink_to_fit();
        let stalled = "is still open for writing, so its Apps stay as they were; let its writer \
                       close it, or `touch` it";
        for source in files.iter().filter(|source| source.stalled) {
            loaded.report(None, &source.path, &Diagnostic::new(0, stalled));
        }
        loaded
    }

    /// Goes on serving those of the Apps without a document that may yet be meant to be there.
    fn keep_missing(
        &mut self,
        missing: BTreeMap<AppId, Served>,
        files: &[ManifestFile],
        now: Instant,
        loaded: &mut Loaded,
    ) {
        let doubtful: HashMap<_, _> = (files.iter())
            .map(|source| (&source.path, (source, source.is_incomplete())))
            .filter(|(_, (source, incomplete))| *incomplete || source.due.is_some())
            .collect();
        let mut emptied = BTreeSet::new();
        self.pending_removals.clear();
        for mut served in missing.into_values() {
            let (source, incomplete) = doubtful.get(&served.file).copied().unzip();
            served.until =
                (incomplete != Some(true)).then(|| served.until.unwrap_or(now + REMOVAL_DELAY));
            if let Some(until) = served.until {
                if now >= until && source.is_none() {
                    continue;
                }
                let first = self.pending_removals.entry(served.file.clone()).or_insert(until);
                *first = until.min(*first);
            }
            emptied.extend(source.filter(|source| source.is_blank()).map(|s| &s.path));
            loaded.apps.push(served.app.clone());
            self.served.push(served);
        }
        let empty = "is empty, so its Apps stay; to remove them, write a comment in it";
        emptied.iter().for_each(|file| loaded.report(None, file, &Diagnostic::new(0, empty)));
    }
}

/// Which entry defines each App: the first in the file that it is served from, else the first.
fn choose<'e>(
    entries: &[(&Arc<Path>, &'e Entry)],
    served: &BTreeMap<AppId, Served>,
) -> HashMap<&'e AppId, usize> {
    let mut chosen = HashMap::new();
    for (index, (file, entry)) in entries.iter().enumerate() {
        let Some(id) = &entry.id else { continue };
        let is_home = |file| served.get(id).is_some_and(|served| &served.file == file);
        let first = chosen.entry(id).or_insert(index);
        if is_home(*file) && !is_home(entries[*first].0) {
            *first = index;
        }
    }
    chosen
}

impl Loaded {
    fn report(&mut self, app: Option<AppId>, file: &Path, fault: &Diagnostic) {
        self.problems.push(LoadError { app, text: fault.describe(file) });
    }
}

fn duplicate(id: &AppId, entry: &Entry, (file, first): (&Arc<Path>, &Entry)) -> Diagnostic {
    let place = format!("{}:{}", file.display(), first.line);
    let message = format!("{id} is already defined at {place}; rename or remove one");
    Diagnostic { line: entry.line, field: "metadata.name".into(), message }
}
