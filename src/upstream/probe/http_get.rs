//! The HTTP probe: any status from 200 to 399 passes, and redirects within the pod are followed.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderValue, Request, Uri};
use http_body_util::Full;

use super::client::{self, ProbeResponse};
use super::{ProbeError, unverified};
use crate::upstream::escape_target;

const MAX_REQUESTS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpGet {
    /// This may have a query.
    pub path: String,
    /// `Host` among them changes the header, never where the probe goes.
    pub headers: Vec<(String, String)>,
    /// The certificate is not verified.
    pub https: bool,
    /// The probe speaks HTTP/2, with prior knowledge, or by ALPN under `https`.
    pub h2c: bool,
}

struct Url {
    address: SocketAddr,
    https: bool,
    path: String,
}

impl HttpGet {
    pub(super) async fn check(&self, address: SocketAddr) -> Result<(), ProbeError> {
        let path = format!("/{}", self.path.strip_prefix('/').unwrap_or(&self.path));
        let mut url = Url { address, https: self.https, path };
        for _ in 0..MAX_REQUESTS {
            let head = self.send(&url).await?.head;
            let location = head.headers.get(LOCATION).and_then(|value| value.to_str().ok());
            match (head.status.as_u16(), location.and_then(|location| url.follow(location))) {
                (301..=303 | 307 | 308, Some(next)) => url = next,
                (200..400, _) => return Ok(()),
                _ => return Err(ProbeError::Status(head.status)),
            }
        }
        Err(ProbeError::Redirects)
    }

    async fn send(&self, url: &Url) -> Result<ProbeResponse, ProbeError> {
        let request = self.request(url)?;
        let stream = client::connect(url.address).await?;
        Ok(if url.https {
            let stream = unverified::handshake(stream, url.address.ip(), self.h2c);
            client::send(stream.await.map_err(ProbeError::Tls)?, request, self.h2c).await?
        } else {
            client::send(stream, request, self.h2c).await?
        })
    }

    fn request(&self, url: &Url) -> Result<Request<Full<Bytes>>, http::Error> {
        let mut builder = Request::builder();
        let mut host = url.address.to_string();
        for (name, value) in &self.headers {
            if HOST == name.as_str() {
                host.clone_from(value);
            } else {
                builder = builder.header(name, value);
            }
        }
        let path = escape_target(url.path.as_bytes());
        builder = if self.h2c {
            let scheme = if url.https { "https" } else { "http" };
            builder.uri(Uri::builder().scheme(scheme).authority(host).path_and_query(path).build()?)
        } else {
            builder.uri(path).header(HOST, host).header(CONNECTION, "close")
        };
        let mut request = builder.body(Full::default())?;
        // As with the kubelet, an empty value takes the default away.
        for (name, default) in [(USER_AGENT, client::USER_AGENT), (ACCEPT, "*/*")] {
            let headers = request.headers_mut();
            if headers.entry(&name).or_insert(HeaderValue::from_static(default)).is_empty() {
                headers.remove(name);
            }
        }
        Ok(request)
    }
}

impl Url {
    /// Returns where a redirect leads, unless that is away from this IP.
    fn follow(&self, location: &str) -> Option<Self> {
        let before_path = location.split(['/', '?', '#']).next()?;
        if !before_path.contains(':') && !location.starts_with("//") {
            let own = self.path.split('?').next()?;
            let base = match location.as_bytes().first()? {
                b'/' => "",
                b'?' => own,
                _ => own.trim_end_matches(|c| c != '/'),
            };
            return Some(Self { path: format!("{base}{location}"), ..*self });
        }
        let own_scheme = if self.https { "https:" } else { "http:" };
        let scheme = if before_path.is_empty() { own_scheme } else { "" };
        let uri: Uri = format!("{scheme}{location}").parse().ok()?;
        let ip: IpAddr = uri.host()?.trim_matches(['[', ']']).parse().ok()?;
        let https = uri.scheme_str()? == "https";
        let port = uri.port_u16().unwrap_or(if https { 443 } else { 80 });
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let path = format!("{}{query}", uri.path());
        (ip == self.address.ip()).then(|| Self { address: (ip, port).into(), https, path })
    }
}
