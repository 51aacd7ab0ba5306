//! What a request's query asks of the sample app.

use std::fmt::Display;
use std::str::FromStr;

use http::StatusCode;

use crate::app::{Size, Span};

#[derive(Default)]
pub struct Query {
    pub sleep: Option<Span>,
    pub size: Option<Size>,
    pub status: Option<StatusCode>,
    pub count: Option<u64>,
    pub every: Option<Span>,
    pub ready: Option<bool>,
    pub id: Option<u64>,
}

impl Query {
    /// Other parameters are ignored, so that a request can carry a label.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut query = Self::default();
        for (name, value) in text.split('&').filter_map(|pair| pair.split_once('=')) {
            match name {
                "sleep" => query.sleep = parse(name, value)?,
                "size" => query.size = parse(name, value)?,
                "status" => query.status = parse(name, value)?,
                "count" => query.count = parse(name, value)?,
                "every" => query.every = parse(name, value)?,
                "ready" => query.ready = parse(name, value)?,
                "id" => query.id = value.parse().ok(),
                _ => {}
            }
        }
        Ok(query)
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<Option<T>, String> {
    value.parse().map(Some).map_err(|error| format!("{name}: {error}\n"))
}
