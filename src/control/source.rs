//! Where Apps come from.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::ClusterConfig;
use super::files::{Loaded, ManifestLoader};
use crate::app::App;
use crate::deadlines::Deadline;

const FILE_POLL: Duration = Duration::from_millis(100);
/// Reading that takes longer than this has hung, as on a network file system that has gone away.
const READ_LIMIT: Duration = Duration::from_secs(300);

pub struct Source {
    /// Delivers the whole set of Apps, at first and after each change.
    sets: mpsc::Receiver<Loaded>,
    /// This is set when the Apps come from the cluster instead.
    pub(super) cluster: Option<ClusterConfig>,
}

impl Source {
    /// One App that never changes.
    pub fn fixed(app: App) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let _has_room = sender.try_send(Loaded { apps: vec![app], problems: Vec::new() });
        Self { sets: receiver, cluster: None }
    }

    /// Files and folders, read on a thread of their own so that a slow disk delays no wake.
    pub fn files(paths: Vec<PathBuf>) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel(1);
        std::thread::Builder::new().name("files".into()).spawn(move || {
            let (mut files, first) = ManifestLoader::follow(paths, Instant::now());
            let mut first = Some(first);
            while !sender.is_closed() {
                let reading = Deadline::new("the reading of manifests", READ_LIMIT);
                let loaded = first.take().or_else(|| files.poll(Instant::now()));
                drop(reading);
                if let Some(loaded) = loaded {
                    let _closed_meanwhile = sender.blocking_send(loaded);
                    // This thread may now stay idle for good, and only a thread itself can return
                    // its freed memory.
                    mimalloc::collect(true);
                }
                std::thread::sleep(FILE_POLL);
            }
        })?;
        Ok(Self { sets: receiver, cluster: None })
    }

    pub fn cluster(config: ClusterConfig) -> Self {
        Self { sets: mpsc::channel(1).1, cluster: Some(config) }
    }

    /// Waits for the next set of Apps, which is for ever if the source is fixed.
    pub(super) async fn next(&mut self) -> Loaded {
        match self.sets.recv().await {
            Some(loaded) => loaded,
            None => std::future::pending().await,
        }
    }
}
