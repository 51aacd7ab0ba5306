//! Traces a syntax error to a confusable character, which the parser often notices lines later.

use super::confusable::{self, Confusable};

/// These two bound the work, since each character that is tried costs a parse.
const MAX_BYTES: usize = 64 << 10;
const MAX_TRIED: usize = 32;

/// Replaces such characters with what they pass for, going back from the error until that is gone.
/// Returns the line and column of the last one replaced. `first_error` gives the line of the first
/// error in a text.
pub fn find(
    document: &str,
    error_line: usize,
    first_error: impl Fn(&str) -> Option<usize>,
) -> Option<(usize, usize, Confusable)> {
    let document = &document[..document.floor_char_boundary(MAX_BYTES)];
    let ends = document.match_indices('\n').map(|(at, _)| at);
    let end = ends.chain([document.len()]).take(error_line).last()?;
    let mut suspects = confusable::all(&document[..end]).rev().take(MAX_TRIED).peekable();
    suspects.peek()?;
    if first_error(document) != Some(error_line) {
        return None;
    }
    let mut mended = document.to_owned();
    let (at, character) = suspects.find(|&(at, character)| {
        mended.remove(at);
        let is_alone = (at == 0 || mended[..at].ends_with('\n'))
            && mended[at..].trim_start_matches('-').starts_with(['\r', '\n']);
        let meant = match character.meant() {
            // A full-width colon includes the space that YAML needs after a plain one.
            Some(':') => ": ".into(),
            // A word processor makes one long dash of the `---` between two documents.
            Some('-') if is_alone => "---\n#".into(),
            meant => meant.map(String::from).unwrap_or_default(),
        };
        mended.insert_str(at, &meant);
        first_error(&mended).is_none_or(|line| line > error_line)
    })?;
    let before = &document[..at];
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    Some((before.matches('\n').count() + 1, column, character))
}
