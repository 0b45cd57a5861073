//! A migrated database with the scripted handler's tables.

use std::{collections::BTreeMap, process::Command};

use anyhow::Result;
use oncebox_harness::{Database, Postgres, eventually, unique_name};
use oncebox_inbox::{Inbox, Schema, Selection, SetAside};

const TABLES: &str = "
    create table effects (n bigint generated always as identity, key bytea, value bytea);
    create table mended ();
    create sequence tries";
pub(crate) const WAITING_CLAIMS: &str =
    "pg_stat_activity where datname = current_database() and wait_event = 'transactionid'";

pub(crate) struct Db {
    pub(crate) database: Database,
    pub(crate) name: String,
    /// For the test's own queries. It reconnects after a restart.
    pool: deadpool_postgres::Pool,
}

impl Db {
    pub(crate) async fn new() -> Result<Self> {
        Self::on(Postgres::shared().await?).await
    }

    pub(crate) async fn on(postgres: &Postgres) -> Result<Self> {
        let database = postgres.database().await?;
        let mut client = database.connect().await?;
        oncebox_migrations::migrate(&mut client, &Schema::default()).await?;
        client.batch_execute(TABLES).await?;
        Ok(Self {
            pool: database.pool(1),
            database,
            name: unique_name("consumer"),
        })
    }

    /// From now on, uses the same database at another address.
    pub(crate) fn move_to(&mut self, database: Database) {
        (self.pool, self.database) = (database.pool(1), database);
    }

    pub(crate) fn inbox(&self) -> Inbox {
        Inbox::new(self.database.pool(5), &self.name)
    }

    /// Through the proxy or the pooler at `port`.
    pub(crate) fn inbox_via(&self, port: u16, connections: usize) -> Inbox {
        Inbox::new(self.database.via(port).pool(connections), &self.name)
    }

    /// The `oncebox` command, on this database.
    pub(crate) fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox-under-test"));
        command
            .args(arguments)
            .env("DATABASE_URL", self.database.url());
        command
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.pool.get().await?.batch_execute(sql).await?)
    }

    pub(crate) async fn number(&self, sql: &str) -> Result<i64> {
        Ok(self
            .pool
            .get()
            .await?
            .query_typed_one(sql, &[])
            .await?
            .try_get(0)?)
    }

    pub(crate) async fn count(&self, rows: &str) -> Result<i64> {
        self.number(&format!("select count(*) from {rows}")).await
    }

    pub(crate) async fn wait_for(&self, at_least: i64, rows: &str) -> Result<()> {
        eventually(&format!("{at_least} of {rows}"), || async {
            Ok(self.count(rows).await? >= at_least)
        })
        .await
    }

    /// How often the scripted handler has met a `do` header.
    pub(crate) async fn tries(&self) -> Result<i64> {
        self.number("select case when is_called then last_value else 0 end from tries")
            .await
    }

    pub(crate) async fn wait_for_tries(&self, at_least: i64) -> Result<()> {
        eventually("the handler is tried", || async {
            Ok(self.tries().await? >= at_least)
        })
        .await
    }

    pub(crate) async fn mend(&self) -> Result<()> {
        self.execute("insert into mended default values").await
    }

    pub(crate) async fn failed(&self) -> Result<Vec<SetAside>> {
        Ok(Inbox::new(self.pool.clone(), &self.name)
            .failed(&Selection::all(), 100)
            .await?)
    }

    /// Each key's values, in the order they were written.
    pub(crate) async fn effects(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let sql = "select coalesce(encode(key, 'escape'), ''),
                          array_agg(coalesce(encode(value, 'escape'), 'null') order by n)
                   from effects group by 1";
        let rows = self.pool.get().await?.query_typed(sql, &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub(crate) async fn values(&self, key: &str) -> Result<Vec<String>> {
        Ok(self.effects().await?.remove(key).unwrap_or_default())
    }

    /// The effects are exactly those of [`numbered`], each key's in order.
    pub(crate) async fn assert_numbered(&self, keys: usize, each: usize) -> Result<()> {
        let values: Vec<_> = (0..each).map(|value| value.to_string()).collect();
        let expected = (0..keys)
            .map(|key| (format!("k{key}"), values.clone()))
            .collect();
        assert_eq!(self.effects().await?, expected);
        Ok(())
    }
}
