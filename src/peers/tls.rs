//! Loads and reloads the certificate that every replica presents, and requires of every other.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tracing::{info, warn};

use crate::tls::{TlsError, certificates, private_key, roots, tls_provider};

/// Both ends must have this name, because the CA may have issued certificates for other purposes.
pub(super) const NAME: &str = "wakegate-peer";
const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
/// The files are read again for a new connection, but no more often than this.
pub(super) const RELOAD_PERIOD: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use {}: {cause}. Replicas need tls.crt, tls.key and ca.crt in the folder that \
     --peer-certs names, for the DNS name {NAME}",
    path.display()
)]
pub struct CertificateError {
    path: PathBuf,
    cause: String,
}

pub(super) struct Credentials {
    folder: PathBuf,
    loaded: RefCell<Loaded>,
}

struct Loaded {
    /// These are the files as last read. They are not the ones in use if they were unusable.
    contents: [Vec<u8>; 3],
    read: Instant,
    configs: (TlsAcceptor, TlsConnector),
}

impl Credentials {
    pub fn load(folder: &Path) -> Result<Self, CertificateError> {
        let contents = read(folder)?;
        let loaded = Loaded { configs: build(folder, &contents)?, contents, read: Instant::now() };
        Ok(Self { folder: folder.into(), loaded: RefCell::new(loaded) })
    }

    pub async fn accept(&self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let stream = self.configs().0.accept(tcp).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        check_name(chain).map_err(io::Error::other)?;
        Ok(stream.into())
    }

    pub async fn connect(&self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        Ok(self.configs().1.connect(name().map_err(io::Error::other)?, tcp).await?.into())
    }

    /// Reloads the files if that is due. Missing or unusable files leave the last good ones in use.
    fn configs(&self) -> (TlsAcceptor, TlsConnector) {
        let mut loaded = self.loaded.borrow_mut();
        if loaded.read.elapsed() >= RELOAD_PERIOD {
            loaded.read = Instant::now();
            if let Some(contents) = read(&self.folder).ok().filter(|new| *new != loaded.contents) {
                match build(&self.folder, &contents) {
                    Ok(configs) => {
                        info!("reloaded the certificate for other replicas");
                        loaded.configs = configs;
                    }
                    Err(error) => warn!("{error}; keeping the last good ones"),
                }
                loaded.contents = contents;
            }
        }
        loaded.configs.clone()
    }
}

fn error_in<E: ToString>(path: PathBuf) -> impl FnOnce(E) -> CertificateError {
    |cause| CertificateError { path, cause: cause.to_string() }
}

fn read(folder: &Path) -> Result<[Vec<u8>; 3], CertificateError> {
    let [chain, key, authorities] =
        FILES.map(|file| std::fs::read(folder.join(file)).map_err(error_in(folder.join(file))));
    Ok([chain?, key?, authorities?])
}

fn name() -> Result<ServerName<'static>, TlsError> {
    ServerName::try_from(NAME).map_err(|_| TlsError::ServerName(NAME.into()))
}

fn check_name(chain: &[CertificateDer<'_>]) -> Result<(), TlsError> {
    let own = ParsedCertificate::try_from(chain.first().ok_or(TlsError::NoCertificate)?)?;
    Ok(verify_server_name(&own, &name()?)?)
}

fn build(
    folder: &Path,
    [chain, key, authorities]: &[Vec<u8>; 3],
) -> Result<(TlsAcceptor, TlsConnector), CertificateError> {
    let [chain_file, key_file, authority_file] = FILES.map(|file| folder.join(file));
    let chain = certificates(chain).and_then(|chain| check_name(&chain).map(|()| chain));
    let chain = chain.map_err(error_in(chain_file))?;
    let roots = roots(authorities).map_err(error_in(authority_file.clone()))?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), tls_provider());
    let verifier = verifier.build().map_err(error_in(authority_file))?;

    let with_key = || -> Result<_, TlsError> {
        let key = private_key(key)?;
        let mut server = ServerConfig::builder_with_provider(tls_provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())?;
        // Sessions are not resumed, so that every connection presents its certificate.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        let client = ClientConfig::builder_with_provider(tls_provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok((Arc::new(server).into(), Arc::new(client).into()))
    };
    with_key().map_err(error_in(key_file))
}
