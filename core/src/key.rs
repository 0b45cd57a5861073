//! What can serve as a record's key.

use uuid::Uuid;

/// A value that can be a Kafka key. Text and bytes go out unchanged; a UUID or an integer as its text.
pub trait IntoKey {
    /// The key's bytes.
    fn into_key(self) -> Vec<u8>;
}

macro_rules! keys {
    ($value:ident => $bytes:expr, for $($type:ty),*) => {$(
        impl IntoKey for $type {
            fn into_key(self) -> Vec<u8> {
                let $value = self;
                $bytes
            }
        }
    )*};
}

keys!(value => value.into(), for &str, String, &[u8]);
keys!(value => value, for Vec<u8>);
keys!(value => value.to_string().into(), for Uuid, i16, i32, i64, i128, u16, u32, u64, u128, usize);

impl<const N: usize> IntoKey for [u8; N] {
    fn into_key(self) -> Vec<u8> {
        self.into()
    }
}

impl<T: IntoKey + Clone> IntoKey for &T {
    fn into_key(self) -> Vec<u8> {
        self.clone().into_key()
    }
}
