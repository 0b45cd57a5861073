//! What a handler is told about a payload that does not parse.

use super::*;

#[test]
fn a_payload_that_does_not_parse_is_not_quoted() {
    let error = Message::new("t", r#""4111-1111""#)
        .json::<u32>()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert!(error.downcast_ref::<serde_json::Error>().is_none());
    let text = format!("{error} {error:?}");
    assert!(text.contains("u32") && !text.contains("4111"), "{text}");
}

#[test]
fn a_payload_that_is_not_json_is_called_what_it_is() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| "{}".encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for (payload, cause) in [
        (
            b"\0\0\0\0\x07{\"id\":1}".to_vec(),
            "five bytes before its JSON",
        ),
        // Schema 123 begins as UTF-32 would.
        (
            b"\0\0\0\0{{\"id\":1}".to_vec(),
            "five bytes before its JSON",
        ),
        (b"\0\0\0\0\x07\x02\x06abc".to_vec(), "five bytes, as Avro"),
        (
            b"\0\0\0\0\0\0\0\0\x07{}".to_vec(),
            "nine bytes before its JSON",
        ),
        ([&b"\x03\0"[..], &[7; 16], b"{}"].concat(), "AWS Glue"),
        (
            b"\xff\xfe{\0}\0".to_vec(),
            "UTF-16 text, after a byte order mark",
        ),
        (utf16(u16::to_le_bytes), "UTF-16"),
        (utf16(u16::to_be_bytes), "UTF-16"),
        (b"{\0\0\0}\0\0\0".to_vec(), "UTF-32"),
        (b"\x1f\x8b\x08\0".to_vec(), "gzip"),
        (b"<order/>".to_vec(), "XML"),
        (b"{\"id\":\"caf\xe9\"}".to_vec(), "not UTF-8"),
        (b"\x08\x96\x01".to_vec(), "binary"),
        (b"".to_vec(), "empty"),
        (b"{\"id\":".to_vec(), "EOF while parsing"),
    ] {
        let error = Message::new("t", payload)
            .json::<serde_json::Value>()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Rejected);
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
    let error = Message::tombstone("t").json::<u32>().unwrap_err();
    assert!(error.to_string().contains("tombstone"), "{error}");
}

#[test]
fn a_utf8_byte_order_mark_is_passed() {
    assert_eq!(Message::new("t", "\u{feff}7").json::<u32>().unwrap(), 7);
}
