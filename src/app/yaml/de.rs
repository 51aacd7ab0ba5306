//! Reads a tree into Rust types, with errors in a manifest author's terms.

use std::borrow::Cow;
use std::fmt::Display;
use std::slice;

use serde::de::value::StrDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};

use super::node::{Diagnostic, Node, Value};
use crate::app::nearest;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    line: Option<usize>,
    /// The path of the field. Each parent prepends its own step as the error is returned through it.
    field: String,
    message: String,
}

impl Error {
    fn new(message: impl Display) -> Self {
        Self { line: None, field: String::new(), message: message.to_string() }
    }

    fn within(mut self, step: impl Display, node: &Node<'_>) -> Self {
        self.line.get_or_insert(node.line);
        self.field = format!("{step}{}", self.field);
        self
    }
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(format_args!("{:.300}", message.to_string()))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(match nearest(name, known.iter().copied()) {
            Some(right) => format!("there is no such field; did you mean `{right}`?"),
            None => format!("there is no such field; those here are {}", known.join(", ")),
        })
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format_args!("`{name:.64}` is not a choice; write {}", known.join(" or ")))
    }

    fn missing_field(name: &'static str) -> Self {
        Self { field: format!(".{name}"), ..Self::new("is required; add it") }
    }
}

impl Node<'_> {
    /// Reads the value as a `T`. Where `T` has text, a number or a boolean is taken as it was
    /// spelt; a null field counts as left out.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        T::deserialize(self).map_err(|Error { line, field, message }| {
            let field = field.strip_prefix('.').unwrap_or(&field).into();
            Diagnostic { line: line.unwrap_or(self.line), field, message }
        })
    }

    fn mismatch(&self, wanted: impl Display) -> Error {
        let found = match &self.value {
            Value::Invalid(why) => return Error::new(why),
            Value::Mistyped { line, character, .. } => {
                return Error { line: Some(*line), ..Error::new(character.advice()) };
            }
            Value::Scalar { .. } if self.is_null() => "no value".into(),
            Value::Scalar { text, .. } => format!("`{text:.64}`"),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        Error::new(format_args!("found {found}; write {wanted}"))
    }

    fn number(&self) -> Option<f64> {
        self.text()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    fn whole_number(&self, max: u32) -> Result<u32, Error> {
        let fits = |number: &f64| number.fract() == 0.0 && (0.0..=f64::from(max)).contains(number);
        let number = self.number().filter(fits).map(|number| number as u32);
        number.ok_or_else(|| self.mismatch(format_args!("a whole number from 0 to {max}")))
    }

    fn entries(&self, known: &'static [&'static str]) -> Result<Fields<'_>, Error> {
        match &self.value {
            Value::Map(fields) => Ok(Fields { rest: fields.iter(), current: None, known }),
            _ if known.is_empty() => Err(self.mismatch("a map, as in {name: value}")),
            _ => Err(self.mismatch(format_args!("a map with fields among {}", known.join(", ")))),
        }
    }
}

impl<'de> Deserializer<'de> for &Node<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Scalar { .. } if self.is_null() => visitor.visit_unit(),
            Value::Scalar { text, plain } => match (text.parse(), text.parse()) {
                (Ok(number), _) if *plain => visitor.visit_i64(number),
                (_, Ok(flag)) if *plain => visitor.visit_bool(flag),
                _ => visitor.visit_str(text),
            },
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
            Value::Invalid(_) | Value::Mistyped { .. } => Err(self.mismatch("a value")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // Kubernetes reads YAML 1.1, which has all six words.
        match self.text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u32(self.whole_number(u16::MAX.into())?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u32(self.whole_number(u32::MAX)?)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // In YAML 1.1 a leading zero means octal, and file modes are written so.
        let text = self.text().unwrap_or_default().trim();
        let number = match text.strip_prefix("0o").or(text.starts_with('0').then_some(text)) {
            Some(digits) => i32::from_str_radix(digits, 8),
            None => text.parse(),
        };
        visitor.visit_i32(number.map_err(|_| self.mismatch("a whole number"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.number().ok_or_else(|| self.mismatch("a number, with no unit"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text().ok_or_else(|| self.mismatch("text, in quotes if need be"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let wanted = "a list: [first, second], or each item after a `-` on a line of its own";
        visitor
            .visit_seq(Items(self.items().ok_or_else(|| self.mismatch(wanted))?.iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(&[])?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(known)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.text().ok_or_else(|| self.mismatch(known.join(" or ")))?;
        visitor.visit_enum(StrDeserializer::new(text))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 u8 u64 f32 char str bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier
    }
}

struct Items<'n>(std::iter::Enumerate<slice::Iter<'n, Node<'n>>>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(item)
            .map(Some)
            .map_err(|error| error.within(format_args!("[{index}]"), item))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

struct Fields<'n> {
    rest: slice::Iter<'n, (Cow<'n, str>, Node<'n>)>,
    current: Option<&'n (Cow<'n, str>, Node<'n>)>,
    /// These are the fields of a struct. A map has none.
    known: &'static [&'static str],
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.current =
            self.rest.find(|(name, value)| !(value.is_null() && self.known.contains(&&**name)));
        let Some((name, value)) = self.current else { return Ok(None) };
        let key = seed.deserialize(StrDeserializer::<Error>::new(name));
        key.map(Some).map_err(|error| error.within(format_args!(".{name:.256}"), value))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, value) = self.current.ok_or_else(|| Error::new("a value has no name"))?;
        seed.deserialize(value).map_err(|error| error.within(format_args!(".{name:.256}"), value))
    }
}
