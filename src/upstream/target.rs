//! Escapes the characters that clients put in a request target although no URI may have them.

/// Percent-encodes the printable characters that the `http` crate refuses, and the bytes that are
/// not UTF-8. Control characters stay, to be refused, as they are by nginx.
pub fn escape_target(target: &[u8]) -> String {
    let (mut escaped, mut in_query) = (String::with_capacity(target.len()), false);
    for chunk in target.utf8_chunks() {
        for character in chunk.valid().chars() {
            in_query |= character == '?';
            match (character, in_query) {
                (' ' | '<' | '>', _) | ('`', false) | ('"', true) => {
                    escaped += &format!("%{:02X}", u32::from(character));
                }
                _ => escaped.push(character),
            }
        }
        escaped.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    escaped
}

#[cfg(test)]
mod tests {
    use http::Uri;

    use super::*;

    #[test]
    fn a_printable_byte_is_escaped_just_where_the_http_crate_refuses_it() {
        for byte in (b' '..=0xff).filter(|byte| *byte != 0x7f) {
            for start in ["/", "/?"] {
                let target = [start.as_bytes(), &[byte]].concat();
                let escaped = escape_target(&target);
                assert!(Uri::try_from(&escaped).is_ok(), "{escaped}");
                assert_eq!(escaped.as_bytes() == target, Uri::try_from(&*target).is_ok());
            }
        }
    }
}
