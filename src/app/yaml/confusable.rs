//! Characters that are invisible or pass for ASCII ones, as web pages and word processors add them.

use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confusable {
    character: char,
    class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Space,
    Invisible,
    SingleQuote,
    DoubleQuote,
    Dash,
    FullWidth,
    Letter,
}

impl Confusable {
    pub fn of(character: char) -> Option<Self> {
        let class = match character {
            _ if character.is_ascii() => return None,
            _ if character.is_whitespace() => Class::Space,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{feff}' => Class::Invisible,
            '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => Class::Invisible,
            '\u{2060}'..='\u{2069}' => Class::Invisible,
            '\u{2018}'..='\u{201b}' | '\u{2032}' | '\u{b4}' => Class::SingleQuote,
            '\u{201c}'..='\u{201f}' | '\u{2033}' => Class::DoubleQuote,
            '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{2022}' => Class::Dash,
            '\u{ff01}'..='\u{ff5e}' => Class::FullWidth,
            '\u{391}'..='\u{3c9}' | '\u{400}'..='\u{45f}' => Class::Letter,
            _ => return None,
        };
        Some(Self { character, class })
    }

    /// Returns the ASCII character that it passes for, or `None` if it is invisible.
    pub fn meant(self) -> Option<char> {
        match self.class {
            Class::Space => Some(' '),
            Class::Invisible => None,
            Class::SingleQuote => Some('\''),
            Class::DoubleQuote => Some('"'),
            Class::Dash => Some('-'),
            Class::FullWidth => char::from_u32(u32::from(self.character) - 0xfee0),
            // To YAML, one letter is as good as another.
            Class::Letter => Some(self.character),
        }
    }

    pub fn remedy(self) -> String {
        match self.meant() {
            None => "delete it".into(),
            Some(' ') => "type a plain space in its place".into(),
            Some(meant) => format!("type {meant} in its place"),
        }
    }

    /// Returns the whole message for one that stands in an unquoted name or value.
    pub fn advice(self) -> String {
        format!("has {self}; {}, or put the text in straight quotes to keep it", self.remedy())
    }

    fn is_unseen(self) -> bool {
        matches!(self.class, Class::Space | Class::Invisible)
    }

    fn is_quote(self) -> bool {
        matches!(self.class, Class::SingleQuote | Class::DoubleQuote)
    }
}

impl Display for Confusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match (self.character, self.class) {
            ('\u{a0}' | '\u{2007}' | '\u{202f}', _) => "no-break space",
            ('\u{200b}', _) => "zero-width space",
            ('\u{ad}', _) => "soft hyphen",
            ('\u{feff}', _) => "byte-order mark",
            ('\u{2022}', _) => "bullet",
            (_, Class::Space) => "special space",
            (_, Class::Invisible) => "invisible character",
            (_, Class::SingleQuote | Class::DoubleQuote) => "curly quote",
            (_, Class::Dash) => "typographic dash",
            (_, Class::FullWidth) => "full-width character",
            (_, Class::Letter) => "Greek or Cyrillic letter",
        };
        write!(f, "U+{:04X} ({name})", u32::from(self.character))
    }
}

/// Yields each one with its byte offset.
pub fn all(text: &str) -> impl DoubleEndedIterator<Item = (usize, Confusable)> {
    text.char_indices().filter_map(|(at, character)| Some((at, Confusable::of(character)?)))
}

pub fn unseen(text: &str) -> Option<Confusable> {
    all(text).map(|(_, found)| found).find(|found| found.is_unseen())
}

/// Finds one that is unseen or touches an ASCII letter or digit, in text that has been refused.
pub fn within_word(text: &str) -> Option<Confusable> {
    let in_word = |(at, found): &(usize, Confusable)| {
        let (before, after) = around(text, *at);
        let is_word = |c: char| c.is_ascii_alphanumeric();
        found.is_unseen() || before.ends_with(is_word) || after.starts_with(is_word)
    };
    all(text).find(in_word).map(|(_, found)| found)
}

/// Finds one in an unquoted scalar that cannot be meant as text. Prose may have any of them, so
/// this goes by where it stands. The items of lists are mostly names and arguments.
pub fn in_plain(text: &str, is_item: bool) -> Option<(usize, Confusable)> {
    let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    let first_word = text.bytes().take_while(u8::is_ascii_graphic).count();
    let is_code = is_code(text);
    all(text).find(|&(at, found)| {
        let (before, after) = around(text, at);
        match found.class {
            Class::Space | Class::Invisible => {
                before.is_empty()
                    || after.is_empty()
                    || before.ends_with([' ', '\n'])
                    || after.starts_with([' ', '\r', '\n', '#'])
                    || (at == first_word && (before == "-" || before.ends_with(':')))
                    || (is_code && (is_item || found.class == Class::Invisible))
            }
            Class::SingleQuote | Class::DoubleQuote => {
                before.is_empty() && (is_item || after.strip_suffix(is_quote).is_some_and(is_word))
            }
            // It stands for the dash of an option, or for that of a list's item.
            Class::Dash => {
                before.is_empty() && (is_item || (after.starts_with(' ') && after.is_ascii()))
            }
            Class::FullWidth => {
                let separates =
                    found.meant() == Some(':') || (is_item && found.meant() == Some(','));
                separates && at == first_word && after.is_ascii()
            }
            Class::Letter => false,
        }
    })
}

/// Whether a command's argument may be prose, rather than an option, a path, a number or a word.
pub fn may_be_prose(argument: &str) -> bool {
    let is_dash = |c: char| c == '-' || Confusable::of(c).is_some_and(|c| c.class == Class::Dash);
    let bare = argument.trim_matches(is_quote);
    let is_option = bare.strip_prefix(is_dash).is_some_and(|rest| !rest.starts_with(' '));
    let is_path = bare.starts_with(['/', '.']);
    !is_option && !is_path && !is_code(argument) && bare.contains(char::is_alphabetic)
}

/// Whether the text looks like plain ASCII.
fn is_code(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii() || Confusable::of(c).is_some_and(Confusable::is_unseen))
}

fn is_quote(character: char) -> bool {
    Confusable::of(character).is_some_and(Confusable::is_quote)
}

/// Returns the text before and after the character at `at`.
fn around(text: &str, at: usize) -> (&str, &str) {
    let (before, rest) = text.split_at(at);
    let mut after = rest.chars();
    after.next();
    (before, after.as_str())
}
