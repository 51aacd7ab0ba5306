//! Builds each document's tree from the parser's events, within fixed limits.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, Tag, options,
};

use super::node::{Diagnostic, Node, Value};
use super::{confusable, culprit, free_text, json};

const MAX_DEPTH: usize = 64;
/// A value's size is the length of its text plus this, which approximates its memory.
const VALUE_SIZE: usize = 48;
/// This allows at least four million values, which is room for 10,000 Apps of 400 each.
const MAX_SIZE: usize = 256 << 20;
/// Aliases may make a document this many times larger than it was written.
const MAX_EXPANSION: usize = 100;
/// A file with this many broken documents is not YAML at all.
const MAX_SYNTAX_ERRORS: usize = 100;

fn limits() -> Options {
    options! { flow_nesting_limit: MAX_DEPTH, block_nesting_limit: MAX_DEPTH }
}

/// Yields the documents of `text`. One that is broken does not hide those after it.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Node<'_>, Diagnostic>> {
    let mut pieces = json::pieces(text).map(|(lines_before, text)| {
        (lines_before, text, Parser::new_from_str_with_options(text, limits()))
    });
    let mut piece = pieces.next();
    let (mut size, mut errors) = (0, 0);
    std::iter::from_fn(move || {
        let mut tree = Tree::default();
        // This is where the document begins in its piece, as a line and a byte offset.
        let mut start = None;
        while size <= MAX_SIZE && errors < MAX_SYNTAX_ERRORS {
            let (lines_before, text, parser) = piece.as_mut()?;
            let (event, span) = match parser.next_event() {
                Some(Ok(next)) => next,
                Some(Err(error)) => {
                    let mut diagnostic = syntax_error(&error, text, start);
                    diagnostic.line += *lines_before;
                    if !parser.proceed_next_document().unwrap_or(false) {
                        piece = pieces.next();
                    }
                    errors += 1;
                    return Some(Err(diagnostic));
                }
                None => {
                    piece = pieces.next();
                    continue;
                }
            };
            let line = *lines_before + span.start.line();
            let mut mistyped = None;
            match &event {
                Event::DocumentStart { .. } => {
                    start = span.start.byte_offset().map(|offset| (span.start.line(), offset));
                }
                Event::DocumentEnd { .. } => return tree.root.map(Ok),
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }
                    if !value.is_ascii() =>
                {
                    let source = span.slice(text).unwrap_or(value);
                    mistyped =
                        confusable::in_plain(source, tree.is_in_list()).map(|(at, character)| {
                            let line = line + source[..at].matches('\n').count();
                            Value::Mistyped { line, character, text: Rc::from(&**value) }
                        });
                }
                _ => {}
            }
            size += tree.push(event, line, mistyped);
            if size > MAX_SIZE {
                let message = "the file has over four million values, with its aliases written \
                               out; split it into several";
                return Some(Err(Diagnostic::new(line, message)));
            }
        }
        None
    })
}

fn syntax_error(error: &ScanError, text: &str, start: Option<(usize, usize)>) -> Diagnostic {
    let (first_line, offset) = start.unwrap_or((1, 0));
    // The document is taken from the beginning of its line, so that it keeps its indentation.
    let offset = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
    let line = error.marker().line();
    match culprit::find(&text[offset..], line.saturating_sub(first_line) + 1, first_error_line) {
        Some((line, column, character)) => Diagnostic::new(
            first_line + line - 1,
            format!(
                "not valid YAML at column {column}, which has {character}; {}",
                character.remedy()
            ),
        ),
        None => Diagnostic::new(line, syntax_message(error, text)),
    }
}

/// Returns `None` if the first document of `text` is valid.
fn first_error_line(text: &str) -> Option<usize> {
    let mut parser = Parser::new_from_str_with_options(text, limits());
    loop {
        match parser.next_event()? {
            Ok((Event::DocumentEnd { .. }, _)) => return None,
            Ok(_) => {}
            Err(error) => return Some(error.marker().line()),
        }
    }
}

fn syntax_message(error: &ScanError, text: &str) -> String {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => {
            format!("nests over {MAX_DEPTH} levels deep; look for a bracket that is not closed")
        }
        // The parser points at the line before the tab, because it reads the tab as part of that value.
        ErrorKind::TabInPlainScalar => "the next line is indented with a tab; use spaces".into(),
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => format!(
            "the `*` or `&` at column {column} names no anchor in this document; if it is text, \
             such as a wildcard host, put it in quotes"
        ),
        _ if source.starts_with("```") => "is a Markdown fence; remove this line".into(),
        _ if let Some(character) = confusable::unseen(source) => {
            format!("not valid YAML at column {column}; the line has {character}, so type it anew")
        }
        _ => format!(
            "not valid YAML at column {column}: {}; check the indentation, brackets and quotes up \
             to here",
            error.info()
        ),
    }
}

/// A finished value, with the size and depth that it would have with its aliases expanded.
#[derive(Clone)]
struct Measured<'a> {
    node: Node<'a>,
    size: usize,
    depth: usize,
}

/// A list or map whose end has not come yet. A map's keys and values alternate in `children`.
struct OpenCollection<'a> {
    line: usize,
    anchor: usize,
    foreign_tag: bool,
    is_list: bool,
    children: Vec<Node<'a>>,
    size: usize,
    depth: usize,
}

#[derive(Default)]
struct Tree<'a> {
    open: Vec<OpenCollection<'a>>,
    anchors: HashMap<usize, Measured<'a>>,
    written: usize,
    repeated: usize,
    root: Option<Node<'a>>,
}

const FOREIGN_TAG: &str = "has a `!` tag, which means nothing here; remove it, or quote the value";

impl<'a> Tree<'a> {
    fn is_in_list(&self) -> bool {
        self.open.last().is_some_and(|parent| parent.is_list)
    }

    /// Returns the size that the event adds. `mistyped` takes the place of a scalar.
    fn push(&mut self, event: Event<'a>, line: usize, mistyped: Option<Value<'a>>) -> usize {
        let is_list = matches!(event, Event::SequenceStart { .. });
        let is_foreign = |tag: Option<&Tag>| tag.is_some_and(|tag| !tag.is_yaml_core_schema());
        let foreign_tag = is_foreign(event.tag());
        let before = self.written + self.repeated;
        match event {
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let size = VALUE_SIZE + text.len();
                let as_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !as_text;
                let value = match foreign_tag {
                    true => Value::Invalid(FOREIGN_TAG),
                    false => mistyped.unwrap_or(Value::Scalar { text, plain }),
                };
                self.written += size;
                self.add(anchor_id, Measured { node: Node { line, value }, size, depth: 0 });
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                self.written += VALUE_SIZE;
                let (children, size, depth) = (Vec::new(), VALUE_SIZE, 1);
                self.open.push(OpenCollection {
                    line,
                    anchor,
                    foreign_tag,
                    is_list,
                    children,
                    size,
                    depth,
                });
            }
            Event::SequenceEnd { .. } => self.close(|items| Value::List(items.into())),
            Event::MappingEnd { .. } => self.close(map),
            Event::Alias { anchor_id, .. } => self.expand_alias(anchor_id, line),
            _ => {}
        }
        self.written + self.repeated - before
    }

    fn close(&mut self, finish: fn(Vec<Node<'a>>) -> Value<'a>) {
        let Some(open) = self.open.pop() else { return };
        let OpenCollection { line, anchor, foreign_tag, children, size, depth, .. } = open;
        let value = if foreign_tag { Value::Invalid(FOREIGN_TAG) } else { finish(children) };
        self.add(anchor, Measured { node: Node { line, value }, size, depth });
    }

    fn expand_alias(&mut self, anchor: usize, line: usize) {
        let invalid =
            |why| Measured { node: Node { line, value: Value::Invalid(why) }, size: 0, depth: 0 };
        self.written += VALUE_SIZE;
        let mut copy = match self.anchors.get(&anchor) {
            None => invalid("is an alias inside its own anchor; write the value out"),
            Some(original) if self.open.len() + original.depth > MAX_DEPTH => {
                invalid("nests over 64 levels deep through its aliases; write the value out")
            }
            Some(original) if self.repeated + original.size > MAX_EXPANSION * self.written => {
                invalid("aliases make this document over 100 times larger; use fewer")
            }
            Some(original) => original.clone(),
        };
        copy.node.line = line;
        self.repeated += copy.size;
        self.add(0, copy);
    }

    fn add(&mut self, anchor: usize, value: Measured<'a>) {
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.size += value.size;
                parent.depth = parent.depth.max(value.depth + 1);
                parent.children.push(value.node);
            }
            None => self.root = Some(value.node),
        }
    }
}

/// Pairs names with values, and merges in the maps under a `<<` merge key.
fn map(children: Vec<Node<'_>>) -> Value<'_> {
    let mut fields: Vec<(Cow<'_, str>, Node<'_>)> = Vec::with_capacity(children.len() / 2);
    let mut indexes = HashMap::with_capacity(fields.capacity());
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let Some((key, Node { value, .. })) = children.next().zip(children.next()) {
        if let Value::Mistyped { .. } = key.value {
            // The field has no usable name, and its error is kept as its value.
            fields.push((Cow::Borrowed(""), key));
            continue;
        }
        let Value::Scalar { text: name, plain } = key.value else {
            return Value::Invalid("has a field whose name is not text; quote any `{{` or `[`");
        };
        let mut node = Node { line: key.line, value };
        free_text::accept(&name, &mut node);
        if plain && name == "<<" {
            merged.extend_from_slice(node.items().unwrap_or(std::slice::from_ref(&node)));
            continue;
        }
        match indexes.entry(name.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(fields.len());
                fields.push((name, node));
            }
            Entry::Occupied(slot) => {
                let why = "is written twice; remove one, or put `---` between two documents";
                fields[*slot.get()].1 = Node { line: key.line, value: Value::Invalid(why) };
            }
        }
    }
    for source in merged {
        let inherited = match source.value {
            Value::Map(inherited) => inherited,
            invalid @ (Value::Invalid(_) | Value::Mistyped { .. }) => return invalid,
            _ => return Value::Invalid("merges something that is not a map; write `<<: *anchor`"),
        };
        let new = inherited.iter().filter(|(name, _)| indexes.insert(name.clone(), 0).is_none());
        fields.extend(new.cloned());
    }
    Value::Map(fields.into())
}
