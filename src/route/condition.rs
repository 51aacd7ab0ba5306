//! What a route asks of a request, beside its host and path.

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
        let values = |name| headers.get_all(name).into_iter().map(|value| value.as_bytes());
        match self {
            Self::Equals(name, wanted) => values(name).any(|value| value == &**wanted),
            Self::Contains(name, parts) => values(name).any(|value| {
                parts.iter().map(String::as_bytes).any(|part| {
                    value.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part))
                })
            }),
            Self::Method(methods) => methods.contains(method),
        }
    }
}
