//! Lets sqlx carry values that tokio-postgres's types encode and decode. Both use Postgres's binary
//! format, so a type that works on one driver works on the other.

use sqlx::{
    ColumnIndex, Encode, Error, PgConnection, Postgres, Row, ValueRef,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgRow, PgTypeInfo, types::Oid},
};
use tokio_postgres::types::{self, FromSql, Type, WrongType};

use crate::{Param, Params};

pub(crate) async fn query(
    connection: &mut PgConnection,
    sql: &str,
    params: Params<'_>,
) -> Result<Vec<PgRow>, Error> {
    // The only text pasted into our statements is a validated schema name.
    let mut query = sqlx::query(sqlx::AssertSqlSafe(sql));
    for param in params {
        query = query.bind(Bound(*param));
    }
    query.fetch_all(connection).await
}

pub(crate) fn column<'a, T: FromSql<'a>>(
    row: &'a PgRow,
    index: impl ColumnIndex<PgRow>,
) -> Result<T, Error> {
    let value = row.try_get_raw(index)?;
    let oid = value.type_info().oid();
    let kind = oid.and_then(|oid| Type::from_oid(oid.0));
    let kind = kind.unwrap_or(Type::UNKNOWN);
    if !T::accepts(&kind) {
        return Err(Error::Decode(WrongType::new::<T>(kind).into()));
    }
    // Only a null has no bytes.
    T::from_sql_nullable(&kind, value.as_bytes().ok()).map_err(Error::Decode)
}

struct Bound<'a>(&'a dyn Param);

impl sqlx::Type<Postgres> for Bound<'_> {
    /// Unused, since `produces` gives each value's own.
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(Type::UNKNOWN.oid()))
    }
}

impl Encode<'_, Postgres> for Bound<'_> {
    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.0.postgres_type().oid())))
    }

    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let mut bytes = bytes::BytesMut::new();
        let is_null = self.0.to_sql_checked(&self.0.postgres_type(), &mut bytes)?;
        buffer.extend_from_slice(&bytes);
        Ok(match is_null {
            types::IsNull::Yes => IsNull::Yes,
            types::IsNull::No => IsNull::No,
        })
    }
}
