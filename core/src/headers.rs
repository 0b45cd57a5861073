//! Kafka headers as one `bytea`: an ordered list in which names may repeat and values may be null.
//!
//! Each header is its name, then its value. Each of those is a big-endian 32-bit length, then that
//! many bytes; a null value has length -1. The SQL function `encode_headers` writes the same form.

/// The header that holds a message's id.
pub const ID: &str = "id";
/// The name of an event's type.
pub const TYPE: &str = "type";
/// The id of the message whose handler staged this one.
pub const CAUSED_BY: &str = "caused_by";
/// The id of the message with which that chain began.
pub const FIRST_CAUSE: &str = "first_cause";
/// An event's own time, as milliseconds since 1970 in decimal, where its record has another timestamp.
pub const ORIGINAL_TIME: &str = "oncebox_time";

const NULL_LENGTH: u32 = u32::MAX;

/// A header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Appends one header to `encoded`.
pub fn push(encoded: &mut Vec<u8>, name: &[u8], value: Option<&[u8]>) {
    for field in [Some(name), value] {
        // Postgres refuses a value of 1 GiB, so a length that wraps is never stored.
        let length = field.map_or(NULL_LENGTH, |bytes| bytes.len() as u32);
        encoded.extend_from_slice(&length.to_be_bytes());
        encoded.extend_from_slice(field.unwrap_or_default());
    }
}

/// The headers in `encoded`, in order. Ends after the first error.
pub fn decode(mut encoded: &[u8]) -> impl Iterator<Item = Result<Header<'_>, Malformed>> + Clone {
    std::iter::from_fn(move || {
        if encoded.is_empty() {
            return None;
        }
        let header = take_header(&mut encoded);
        if header.is_err() {
            encoded = &[];
        }
        Some(header)
    })
}

/// The last header called `name`.
pub fn find<'a>(encoded: &'a [u8], name: &str) -> Option<Header<'a>> {
    let all = decode(encoded).flatten();
    all.filter(|(found, _)| *found == name.as_bytes()).last()
}

/// The value of the last header called `name`, unless that is null.
pub fn last<'a>(encoded: &'a [u8], name: &str) -> Option<&'a [u8]> {
    find(encoded, name)?.1
}

/// The time in a value of [`ORIGINAL_TIME`].
pub fn parse_time(value: &[u8]) -> Option<i64> {
    let time = str::from_utf8(value).ok()?.parse().ok();
    time.filter(|time| *time >= 0)
}

/// The time in the header [`ORIGINAL_TIME`].
pub fn original_time(encoded: &[u8]) -> Option<i64> {
    parse_time(last(encoded, ORIGINAL_TIME)?)
}

/// Removes every header called `name`.
pub fn remove(encoded: &mut Vec<u8>, name: &str) {
    let all = std::mem::take(encoded);
    for (found, value) in decode(&all).flatten() {
        if found != name.as_bytes() {
            push(encoded, found, value);
        }
    }
}

fn take_header<'a>(rest: &mut &'a [u8]) -> Result<Header<'a>, Malformed> {
    let name = take_field(rest)?.ok_or(Malformed)?;
    Ok((name, take_field(rest)?))
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    let (length, tail) = rest.split_first_chunk().ok_or(Malformed)?;
    *rest = tail;
    match u32::from_be_bytes(*length) {
        NULL_LENGTH => Ok(None),
        length => rest.split_off(..length as usize).map(Some).ok_or(Malformed),
    }
}

/// Bytes that [`push`] did not write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored headers are malformed")]
pub struct Malformed;

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_headers_come_back_as_written(
            headers in vec((vec(any::<u8>(), 0..20), option::of(vec(any::<u8>(), 0..40))), 0..8)
        ) {
            let written: Vec<Header> = headers.iter().map(|(n, v)| (&n[..], v.as_deref())).collect();
            let mut encoded = Vec::new();
            for (name, value) in &written {
                push(&mut encoded, name, *value);
            }
            prop_assert_eq!(decode(&encoded).collect::<Result<Vec<_>, _>>(), Ok(written));
        }

        #[test]
        fn whatever_decodes_has_exactly_one_encoding(
            bytes in vec(prop_oneof![6 => Just(0u8), 2 => Just(255), 1 => 0..4u8], 0..24)
        ) {
            if let Ok(headers) = decode(&bytes).collect::<Result<Vec<_>, _>>() {
                let mut encoded = Vec::new();
                for (name, value) in headers {
                    push(&mut encoded, name, value);
                }
                prop_assert_eq!(encoded, bytes.clone());
            }
        }
    }

    #[test]
    fn a_cut_header_is_an_error() {
        let mut encoded = Vec::new();
        push(&mut encoded, b"name", Some(b"value"));
        for length in 1..encoded.len() {
            assert_eq!(
                decode(&encoded[..length]).collect::<Vec<_>>(),
                [Err(Malformed)]
            );
        }
    }
}
