//! Any request head is refused, or reaches the pod by the rules for hosts and headers.
#![no_main]

use http::{Request, Version};
use wakegate::proxy::assert_head_rules;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut lines);
    if !parsed.parse(bytes).is_ok_and(|status| status.is_complete()) {
        return;
    }
    let request = Request::builder().method(parsed.method.unwrap()).uri(parsed.path.unwrap());
    let request = parsed.headers.iter().fold(request, |r, line| r.header(line.name, line.value));
    let Ok((mut head, ())) = request.body(()).map(Request::into_parts) else { return };
    for version in [Version::HTTP_10, Version::HTTP_11, Version::HTTP_2] {
        head.version = version;
        assert_eq!(assert_head_rules(&head, false), assert_head_rules(&head, true));
    }
});
