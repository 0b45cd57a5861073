//! Events in Protobuf, with prost.

use std::error::Error;

use oncebox_outbox::{Codec, EventType, IntoKey};

/// The codec for any message of prost's.
pub struct Protobuf;

impl<T: prost::Message + Default> Codec<T> for Protobuf {
    const CONTENT_TYPE: Option<&str> = Some("application/protobuf");

    fn encode(value: &T) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(value.encode_to_vec())
    }

    fn decode(payload: &[u8]) -> Result<T, Box<dyn Error + Send + Sync>> {
        Ok(T::decode(payload)?)
    }
}

/// prost-build would generate this from a `.proto` file.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ParcelShipped {
    /// The order's number.
    #[prost(int64, tag = "1")]
    pub order: i64,
}

impl EventType<Protobuf> for ParcelShipped {
    const TOPIC: &str = "parcels";
    const NAME: &str = "shop.ParcelShipped";

    fn key(&self) -> impl IntoKey {
        self.order
    }
}
