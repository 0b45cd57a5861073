//! Users' bytes and times as text and as JSON. The command, the console and the results spell them alike.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

/// Text as it is, except for control characters and bytes that are not UTF-8.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                // These reverse the direction of what follows.
                '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                    text.extend(c.escape_unicode())
                }
                _ if c.is_control() => text.extend(c.escape_default()),
                _ => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// A key, id, header or payload: a string, or `{"hex": "..."}` if it is not UTF-8.
#[derive(Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub(crate) enum Bytes {
    Text(String),
    Binary { hex: String },
}

pub(crate) fn json_bytes(bytes: Option<&[u8]>) -> Option<Bytes> {
    bytes.map(|bytes| match str::from_utf8(bytes) {
        Ok(text) => Bytes::Text(text.to_owned()),
        Err(_) => Bytes::Binary {
            hex: hex::encode(bytes),
        },
    })
}

/// A rough age, such as `3m 12s`.
pub fn age(seconds: f64) -> String {
    let full = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    full.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// A time as an operator gives or pastes it: in any form that we print, as a date in UTC, or as an age.
pub fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    // A time can be followed by its age, in brackets.
    let text = text.split('(').next().unwrap_or(text).trim();
    let now = SystemTime::now();
    let relative = match text.strip_prefix("in ") {
        Some(ahead) => (humantime::parse_duration(ahead).ok()).and_then(|age| now.checked_add(age)),
        None => (humantime::parse_duration(text.trim_end_matches(" ago")).ok())
            .and_then(|age| now.checked_sub(age)),
    };
    let spelt = text.replace(" UTC", "Z");
    // The last two are for a date, and for a zone without minutes, as Postgres prints it.
    let absolute = ["", "T00:00:00Z", ":00"].iter();
    let mut absolute =
        absolute.map(|end| OffsetDateTime::parse(&format!("{spelt}{end}"), &Rfc3339));
    let time = relative.or_else(|| absolute.find_map(Result::ok).map(Into::into));
    time.map(in_range).ok_or(
        "give a time with its zone, such as 2026-03-01T09:00:00Z, a date, or an age such as 2h",
    )
}

/// RFC 3339, in UTC and to the second.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(in_range(time)).to_string()
}

/// RFC 3339, in UTC and to the millisecond.
pub fn exact_timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(in_range(time)).to_string()
}

/// A record's timestamp can lie beyond the year 9999, which has no such text.
fn in_range(time: SystemTime) -> SystemTime {
    time.clamp(
        UNIX_EPOCH,
        UNIX_EPOCH + Duration::from_secs(253_402_300_799),
    )
}

pub(crate) fn as_time<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    exact_timestamp(*time).serialize(to)
}

pub(crate) fn as_second<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    timestamp(*time).serialize(to)
}

pub(crate) fn as_optional_time<S: Serializer>(
    time: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(exact_timestamp).serialize(to)
}

pub(crate) fn as_bytes<S: Serializer>(bytes: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
    json_bytes(bytes.as_deref()).serialize(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_is_printed_can_be_pasted() {
        for (text, expected) in [
            (" 2026-03-01T09:00:00Z\n", "09:00:00.000"),
            ("2026-03-01T09:00:00.250Z", "09:00:00.250"),
            ("2026-03-01 09:00:00 UTC", "09:00:00.000"),
            ("2026-03-01 09:00:00.250 UTC", "09:00:00.250"),
            ("2026-03-01 09:00:00 UTC (3m 12s ago)", "09:00:00.000"),
            ("2026-03-01T09:00:00Z (in 2h)", "09:00:00.000"),
            ("2026-03-01 09:00:00.25+02", "07:00:00.250"),
            ("2026-03-01", "00:00:00.000"),
        ] {
            let expected = Ok(format!("2026-03-01T{expected}Z"));
            assert_eq!(parse_time(text).map(exact_timestamp), expected, "{text}");
        }
        for seconds in [192.0, 97_200.0, 5_519_232.0] {
            let past = parse_time(&format!("{} ago", age(seconds))).unwrap();
            assert!((past.elapsed().unwrap().as_secs_f64() - seconds).abs() < 60.0);
        }
        assert!(parse_time("in 3m 12s").unwrap() > SystemTime::now());
        for vague in ["2026-03-01 09:00:00", "2026", "yesterday", "", "2026-02-30"] {
            assert!(parse_time(vague).is_err(), "{vague}");
        }
    }

    #[test]
    fn escape_sequences_and_stray_bytes_are_shown_not_obeyed() {
        assert_eq!(
            printable(b"caf\xc3\xa9 \x1b[2J\n\xff"),
            "café \\u{1b}[2J\\n\\xff"
        );
    }
}
