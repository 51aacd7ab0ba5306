//! Splits JSON values that follow one another, as `jq` prints them, which a YAML parser refuses.

use serde::de::IgnoredAny;

/// Cuts `text` between such values. Each piece comes with the number of lines before it.
pub fn pieces(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (mut rest, mut lines) = (text, 0);
    std::iter::from_fn(move || {
        let end = after_valid_value(rest).or_else(|| after_any_object(rest));
        let (piece, after) = rest.split_at(end.unwrap_or(rest.len()));
        let before = lines;
        (rest, lines) = (after, lines + piece.matches('\n').count());
        (!piece.is_empty()).then_some((before, piece))
    })
}

fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}'])
}

/// Finds where the first value ends, if it is valid JSON and another follows.
fn after_valid_value(text: &str) -> Option<usize> {
    let opening = |text| Some(skip_blanks(text)).filter(|rest| rest.starts_with(['{', '[']));
    let first = opening(text)?;
    let mut values = serde_json::Deserializer::from_str(first).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let rest = &first[values.byte_offset()..];
    opening(rest).map(|_| text.len() - rest.trim_start().len())
}

/// Finds the end of an object that is invalid or follows some YAML, by the layout of its lines.
fn after_any_object(text: &str) -> Option<usize> {
    text.match_indices("\n{").map(|(at, _)| at + 1).find(|&at| {
        let line_before = text[..at].trim_end().rsplit('\n').next().unwrap_or_default();
        line_before.starts_with(['{', '}'])
            && line_before.ends_with('}')
            && skip_blanks(&text[at + 1..]).starts_with('"')
    })
}
