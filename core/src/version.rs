//! The check that a release can use the installed schema.

use crate::{connection::Connection, error::DatabaseError, schema::Schema};

/// The schema version that this release installs and needs.
pub const SCHEMA_VERSION: i32 = 3;

impl Schema {
    /// Fails unless this release can use the installed schema. Only reads.
    #[doc(hidden)]
    pub async fn check_version(&self, mut connection: Connection<'_>) -> Result<(), DatabaseError> {
        let sql = "select version, oldest_compatible from {schema}.schema_version";
        let rows = connection.query(self, sql, &[]).await?;
        let (version, oldest_compatible) = match rows.first() {
            Some(row) => (row.get::<i32>(0)?, row.get::<i32>(1)?),
            None => (0, 0),
        };
        if version < SCHEMA_VERSION {
            return Err(DatabaseError::wrong_version(format!(
                "schema \"{self}\" is at version {version}, and this release needs {SCHEMA_VERSION}: run `{}`",
                self.command("migrate")
            )));
        }
        if oldest_compatible > SCHEMA_VERSION {
            return Err(DatabaseError::wrong_version(format!(
                "schema \"{self}\" is at version {version}, which is too new for this release: upgrade oncebox"
            )));
        }
        Ok(())
    }
}
