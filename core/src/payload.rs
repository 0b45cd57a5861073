//! Reads a JSON payload, and tells what it is when it is not JSON. No error quotes it.

use serde::{Deserialize, de::IgnoredAny};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const RECODE: &str = "have the producer send UTF-8";
const COMPRESS_IN_KAFKA: &str = "have the producer set `compression.type` instead";
const SEND_JSON: &str = "have the producer send JSON, or decode the payload yourself";

/// Parses a payload, or says why it cannot.
pub fn parse<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(without_mark(payload)).map_err(|error| {
        let start = format!("the payload is not JSON for {}", std::any::type_name::<T>());
        // serde quotes the values that it refuses, and this text is logged.
        match (why_not_json(payload), error.to_string()) {
            (Some(cause), _) => format!("{start}, since {cause}"),
            (None, text) if !error.is_data() || text.starts_with("missing field") => {
                format!("{start}: {text}")
            }
            _ => format!(
                "{start}: unexpected value at line {} column {}",
                error.line(),
                error.column()
            ),
        }
    })
}

/// What follows a schema registry's five bytes: a zero, and the schema's id.
pub fn behind_registry_bytes(payload: &[u8]) -> Result<&[u8], String> {
    match payload {
        [0, _, _, _, _, rest @ ..] => Ok(rest),
        _ => Err("the payload does not begin with a schema registry's five bytes: if it is plain JSON, read it as that".to_owned()),
    }
}

/// A payload without the byte order mark that editors and some libraries put before UTF-8.
pub fn without_mark(payload: &[u8]) -> &[u8] {
    payload.strip_prefix(BYTE_ORDER_MARK).unwrap_or(payload)
}

/// The cause and the fix, for a payload that did not parse. `None` if it may well be meant as JSON.
pub fn why_not_json(payload: &[u8]) -> Option<String> {
    let is_json = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    let framed = |header: &str, length: usize| {
        Some(match is_json(&payload[length..]) {
            true if length == 5 => format!(
                "the payload has {header} before its JSON: read it with `RegistryJson` and `registry_json`, \
                 or have the producer send plain JSON"
            ),
            true => format!(
                "the payload has {header} before its JSON: parse what follows the first {length} bytes yourself, \
                 or have the producer send plain JSON"
            ),
            false => format!(
                "the payload seems to begin with {header}, as Avro and Protobuf do: \
                 decode it with the registry's deserializer, or have the producer send plain JSON"
            ),
        })
    };
    let (what, fix) = match without_mark(payload) {
        [] => ("empty", SEND_JSON),
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [b'{' | b'[', 0, 0, 0, ..]
        | [0, 0, 0, b'{' | b'[', 0, 0, 0, _, 0, 0, 0, ..] => ("UTF-32 text", RECODE),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => ("UTF-16 text, after a byte order mark", RECODE),
        [b'{' | b'[' | b'"', 0, ..] | [0, b'{' | b'[' | b'"', 0, ..] => ("UTF-16 text", RECODE),
        [0, _, _, _, _, _, _, _, _, rest @ ..]
            if rest.starts_with(b"{") && is_json(rest) && !is_json(&payload[5..]) =>
        {
            return framed("a schema registry's nine bytes", 9);
        }
        [0, _, _, _, _, ..] => return framed("a schema registry's five bytes", 5),
        [3, 0 | 5, rest @ ..] if rest.len() >= 16 => {
            return framed("the 18 bytes of AWS Glue's schema registry", 18);
        }
        [0x1f, 0x8b, ..] => ("compressed with gzip", COMPRESS_IN_KAFKA),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", COMPRESS_IN_KAFKA),
        [0x04, 0x22, 0x4d, 0x18, ..] => ("compressed with LZ4", COMPRESS_IN_KAFKA),
        [0x78, 0x01 | 0x9c | 0xda, ..] => ("compressed with zlib", COMPRESS_IN_KAFKA),
        [0x82, b'S', b'N', b'A', b'P', b'P', b'Y', ..] | [0xff, 6, 0, 0, b's', b'N', ..] => {
            ("compressed with Snappy", COMPRESS_IN_KAFKA)
        }
        [b'O', b'b', b'j', 1, ..] | [0xc3, 1, ..] => ("Avro", SEND_JSON),
        [0xac, 0xed, 0, 5, ..] => ("a serialized Java object", SEND_JSON),
        [b'<', ..] => ("XML", SEND_JSON),
        text if str::from_utf8(text).is_ok() => return None,
        [b'{' | b'[' | b'"', ..] => ("not UTF-8", RECODE),
        _ => ("binary data", SEND_JSON),
    };
    Some(format!("the payload is {what}: {fix}"))
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn no_payload_causes_a_panic(
            start in proptest::sample::select(vec![&b""[..], b"\0", b"\x03\0", b"\xef\xbb\xbf\0"]),
            rest in proptest::collection::vec(0..=255u8, 0..24),
        ) {
            let why = super::why_not_json(&[start, &rest].concat());
            proptest::prop_assert!(why.is_none_or(|why| why.starts_with("the payload ")));
        }
    }
}
