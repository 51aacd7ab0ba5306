//! Durations, sizes and signals as a manifest writes them: `90s`, `16Mi`, `SIGINT`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::StopSignal;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("`{0}` is not a duration; write a number and a unit, as in 250ms, 90s or 1h30m")]
    Span(String),
    #[error("`{0}` is longer than a year; write a shorter duration")]
    TooLong(String),
    #[error("`{0}` is not a size; write a number of bytes, or one such as 512Ki or 16Mi")]
    Size(String),
}

/// A duration of at most a year, so that adding one to an instant cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let span = humantime::parse_duration(text).map_err(|_| UnitError::Span(text.into()))?;
        if span > Duration::from_secs(366 * 24 * 3600) {
            return Err(UnitError::TooLong(text.into()));
        }
        Ok(Self(span))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&humantime::format_duration(self.0).to_string().replace(' ', ""))
    }
}

/// A number of bytes, written as a Kubernetes quantity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const SIZE_UNITS: [(&str, u64); 8] = [
    ("Ti", 1 << 40),
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
    ("T", 1_000_000_000_000),
    ("G", 1_000_000_000),
    ("M", 1_000_000),
    ("k", 1_000),
];

impl FromStr for Size {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let (number, unit) = SIZE_UNITS
            .iter()
            .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit)))
            .unwrap_or((text, 1));
        match number.trim().parse::<f64>().map(|number| number * unit as f64) {
            Ok(bytes) if (0.0..=2f64.powi(53)).contains(&bytes) => Ok(Self(bytes.ceil() as u64)),
            _ => Err(UnitError::Size(text.into())),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIZE_UNITS.iter().find(|(_, unit)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((suffix, unit)) => write!(f, "{}{suffix}", self.0 / unit),
            None => write!(f, "{}", self.0),
        }
    }
}

/// Reads a string, or a bare number as if it were one.
fn parse_scalar<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    let text = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(de::Error::custom)
}

macro_rules! written_as_text {
    ($unit:ident, $schema:tt) => {
        impl Serialize for $unit {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                parse_scalar(deserializer)
            }
        }

        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

const SPAN_PATTERN: &str = concat!(
    r"^(0|([0-9]+(\.[0-9]+)? ?",
    r"([numµ]?s(ec(ond)?s?)?|millis|m(in(ute)?s?)?|h((ou)?rs?)?|d(ays?)?|w(eeks?)?) ?)+)$"
);
const SIZE_PATTERN: &str = r"^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$";

written_as_text!(Span, {"type": "string", "maxLength": 64, "pattern": SPAN_PATTERN});
written_as_text!(StopSignal, {"x-kubernetes-int-or-string": true});
written_as_text!(Size, {
    "x-kubernetes-int-or-string": true, "minimum": 0, "maxLength": 64, "pattern": SIZE_PATTERN
});
