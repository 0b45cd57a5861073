//! Streaming replicas and failover.

use anyhow::{Result, ensure};

use super::Postgres;
use super::local::LocalServer;
use crate::{eventually, run};

/// Whether a commit on the primary waits for the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    /// It waits, also while the replica is down, so a failover loses no acknowledged commit.
    Synchronous,
    /// It does not wait.
    Asynchronous,
}

impl Postgres {
    /// Starts a streaming replica of this server, and waits until it streams.
    ///
    /// To make one that lacks the last commits, [`stop`](Self::stop) it, commit, stop or crash the
    /// primary, then [`restart`](Self::restart) and [`promote`](Self::promote) it.
    pub async fn replica(&self, replication: Replication) -> Result<Postgres> {
        self.replica_via(self.port(), replication).await
    }

    /// A [`replica`](Self::replica) that reaches this server through a proxy on `port`.
    pub async fn replica_via(&self, port: u16, replication: Replication) -> Result<Postgres> {
        // Enough for the copy, and for a replica that is stopped for a while.
        self.set("wal_keep_size", "1GB").await?;
        let server = LocalServer::new()?;
        server.copy_clock_of(self.local()?)?;
        let name = format!("replica_{}", server.port);
        let source = |port| format!("host=127.0.0.1 port={port} user=postgres");
        let mut backup = server.command("pg_basebackup")?;
        backup.args(["--pgdata=data", "--checkpoint=fast", "--no-sync"]);
        backup.args(["--no-manifest", "--write-recovery-conf"]);
        run(backup.args(["--dbname", &source(self.port())])).await?;
        let settings = format!(
            "primary_conninfo = '{} application_name={name}'\n\
             synchronous_standby_names = ''\n\
             wal_retrieve_retry_interval = '200ms'\n",
            source(port)
        );
        server.append("postgresql.auto.conf", &settings)?;
        server.launch().await?;

        let synchronous = replication == Replication::Synchronous;
        if synchronous {
            self.set("synchronous_standby_names", &name).await?;
        }
        let primary = self.connect().await?;
        eventually("the replica streams", || async {
            let streaming = "select from pg_stat_replication where application_name = $1 \
                             and state = 'streaming' and (sync_state = 'sync') = $2";
            let found = primary.query_opt(streaming, &[&name, &synchronous]).await?;
            Ok(found.is_some())
        })
        .await?;
        Ok(Self::from_local(server))
    }

    /// Waits until this replica has replayed all that `primary` has written so far.
    pub async fn catch_up_with(&self, primary: &Postgres) -> Result<()> {
        let (primary, replica) = (primary.connect().await?, self.connect().await?);
        let written = "select pg_current_wal_flush_lsn()::text";
        let written: String = primary.query_one(written, &[]).await?.get(0);
        eventually("the replica catches up", || async {
            let replayed = "select pg_last_wal_replay_lsn() >= $1::text::pg_lsn";
            Ok(replica.query_one(replayed, &[&written]).await?.get(0))
        })
        .await
    }

    /// Turns this replica into a primary, and waits until it accepts writes.
    pub async fn promote(&self) -> Result<()> {
        let client = self.connect().await?;
        let promoted = client
            .query_one("select pg_promote(true, 180)", &[])
            .await?;
        ensure!(promoted.get::<_, bool>(0), "the promotion did not finish");
        Ok(())
    }
}
