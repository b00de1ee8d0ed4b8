//! Request and response bodies, in each encoding. The first byte chooses the encoding and the shape.
#![no_main]

use http::{HeaderMap, HeaderValue, header};
use whodid::capture::proxy::decode::{Encoding, Shape};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, body)) = input.split_first() else { return };
    let (choice, mut headers) = (usize::from(*choice), HeaderMap::new());
    let (syntax, start) =
        [("application/json", &b""[..]), ("application/yaml", b""), ("application/vnd.kubernetes.protobuf", b"k8s\0")]
            [choice % 3];
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(syntax));
    if choice >= 240 {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    let shape = [Shape::Object, Shape::List, Shape::DeleteOptions, Shape::Eviction][choice / 3 % 4];
    Encoding::of(&headers).decode(&[start, body].concat(), shape);
});
