//! YAML and JSON documents, read so that every value keeps its line and its spelling.
//!
//! Reading into a tree first lets one document, or one item of a list, fail alone, and lets an
//! error found later be traced to its line.

mod confusable;
mod culprit;
mod de;
mod free_text;
mod json;
mod node;
mod parse;

pub use node::{Diagnostic, Node};
pub use parse::documents;
