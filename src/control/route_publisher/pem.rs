//! The raw PEM text of certificates, keys and CAs, watched in files or in Secrets.
//!
//! The files are not read by the manifest loader. It knows only the latest manifests, while an App
//! whose edit was refused goes on serving with the files that its accepted version names.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::app::AppId;
use crate::backend::OnChange;
use crate::cluster::{Cluster, SecretWatch};

const FILE_POLL: Duration = Duration::from_millis(500);

/// The text of each file, or of each key of a Secret.
pub type Pems = Vec<Vec<u8>>;

pub struct PemFiles {
    paths: Vec<PathBuf>,
    contents: RefCell<Result<Pems, String>>,
}

fn read(paths: &[PathBuf]) -> Result<Pems, String> {
    let read = |path: &PathBuf| {
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    paths.iter().map(read).collect()
}

pub enum PemSource {
    Files(Rc<PemFiles>),
    Secret { name: String, keys: &'static [&'static str], watch: SecretWatch },
}

impl PemSource {
    /// Returns `None` while a Secret has not been read yet.
    pub fn get(&self) -> Option<Result<Pems, String>> {
        Some(match self {
            Self::Files(files) => files.contents.borrow().clone(),
            Self::Secret { keys, watch, .. } => watch.get()?.and_then(|mut data| {
                let take = |key| data.remove(key).ok_or_else(|| format!("it has no {key}; add it"));
                keys.iter().copied().map(take).collect()
            }),
        })
    }

    pub fn name(&self) -> String {
        match self {
            Self::Files(files) => {
                let paths = files.paths.iter().map(|path| path.display().to_string());
                paths.collect::<Vec<_>>().join(" and ")
            }
            Self::Secret { name, .. } => format!("Secret {name}"),
        }
    }
}

/// Opens sources, and calls `on_change` when the text of any that is still in use changes.
pub struct PemWatcher {
    cluster: Rc<Cluster>,
    files: RefCell<Vec<Weak<PemFiles>>>,
    on_change: OnChange,
}

impl PemWatcher {
    pub fn new(cluster: Rc<Cluster>, on_change: OnChange) -> Rc<Self> {
        Rc::new(Self { cluster, files: RefCell::default(), on_change })
    }

    /// Watches `keys` in the Secret if one is named, and otherwise the files at `paths`.
    pub fn open(
        self: &Rc<Self>,
        app: &AppId,
        secret: Option<&String>,
        keys: &'static [&'static str],
        paths: &[&Option<PathBuf>],
    ) -> PemSource {
        if let Some(name) = secret {
            let watch = self.cluster.secret(&app.namespace, name, self.on_change.clone());
            return PemSource::Secret { name: name.clone(), keys, watch };
        }
        let paths: Vec<_> = paths.iter().copied().flatten().cloned().collect();
        let files = Rc::new(PemFiles { contents: read(&paths).into(), paths });
        if self.files.borrow().is_empty() {
            tokio::task::spawn_local(self.clone().follow_files());
        }
        self.files.borrow_mut().push(Rc::downgrade(&files));
        PemSource::Files(files)
    }

    /// Polls the files, and ends when none is in use.
    async fn follow_files(self: Rc<Self>) {
        let mut took = Duration::ZERO;
        loop {
            // With thousands of files, the interval grows so that reading takes at most 5% of it.
            tokio::time::sleep((took * 20).clamp(FILE_POLL, FILE_POLL * 20)).await;
            self.files.borrow_mut().retain(|file| file.strong_count() > 0);
            if self.files.borrow().is_empty() {
                return;
            }
            let began = Instant::now();
            self.poll_files().await;
            took = began.elapsed();
        }
    }

    /// Compares contents, which also catches the swap of links by which a mounted Secret changes.
    async fn poll_files(&self) {
        let files: Vec<_> = self.files.borrow().iter().filter_map(Weak::upgrade).collect();
        let paths: Vec<_> = files.iter().map(|file| file.paths.clone()).collect();
        let read_all = move || paths.iter().map(|paths| read(paths)).collect::<Vec<_>>();
        let contents = tokio::task::spawn_blocking(read_all).await.unwrap_or_default();
        for (file, contents) in files.iter().zip(contents) {
            if *file.contents.borrow() != contents {
                *file.contents.borrow_mut() = contents;
                (self.on_change)();
            }
        }
    }
}
