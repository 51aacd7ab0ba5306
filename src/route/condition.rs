//! What a route asks of a request, beside its host and path.

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, Method};

use crate::app::Route;

#[derive(Clone, Debug)]
pub(super) enum Condition {
    Equals(HeaderName, Box<[u8]>),
    /// The header must contain one of these strings, ignoring case. None of them is empty.
    Contains(HeaderName, Box<[String]>),
    Method(Box<[Method]>),
}

impl Condition {
    /// Returns those of `route`, with the exact headers first. It fails if no request can meet
    /// them.
    pub fn of(route: &Route) -> Result<Vec<Self>, http::Error> {
        let mut all = Vec::new();
        for (name, value) in &route.headers {
            all.push(Self::Equals(name.parse()?, value.as_bytes().into()));
        }
        if !route.methods.is_empty() {
            let methods = route.methods.iter().map(|method| method.parse());
            all.push(Self::Method(methods.collect::<Result<_, _>>()?));
        }
        for (name, parts) in &route.header_contains {
            let parts = parts.iter().filter(|part| !part.is_empty()).cloned();
            all.push(Self::Contains(name.parse()?, parts.collect()));
        }
        Ok(all)
    }

    pub fn matches(&self, method: &Method, headers: &HeaderMap) -> bool {
        match self {
            Self::Equals(name, wanted) => {
                find_value(headers, name.as_str(), |value| (value == &**wanted).then_some(()))
                    .is_some()
            }
            Self::Contains(name, parts) => {
                find_value(headers, name.as_str(), |value| contains(value, parts).then_some(()))
                    .is_some()
            }
            // Only a CONNECT that stands for an upgrade is routed, and an upgrade is a GET.
            Self::Method(methods) => {
                methods.contains(method)
                    || method == Method::CONNECT && methods.contains(&Method::GET)
            }
        }
    }
}

fn contains(value: &[u8], parts: &[String]) -> bool {
    parts
        .iter()
        .map(String::as_bytes)
        .any(|part| value.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part)))
}

/// Tries each line of a header. Cookies that HTTP/2 has split are also tried as the one line that
/// HTTP/1 would have.
pub(super) fn find_value<T>(
    headers: &HeaderMap,
    name: &str,
    find: impl Fn(&[u8]) -> Option<T>,
) -> Option<T> {
    let lines = || headers.get_all(name).into_iter().map(|value| value.as_bytes());
    lines().find_map(&find).or_else(|| {
        let is_split = name == COOKIE && lines().nth(1).is_some();
        is_split.then(|| find(&lines().collect::<Vec<_>>().join(&b"; "[..])))?
    })
}
