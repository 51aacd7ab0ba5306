//! Terminates TLS for clients.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{Error, InconsistentKeys, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::route::Hosts;
use crate::tls::{TlsError, certificates, private_key, tls_provider};

/// Reads a certificate chain and its key, and checks that they belong together.
pub fn certified_key(cert_pem: &[u8], key_pem: &[u8]) -> Result<Arc<CertifiedKey>, TlsError> {
    let chain = certificates(cert_pem)?;
    let key = private_key(key_pem)?;
    match CertifiedKey::from_der(chain, key, &tls_provider()) {
        Ok(pair) => Ok(Arc::new(pair)),
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(TlsError::Mismatch),
        Err(error) => Err(error.into()),
    }
}

/// Picks a certificate by server name, as routes are picked by host. A client that sends no name
/// gets the one for `*`.
#[derive(Default)]
pub struct Certificates(ArcSwap<Hosts<Arc<CertifiedKey>>>);

impl Certificates {
    pub fn set(&self, by_host: Hosts<Arc<CertifiedKey>>) {
        self.0.store(Arc::new(by_host));
    }

    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, Error> {
        let mut config = ServerConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load().get(hello.server_name().unwrap_or_default()).cloned()
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}
