//! The fields that hold free text, in which any character may be meant.

use std::rc::Rc;

use super::confusable;
use super::node::{Node, Value};

/// Takes what seemed mistyped in the field `name` as it was written, if that field is free text.
pub fn accept(name: &str, field: &mut Node<'_>) {
    match (name, &mut field.value) {
        // `value` and `message` are fields of the Kubernetes objects that are imported.
        ("body" | "html" | "title" | "value" | "message", value) => restore(value),
        ("annotations" | "env" | "headers" | "headerContains", Value::Map(fields)) => {
            // A mistyped name is kept as a field with no name, and stays an error.
            for (_, field) in Rc::make_mut(fields).iter_mut().filter(|(name, _)| !name.is_empty()) {
                match &mut field.value {
                    Value::List(items) => {
                        Rc::make_mut(items).iter_mut().for_each(|item| restore(&mut item.value));
                    }
                    value => restore(value),
                }
            }
        }
        ("command" | "args", Value::List(items)) => {
            for Node { value, .. } in
                Rc::make_mut(items).iter_mut().skip((name == "command").into())
            {
                if matches!(value, Value::Mistyped { text, .. } if confusable::may_be_prose(text)) {
                    restore(value);
                }
            }
        }
        _ => {}
    }
}

fn restore(value: &mut Value<'_>) {
    if let Value::Mistyped { text, .. } = value {
        *value = Value::Scalar { text: text.to_string().into(), plain: true };
    }
}
