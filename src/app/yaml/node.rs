//! The tree of a document, and errors that point into it.

use std::borrow::Cow;
use std::path::Path;
use std::rc::Rc;

use super::confusable::{self, Confusable};

/// An error in a file, with its location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Lines count from 1, and 0 stands for the file as a whole.
    pub line: usize,
    /// This is a path such as `spec.routes[0].hosts`, or empty for the document as a whole.
    pub field: String,
    /// The message gives the cause and the remedy.
    pub message: String,
}

impl Diagnostic {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, field: String::new(), message: message.into() }
    }

    /// Formats it as one line, with any control characters from the file escaped.
    pub fn describe(&self, file: &Path) -> String {
        let line = if self.line == 0 { String::new() } else { format!(":{}", self.line) };
        let colon = if self.field.is_empty() { "" } else { ": " };
        let text = format!("{}{line}: {}{colon}{}", file.display(), self.field, self.message);
        let hint = confusable::within_word(&self.field).or(confusable::within_word(&self.message));
        let text = text + &hint.map(|found| format!("; it has {found}")).unwrap_or_default();
        let shown = |c: char| match c {
            '"' | '\'' | '\\' => c.to_string(),
            _ => c.escape_debug().to_string(),
        };
        text.chars().map(shown).collect()
    }
}

/// A value with its line. It is cheap to clone, which each alias does.
#[derive(Clone, Debug)]
pub struct Node<'a> {
    /// The value of a field has the line of the field's name.
    pub line: usize,
    pub(super) value: Value<'a>,
}

#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    /// Only a plain scalar, written without quotes, can be null.
    Scalar {
        text: Cow<'a, str>,
        plain: bool,
    },
    List(Rc<[Node<'a>]>),
    Map(Rc<[(Cow<'a, str>, Node<'a>)]>),
    /// An error that is reported only if the value is read.
    Invalid(&'static str),
    /// An unquoted name or value with a character that must have been meant as another. It too is
    /// reported only if it is read.
    Mistyped {
        line: usize,
        character: Confusable,
        text: Rc<str>,
    },
}

impl<'a> Node<'a> {
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.fields().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        let fields = if let Value::Map(fields) = &self.value { &fields[..] } else { &[] };
        fields.iter().map(|(key, value)| (&**key, value))
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Value::List(items) = &self.value { Some(items) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true }
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Finds the first mistyped character at any depth. It explains other errors, which it may have
    /// caused far from its own line.
    pub fn mistyped(&self) -> Option<Diagnostic> {
        match &self.value {
            Value::Mistyped { line, character, .. } => {
                Some(Diagnostic::new(*line, character.advice()))
            }
            Value::List(items) => items.iter().find_map(Self::mistyped),
            Value::Map(fields) => fields.iter().find_map(|(_, value)| value.mistyped()),
            Value::Scalar { .. } | Value::Invalid(_) => None,
        }
    }

    /// Puts an error on the line of a field such as `spec.routes[0]`, or else of its nearest parent.
    pub fn error_at(&self, field: &str, message: impl Into<String>) -> Diagnostic {
        let (mut node, mut rest) = (self, field);
        while let Some((child, after)) = node.step(rest) {
            (node, rest) = (child, after.strip_prefix('.').unwrap_or(after));
        }
        Diagnostic { line: node.line, field: field.into(), message: message.into() }
    }

    fn step<'p>(&self, path: &'p str) -> Option<(&Self, &'p str)> {
        if let Some(items) = self.items() {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            return Some((items.get(index.parse::<usize>().ok()?)?, rest));
        }
        // A name may have dots in it, so the path cannot be split in advance.
        let children =
            self.fields().filter_map(|(key, node)| Some((node, path.strip_prefix(key)?)));
        let whole = children.filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']));
        whole.min_by_key(|(_, rest)| rest.len())
    }
}
