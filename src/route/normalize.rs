//! The ways in which a server might read a path.
//!
//! A path is forwarded as it came, and servers disagree on what `..`, `%2F`, `\`, `//` and `;`
//! mean. So a route is safe only if every reading agrees on it.

use std::borrow::Cow;

/// This bounds the work that one request can ask for. Only a path of over 4 KiB can reach it.
const MAX_VARIANT_BYTES: usize = 256 << 10;

type Step = fn(&[u8]) -> Vec<u8>;

/// A server may or may not do each of these before it resolves dot segments. Some drop
/// parameters before they decode, and some after.
const STEPS: [Step; 5] =
    [drop_parameters, decode_all, replace_backslashes, drop_parameters, merge_slashes];

/// Whether every server reads `path` alike.
pub(super) fn is_plain(path: &str) -> bool {
    !path.bytes().any(|byte| matches!(byte, b'%' | b'\\' | b';'))
        && !path.contains("//")
        && !path.split('/').any(|segment| matches!(segment, "." | ".."))
}

/// Returns the reading that routes are matched by. Escapes are decoded, unless that could change
/// the path's structure.
pub(super) fn literal(path: &str) -> Cow<'_, [u8]> {
    if path.contains('%') {
        decode(path.as_bytes(), b"/\\;.%").into()
    } else {
        path.as_bytes().into()
    }
}

/// Whether `agrees` holds for every reading of `path`. It is also told if the reading's dot
/// segments climbed above the root.
pub(super) fn all(path: &str, agrees: impl Fn(&[u8], bool) -> bool) -> bool {
    let mut variants = vec![literal(path).into_owned()];
    for step in STEPS {
        for index in 0..variants.len() {
            let variant = step(&variants[index]);
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
        if variants.len() > 2 && 2 * variants.len() * path.len() > MAX_VARIANT_BYTES {
            return false;
        }
    }
    variants.iter().all(|variant| {
        let (resolved, climbed) = resolve_dots(variant);
        agrees(variant, false) && agrees(&resolved, climbed)
    })
}

/// Returns `a` and `b` for `/a/b`.
pub(super) fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/').skip(1)
}

fn decode(mut path: &[u8], except: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    let mut decoded = Vec::with_capacity(path.len());
    while let [first, rest @ ..] = path {
        let escape = match path {
            [b'%', high, low, ..] => digit(high).zip(digit(low)).map(|(high, low)| high * 16 + low),
            _ => None,
        };
        let escape = escape.filter(|byte| !except.contains(byte));
        decoded.push(escape.unwrap_or(*first));
        path = if escape.is_some() { &path[3..] } else { rest };
    }
    decoded
}

fn decode_all(path: &[u8]) -> Vec<u8> {
    decode(path, b"")
}

fn drop_parameters(path: &[u8]) -> Vec<u8> {
    let mut in_parameter = false;
    let kept = path.iter().copied().filter(|&byte| {
        in_parameter = byte == b';' || (in_parameter && byte != b'/');
        !in_parameter
    });
    kept.collect()
}

fn replace_backslashes(path: &[u8]) -> Vec<u8> {
    path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect()
}

fn merge_slashes(path: &[u8]) -> Vec<u8> {
    let mut merged = path.to_vec();
    merged.dedup_by(|a, b| *a == b'/' && *b == b'/');
    merged
}

fn resolve_dots(path: &[u8]) -> (Vec<u8>, bool) {
    let mut kept: Vec<&[u8]> = vec![b""];
    let mut climbed = false;
    for segment in segments(path) {
        match segment {
            b"." => {}
            b".." if kept.len() == 1 => climbed = true,
            b".." => kept.truncate(kept.len() - 1),
            _ => kept.push(segment),
        }
    }
    (kept.join(&b'/'), climbed)
}
