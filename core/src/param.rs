//! A statement's parameters. An unnamed statement must state their Postgres types, which follow
//! here from their Rust types.

use std::{borrow::Cow, time::SystemTime};

use tokio_postgres::types::{Timestamp, ToSql, Type};
use uuid::Uuid;

/// The values of `$1`, `$2` and so on.
pub type Params<'a> = &'a [&'a dyn Param];

/// A value that a statement can take.
pub trait Param: ToSql + Sync {
    /// The type under which it is sent.
    fn postgres_type(&self) -> Type;
}

impl<T: Typed + ToSql + Sync> Param for T {
    fn postgres_type(&self) -> Type {
        T::TYPE
    }
}

pub trait Typed {
    const TYPE: Type;
}

/// A type of which Postgres has arrays.
pub trait Element {
    const ARRAY: Type;
}

macro_rules! types {
    ($($rust:ty = $postgres:ident, $array:ident;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$postgres;
        }

        impl Element for $rust {
            const ARRAY: Type = Type::$array;
        }
    )*};
}

types! {
    bool = BOOL, BOOL_ARRAY;
    i32 = INT4, INT4_ARRAY;
    i64 = INT8, INT8_ARRAY;
    f64 = FLOAT8, FLOAT8_ARRAY;
    str = TEXT, TEXT_ARRAY;
    String = TEXT, TEXT_ARRAY;
    [u8] = BYTEA, BYTEA_ARRAY;
    Vec<u8> = BYTEA, BYTEA_ARRAY;
    Cow<'_, [u8]> = BYTEA, BYTEA_ARRAY;
    Uuid = UUID, UUID_ARRAY;
    SystemTime = TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
    Timestamp<SystemTime> = TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}

impl<T: Typed + ?Sized> Typed for &T {
    const TYPE: Type = T::TYPE;
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
}

impl<T: Element> Typed for [T] {
    const TYPE: Type = T::ARRAY;
}

impl<T: Element> Typed for Vec<T> {
    const TYPE: Type = T::ARRAY;
}

impl<T: Element + ?Sized> Element for &T {
    const ARRAY: Type = T::ARRAY;
}

impl<T: Element> Element for Option<T> {
    const ARRAY: Type = T::ARRAY;
}
