//! Certificates and authorities from files and Secrets, kept up to date.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::sign::CertifiedKey;

use crate::app::{AppId, Certificate, PodTls};
use crate::backend::OnChange;
use crate::cluster::{Cluster, SecretWatch};
use crate::proxy::certified_key;
use crate::upstream::Trust;

const FILE_POLL: Duration = Duration::from_millis(500);

type Pem = Result<Vec<u8>, String>;
/// One for each file or key of a feed.
type Pems = Vec<Vec<u8>>;
type Parse<T> = Box<dyn Fn(&[Vec<u8>]) -> Result<Arc<T>, String>>;

struct PemFile {
    path: PathBuf,
    contents: RefCell<Pem>,
}

fn read(path: &Path) -> Pem {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

enum PemSource {
    Files(Vec<Rc<PemFile>>),
    Secret { name: String, keys: &'static [&'static str], watch: SecretWatch },
}

impl PemSource {
    /// `None` until a Secret has been read.
    fn get(&self) -> Option<Result<Pems, String>> {
        Some(match self {
            Self::Files(files) => files.iter().map(|file| file.contents.borrow().clone()).collect(),
            Self::Secret { keys, watch, .. } => watch.get()?.and_then(|mut data| {
                let take = |key| data.remove(key).ok_or_else(|| format!("it has no {key}; add it"));
                keys.iter().copied().map(take).collect()
            }),
        })
    }

    fn name(&self) -> String {
        match self {
            Self::Files(files) => {
                let paths = files.iter().map(|file| file.path.display().to_string());
                paths.collect::<Vec<_>>().join(" and ")
            }
            Self::Secret { name, .. } => format!("Secret {name}"),
        }
    }
}

/// What a feed has come to.
pub struct Reading<T> {
    /// The last good value, which outlives a bad change.
    pub good: Option<Arc<T>>,
    pub problem: Option<String>,
}

pub struct Watched<T> {
    source: PemSource,
    parse: Parse<T>,
    /// The texts that were last good, and their value.
    good: RefCell<(Pems, Option<Arc<T>>)>,
}

impl<T> Watched<T> {
    /// `None` until there has been a first answer.
    pub fn read(&self) -> Option<Reading<T>> {
        let mut good = self.good.borrow_mut();
        let outcome = self.source.get()?.and_then(|pems| {
            if pems != good.0 {
                good.1 = Some((self.parse)(&pems)?);
                good.0 = pems;
            }
            Ok(())
        });
        let problem = outcome.err().map(|error| format!("{}: {error}", self.source.name()));
        Some(Reading { good: good.1.clone(), problem })
    }
}

/// Apps of one namespace that name the same files or Secret share one [`Watched`].
struct WeakCache<K, T>(HashMap<(Arc<str>, K), Weak<Watched<T>>>);

impl<K: Clone + Eq + Hash, T> WeakCache<K, T> {
    fn get(
        &mut self,
        app: &AppId,
        spec: &K,
        make: impl FnOnce() -> (PemSource, Parse<T>),
    ) -> Rc<Watched<T>> {
        let known = self.0.entry((app.namespace.clone(), spec.clone())).or_default();
        let watched = known.upgrade().unwrap_or_else(|| {
            let (source, parse) = make();
            Rc::new(Watched { source, parse, good: RefCell::default() })
        });
        *known = Rc::downgrade(&watched);
        watched
    }

    fn forget_unused(&mut self) {
        self.0.retain(|_, watched| watched.strong_count() > 0);
    }
}

struct PemSources {
    cluster: Rc<Cluster>,
    files: RefCell<Vec<Weak<PemFile>>>,
    on_change: OnChange,
}

impl PemSources {
    fn open(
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
        let file = |path: &PathBuf| PemFile { path: path.clone(), contents: read(path).into() };
        let files: Vec<_> = paths.iter().copied().flatten().map(file).map(Rc::new).collect();
        if self.files.borrow().is_empty() {
            tokio::task::spawn_local(self.clone().follow_files());
        }
        self.files.borrow_mut().extend(files.iter().map(Rc::downgrade));
        PemSource::Files(files)
    }

    /// Runs for as long as there are files to follow.
    async fn follow_files(self: Rc<Self>) {
        let mut took = Duration::ZERO;
        loop {
            // Thousands of files are read less often, rather than all the time.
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

    /// Compares contents, since a mounted Secret changes by a swap of links.
    async fn poll_files(&self) {
        let files: Vec<_> = self.files.borrow().iter().filter_map(Weak::upgrade).collect();
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        let read_all = move || paths.iter().map(|path| read(path)).collect::<Vec<_>>();
        let contents = tokio::task::spawn_blocking(read_all).await.unwrap_or_default();
        for (file, contents) in files.iter().zip(contents) {
            if *file.contents.borrow() != contents {
                *file.contents.borrow_mut() = contents;
                (self.on_change)();
            }
        }
    }
}

pub struct TlsStore {
    sources: Rc<PemSources>,
    certificates: WeakCache<Certificate, CertifiedKey>,
    trusts: WeakCache<PodTls, Trust>,
}

impl TlsStore {
    pub fn new(cluster: Rc<Cluster>, on_change: OnChange) -> Self {
        let sources = Rc::new(PemSources { cluster, files: RefCell::default(), on_change });
        Self { sources, certificates: WeakCache(HashMap::new()), trusts: WeakCache(HashMap::new()) }
    }

    pub fn certificate(&mut self, app: &AppId, spec: &Certificate) -> Rc<Watched<CertifiedKey>> {
        self.certificates.get(app, spec, || {
            let (keys, paths) = (&["tls.crt", "tls.key"], [&spec.cert_file, &spec.key_file]);
            let parse = |pems: &[Vec<u8>]| match pems {
                [chain, key] => certified_key(chain, key).map_err(|error| error.to_string()),
                _ => Err("give both certFile and keyFile".into()),
            };
            (self.sources.open(app, spec.secret_name.as_ref(), keys, &paths), Box::new(parse))
        })
    }

    pub fn trust(&mut self, app: &AppId, spec: &PodTls) -> Rc<Watched<Trust>> {
        self.trusts.get(app, spec, || {
            let (secret, name) = (spec.ca_secret_name.as_ref(), spec.server_name.clone());
            let parse = move |pems: &[Vec<u8>]| {
                Trust::new(&name, &pems.concat()).map(Arc::new).map_err(|error| error.to_string())
            };
            (self.sources.open(app, secret, &["ca.crt"], &[&spec.ca_file]), Box::new(parse))
        })
    }

    pub fn forget_unused(&mut self) {
        self.certificates.forget_unused();
        self.trusts.forget_unused();
    }
}
