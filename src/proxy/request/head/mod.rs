//! A request's head: checked once as it comes, then written in the form that each pod needs.

mod copy;
#[cfg(any(test, fuzzing))]
pub(crate) mod rules;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRAILER, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Method, Request, Uri, Version};

use super::failure::Failure;
use super::forwarded::{Forwarding, RequestHost};
use super::headers::{self, HopByHop};
use crate::app::Protocol;
use crate::upstream::PoolKey;
use copy::HeaderCopy;

const PREFIX: &str = "x-forwarded-prefix";

/// Kept until the answer begins, since the request may have to be sent again.
pub(crate) struct RequestHead {
    pub parts: Parts,
    pub site: Rc<RequestHost>,
    pub hop: HopByHop,
    /// The client is waiting for `100 Continue`.
    pub expects_continue: bool,
    /// The forwarding headers are there already.
    pub has_forwarded_headers: bool,
    copy: Option<HeaderCopy>,
}

impl RequestHead {
    pub fn check(mut parts: Parts, origin: &Forwarding) -> Result<Self, Failure> {
        if parts.method == Method::CONNECT {
            return Err(Failure::Connect);
        }
        let site = origin.site(host(&parts)?).ok_or(Failure::Malformed("the host is not valid"))?;
        let path = parts.uri.path();
        if !(path.starts_with('/') || path == "*" && parts.method == Method::OPTIONS) {
            return Err(Failure::Malformed("the path does not start with a slash"));
        }
        let mut hop = headers::strip_hop_by_hop(&mut parts.headers);
        if hop.has_unsupported_coding {
            return Err(Failure::Malformed("the only transfer coding supported is chunked"));
        }
        let is_http11 = parts.version == Version::HTTP_11;
        hop.upgrade.take_if(|_| !is_http11);
        let expects_continue = headers::take_expect_continue(&mut parts.headers) && is_http11;
        // Only hyper's own notes are there, such as its handle on an upgrade.
        parts.extensions.clear();
        Ok(Self { parts, site, hop, expects_continue, has_forwarded_headers: false, copy: None })
    }

    /// Copies what points into the connection's read buffer, so that a long wait does not keep it.
    pub fn compact(&mut self) {
        for value in self.parts.headers.values_mut() {
            if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
                copy.set_sensitive(value.is_sensitive());
                *value = copy;
            }
        }
        let path = self.parts.uri.path_and_query().map(PathAndQuery::as_str);
        if let Some(Ok(copy)) = path.map(PathAndQuery::try_from) {
            self.parts.uri = copy.into();
        }
    }

    /// The size of its target and headers, as HTTP/2 counts it (RFC 9113, section 6.5.2).
    pub fn list_size(&self) -> usize {
        let Parts { uri, headers, .. } = &self.parts;
        let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32);
        uri.path_and_query().map_or(0, |target| target.as_str().len()) + fields.sum::<usize>()
    }

    /// Replaces the path with `rest`, its end, and tells the pod what was taken off.
    pub fn strip_prefix(&mut self, rest: usize) -> Result<(), Failure> {
        let uri = &self.parts.uri;
        let (prefix, rest) = uri.path().split_at(uri.path().len() - rest);
        let slash = if rest.starts_with('/') { "" } else { "/" };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let stripped = format!("{slash}{rest}{query}").try_into();
        // A trusted hop in front may have taken off a prefix of its own.
        let earlier = self.parts.headers.get(PREFIX).map_or(&b""[..], HeaderValue::as_bytes);
        if let Ok(prefix) = HeaderValue::try_from([earlier, prefix.as_bytes()].concat()) {
            self.parts.headers.insert(PREFIX, prefix);
        }
        self.parts.uri = stripped.map_err(|_| Failure::Malformed("the path is not valid"))?;
        Ok(())
    }

    /// The request to send to `endpoint`. It takes the headers, until [`Head::restore`].
    pub fn take_upstream_request<B>(
        &mut self,
        pool_key: &PoolKey,
        body: B,
        has_body: bool,
    ) -> Request<B> {
        self.copy = Some(HeaderCopy::of(&self.parts.headers));
        let mut request = Request::new(body);
        *request.method_mut() = self.parts.method.clone();
        std::mem::swap(request.headers_mut(), &mut self.parts.headers);
        if !self.has_forwarded_headers {
            self.site.set_forwarded_headers(request.headers_mut());
        }
        if self.hop.accepts_trailers {
            request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
        }
        let path = self.parts.uri.path_and_query().cloned();
        let path = path.unwrap_or_else(|| PathAndQuery::from_static("/"));
        match pool_key.protocol {
            Protocol::Http1 => {
                *request.uri_mut() = path.into();
                self.as_http1(request.headers_mut(), pool_key, has_body);
            }
            Protocol::H2c => {
                let mut uri = http::uri::Parts::default();
                uri.scheme =
                    Some(if pool_key.trust.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
                uri.authority = self
                    .site
                    .authority
                    .clone()
                    .or_else(|| pool_key.socket.to_string().parse().ok());
                uri.path_and_query = Some(path);
                *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
                *request.version_mut() = Version::HTTP_2;
                request.headers_mut().remove(HOST);
            }
        }
        request
    }

    pub fn restore(&mut self) {
        if let Some(copy) = self.copy.take() {
            self.parts.headers = copy.into_headers();
        }
    }

    fn as_http1(&self, headers: &mut http::HeaderMap, pool_key: &PoolKey, has_body: bool) {
        let host = match self.site.authority {
            Some(_) if headers.get(HOST) == Some(&self.site.host) => None,
            Some(_) => Some(self.site.host.clone()),
            None => pool_key.socket.to_string().try_into().ok(),
        };
        if let Some(host) = host {
            headers.insert(HOST, host);
        }
        if self.parts.version == Version::HTTP_2 {
            headers::join_cookies(headers);
        }
        // Trailers need chunks. Without this header hyper would also drop the body of a GET.
        if has_body && (!headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRAILER)) {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if self.hop.accepts_trailers {
            headers.insert(CONNECTION, HeaderValue::from_static("TE"));
        }
        if let Some(protocols) = &self.hop.upgrade {
            headers::set_upgrade(headers, protocols.clone());
        }
    }
}

/// The one host that the request names.
fn host(parts: &Parts) -> Result<&[u8], Failure> {
    let mut lines = parts.headers.get_all(HOST).into_iter().map(HeaderValue::as_bytes);
    let in_uri = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
    let two_hosts = Err(Failure::Malformed("the request names more than one host"));
    match (in_uri, lines.next(), lines.next()) {
        (_, _, Some(_)) => two_hosts,
        // In HTTP/1 an absolute URI overrides the header; in HTTP/2 they must agree.
        (Some(in_uri), Some(line), _)
            if parts.version == Version::HTTP_2 && !in_uri.eq_ignore_ascii_case(line) =>
        {
            two_hosts
        }
        (Some(host), _, _) | (None, Some(host @ [_, ..]), _) => Ok(host),
        _ if parts.version == Version::HTTP_10 => Ok(b""),
        _ => Err(Failure::Malformed("the request names no host")),
    }
}
