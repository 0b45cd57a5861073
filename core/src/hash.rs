//! The hash behind every id and key that follows from other values.

use sha2::{Digest, Sha256};

/// A hash of several values, in which no two lists look alike. Stored ids depend on it.
pub fn hash_of(parts: &[Option<&[u8]>]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(
            part.map_or(u64::MAX, |bytes| bytes.len() as u64)
                .to_be_bytes(),
        );
        hash.update(part.unwrap_or_default());
    }
    hash.finalize().into()
}

/// The first bytes of a hash.
pub fn start_of<const N: usize>(hash: &[u8; 32]) -> [u8; N] {
    std::array::from_fn(|place| hash[place])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashed_lists_keep_their_boundaries_and_nulls() {
        assert_ne!(
            hash_of(&[Some(b"ab"), Some(b"c")]),
            hash_of(&[Some(b"a"), Some(b"bc")])
        );
        assert_ne!(hash_of(&[Some(b"")]), hash_of(&[None]));
    }
}
