//! A duration or a size reads back from how it is written.
#![no_main]

use wakegate::app::{Size, Span};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(span) = text.parse::<Span>() {
        assert_eq!(span.to_string().parse(), Ok(span));
    }
    if let Ok(size) = text.parse::<Size>() {
        assert_eq!(size.to_string().parse(), Ok(size));
    }
});
