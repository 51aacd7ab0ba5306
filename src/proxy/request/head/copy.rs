//! A copy of a request's headers, which is kept in case of a retry.

use std::ops::Range;

use http::{HeaderMap, HeaderName, HeaderValue};

/// It is made for every request and seldom needed, so it is only bytes: a clone of a header changes
/// two shared counts, and its drop two more.
pub struct HeaderCopy {
    text: Vec<u8>,
    lines: Vec<Line>,
}

struct Line {
    name: Range<usize>,
    value: Range<usize>,
    is_sensitive: bool,
}

impl HeaderCopy {
    pub fn of(headers: &HeaderMap) -> Self {
        let size = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let mut text = Vec::with_capacity(size);
        let mut push = |bytes: &[u8]| {
            text.extend_from_slice(bytes);
            text.len() - bytes.len()..text.len()
        };
        let lines = headers.iter().map(|(name, value)| Line {
            name: push(name.as_ref()),
            value: push(value.as_bytes()),
            is_sensitive: value.is_sensitive(),
        });
        Self { lines: lines.collect(), text }
    }

    pub fn into_headers(self) -> HeaderMap {
        let Self { text, lines } = self;
        let headers = lines.into_iter().filter_map(|line| {
            let mut value = HeaderValue::from_bytes(&text[line.value]).ok()?;
            value.set_sensitive(line.is_sensitive);
            Some((HeaderName::from_lowercase(&text[line.name]).ok()?, value))
        });
        headers.collect()
    }
}
