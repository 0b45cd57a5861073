//! Numbers and users' text within sentences.

use crate::text::printable;

/// `1,234,567`.
pub(crate) fn number(value: impl TryInto<u64>) -> String {
    let digits = value.try_into().unwrap_or_default().to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    groups.join(",")
}

/// `1 event`, `2,000 events`.
pub fn count(value: impl TryInto<u64>, noun: &str) -> String {
    match value.try_into().unwrap_or_default() {
        1 => format!("1 {noun}"),
        value => format!("{} {noun}s", number(value)),
    }
}

/// Printable, and no longer than about `most` bytes.
pub(crate) fn shortened(bytes: impl AsRef<[u8]>, most: usize) -> String {
    let bytes = bytes.as_ref();
    if bytes.len() <= most {
        return printable(bytes);
    }
    let begins_character = |end: &usize| bytes[*end] & 0xc0 != 0x80;
    let end = (most.saturating_sub(3)..=most).rfind(begins_character);
    printable(&bytes[..end.unwrap_or(most)]) + "…"
}

/// A message of ours, with a capital and a full stop.
pub(crate) fn sentence(message: &str) -> String {
    let mut characters = message.trim_end_matches('.').chars();
    let first = characters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(characters).chain(['.']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_text_is_cut_between_characters() {
        assert_eq!(
            [0, 999, 1000, 12_345_678].map(number),
            ["0", "999", "1,000", "12,345,678"]
        );
        assert_eq!(shortened("aé€", 5), "aé…");
        assert_eq!(shortened([0x80; 9], 4), "\\x80\\x80\\x80\\x80…");
    }
}
