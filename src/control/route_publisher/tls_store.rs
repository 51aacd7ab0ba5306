//! Parsed certificates and CAs, shared among the Apps that name the same files or Secret.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustls::sign::CertifiedKey;

use super::pem::{PemSource, PemWatcher, Pems};
use crate::app::{AppId, Certificate, PodTls};
use crate::backend::OnChange;
use crate::cluster::Cluster;
use crate::proxy::certified_key;
use crate::upstream::Trust;
use crate::weak_map::WeakMap;

type Parse<T> = Box<dyn Fn(&[Vec<u8>]) -> Result<Arc<T>, String>>;

/// A value that is parsed again whenever its source changes.
pub struct Watched<T> {
    source: PemSource,
    parse: Parse<T>,
    /// These are the last texts that parsed, and their value. It stays in use after a bad change.
    good: RefCell<(Pems, Option<Arc<T>>)>,
}

impl<T> Watched<T> {
    fn new(source: PemSource, parse: Parse<T>) -> Rc<Self> {
        Rc::new(Self { source, parse, good: RefCell::default() })
    }

    /// Returns the last good value and what is wrong with the current text, or `None` while a
    /// Secret has not been read yet.
    pub fn read(&self) -> Option<(Option<Arc<T>>, Option<String>)> {
        let mut good = self.good.borrow_mut();
        let outcome = self.source.get()?.and_then(|pems| {
            if pems != good.0 {
                good.1 = Some((self.parse)(&pems)?);
                good.0 = pems;
            }
            Ok(())
        });
        let problem = outcome.err().map(|error| format!("{}: {error}", self.source.name()));
        Some((good.1.clone(), problem))
    }
}

/// The keys begin with the namespace, because the name of a Secret is unique only within one.
pub struct TlsStore {
    watcher: Rc<PemWatcher>,
    certificates: WeakMap<(Arc<str>, Certificate), Watched<CertifiedKey>>,
    trusts: WeakMap<(Arc<str>, PodTls), Watched<Trust>>,
}

impl TlsStore {
    pub fn new(cluster: Rc<Cluster>, on_change: OnChange) -> Self {
        let watcher = PemWatcher::new(cluster, on_change);
        Self { watcher, certificates: WeakMap::default(), trusts: WeakMap::default() }
    }

    pub fn certificate(&self, app: &AppId, spec: &Certificate) -> Rc<Watched<CertifiedKey>> {
        self.certificates.get_or_make((app.namespace.clone(), spec.clone()), || {
            let (keys, paths) = (&["tls.crt", "tls.key"], [&spec.cert_file, &spec.key_file]);
            let source = self.watcher.open(app, spec.secret_name.as_ref(), keys, &paths);
            let parse = |pems: &[Vec<u8>]| match pems {
                [chain, key] => certified_key(chain, key).map_err(|error| error.to_string()),
                _ => Err("give both certFile and keyFile".into()),
            };
            Watched::new(source, Box::new(parse))
        })
    }

    pub fn trust(&self, app: &AppId, spec: &PodTls) -> Rc<Watched<Trust>> {
        self.trusts.get_or_make((app.namespace.clone(), spec.clone()), || {
            let (secret, name) = (spec.ca_secret_name.as_ref(), spec.server_name.clone());
            let source = self.watcher.open(app, secret, &["ca.crt"], &[&spec.ca_file]);
            let parse = move |pems: &[Vec<u8>]| {
                Trust::new(&name, &pems.concat()).map(Arc::new).map_err(|error| error.to_string())
            };
            Watched::new(source, Box::new(parse))
        })
    }
}
