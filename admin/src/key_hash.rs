//! Which partition a key is sent to.

/// The hash of Kafka's Java producer, which the relay uses too.
#[derive(Clone, Copy)]
pub(crate) struct KeyHash(i32);

impl KeyHash {
    pub(crate) fn of(key: &[u8]) -> Self {
        const FACTOR: u32 = 0x5bd1_e995;
        let mut hash = 0x9747_b28c ^ key.len() as u32;
        let (words, rest) = key.as_chunks();
        for word in words {
            let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
            hash = hash.wrapping_mul(FACTOR) ^ (word ^ (word >> 24)).wrapping_mul(FACTOR);
        }
        if !rest.is_empty() {
            let tail = rest.iter().rfold(0, |tail, b| (tail << 8) | u32::from(*b));
            hash = (hash ^ tail).wrapping_mul(FACTOR);
        }
        hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
        Self((hash ^ (hash >> 15)).cast_signed() & i32::MAX)
    }

    pub(crate) fn partition(self, count: i32) -> i32 {
        self.0 % count
    }
}
