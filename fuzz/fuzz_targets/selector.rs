//! A label selector reads back from the text that is sent to the API server.
#![no_main]

use wakegate::cluster::Selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(selector) = Selector::parse(text) {
        assert_eq!(Selector::parse(&selector.to_string()), Some(selector));
    }
});
