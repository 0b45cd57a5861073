//! How an event's value becomes its payload, and back.

use std::error::Error;

use serde::{Serialize, de::DeserializeOwned};

use crate::payload;

type BoxError = Box<dyn Error + Send + Sync>;

/// A format for the payloads of an [`EventType`](crate::EventType).
pub trait Codec<T> {
    /// The header `content-type` of an event that is sent as a CloudEvent.
    const CONTENT_TYPE: Option<&'static str> = None;

    /// # Errors
    /// If the value has no form in this format. The event is then refused.
    fn encode(value: &T) -> Result<Vec<u8>, BoxError>;

    /// # Errors
    /// If the payload is no such value. The message is then set aside. The error's text is logged, so
    /// it should not quote the payload.
    fn decode(payload: &[u8]) -> Result<T, BoxError>;
}

/// JSON, through serde. It is the default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    const CONTENT_TYPE: Option<&'static str> = Some("application/json");

    fn encode(value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(value)?)
    }

    fn decode(payload: &[u8]) -> Result<T, BoxError> {
        Ok(payload::parse(payload)?)
    }
}

/// JSON behind a schema registry's five bytes: a zero, and the schema's id.
///
/// There is no registry client. Reading accepts any schema id and checks no schema. Writing uses
/// `SCHEMA_ID`, which you must have registered yourself.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RegistryJson<const SCHEMA_ID: u32 = 0>;

impl<T: Serialize + DeserializeOwned, const SCHEMA_ID: u32> Codec<T> for RegistryJson<SCHEMA_ID> {
    fn encode(value: &T) -> Result<Vec<u8>, BoxError> {
        if SCHEMA_ID == 0 {
            return Err("it needs the id of its schema: name that as in `RegistryJson<17>`".into());
        }
        Ok([&[0][..], &SCHEMA_ID.to_be_bytes(), &Json::encode(value)?].concat())
    }

    fn decode(payload: &[u8]) -> Result<T, BoxError> {
        Json::decode(payload::behind_registry_bytes(payload)?)
    }
}
