//! What two relays hold on a server that keeps them waiting.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use oncebox_harness::{Database, PgBouncer, Postgres, Process, eventually};

use crate::rig::Rig;

/// Several times the relays' timeout.
const WATCH: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug)]
enum Route {
    Direct,
    Pooled,
    /// The pooler cuts a connection that waits, long before the server's own limit.
    Impatient,
}

struct Pair<'a> {
    rig: Rig<'a>,
    topic: String,
    role: Database,
    relays: [Process; 2],
    route: Route,
    _pooler: PgBouncer,
}

impl Pair<'static> {
    async fn start(postgres: &Postgres, route: Route) -> Result<Self> {
        let rig = Rig::on_postgres(postgres).await?;
        let topic = rig.kafka.topic(2).await?;
        let role = rig.database.with_own_role().await?;
        let pooler = PgBouncer::builder(&role);
        let (pooler, timeout) = match route {
            Route::Impatient => (pooler.setting("query_timeout", "1"), "30s"),
            _ => (pooler, "2s"),
        };
        let pooler = pooler.start().await?;
        let guest = match route {
            Route::Direct => role.clone(),
            _ => role.via(pooler.port()),
        };
        let guest = rig.at(guest).await?;
        let flags = format!("--lease 1s --timeout {timeout} --keep-published 1s");
        let relays = [guest.relay(&flags)?, guest.relay(&flags)?];
        rig.stage(&topic, 0..10).await?;
        rig.expect_once(&topic, 10).await?;
        Ok(Self {
            rig,
            topic,
            role,
            relays,
            route,
            _pooler: pooler,
        })
    }

    async fn stays_within_six_backends(&self) -> Result<()> {
        let most = self.role.most_backends(&self.rig.database, WATCH).await?;
        ensure!(most <= 6, "{most} backends, {:?}", self.route);
        Ok(())
    }

    async fn logs(&self, text: &str) -> Result<()> {
        eventually(text, || async {
            Ok(self.relays.iter().any(|relay| relay.log().contains(text)))
        })
        .await
    }

    async fn goes_on(&self) -> Result<()> {
        self.rig.stage(&self.topic, 10..20).await?;
        self.rig.expect_once(&self.topic, 20).await
    }
}

#[tokio::test]
async fn two_relays_hold_six_backends_at_most_while_the_standby_is_away() -> Result<()> {
    let postgres = Postgres::start().await?;
    let routes = [Route::Direct, Route::Pooled, Route::Impatient];
    let pairs = try_join_all(routes.map(|route| Pair::start(&postgres, route))).await?;

    postgres.set("synchronous_standby_names", "absent").await?;
    try_join_all(pairs.iter().map(Pair::stays_within_six_backends)).await?;
    for pair in &pairs {
        pair.logs("waits for a synchronous standby").await?;
    }
    assert!(!postgres.log()?.contains("canceling wait for synchronous"));

    postgres.set("synchronous_standby_names", "").await?;
    try_join_all(pairs.iter().map(Pair::goes_on)).await?;
    Ok(())
}

#[tokio::test]
async fn two_relays_hold_six_backends_at_most_behind_a_lock() -> Result<()> {
    let cases = [
        (Route::Direct, "select from oncebox.relay_lease for update"),
        (Route::Direct, "lock oncebox.outbox"),
        (Route::Pooled, "lock oncebox.relay_lease"),
        (Route::Impatient, "lock oncebox.outbox"),
    ];
    let run = async |(route, lock): (Route, &str)| {
        let pair = Pair::start(Postgres::shared().await?, route).await?;
        pair.rig.sql(&format!("begin; {lock}")).await?;
        pair.stays_within_six_backends().await?;
        pair.logs(" a lock").await?;
        pair.rig.sql("rollback").await?;
        pair.goes_on().await
    };
    try_join_all(cases.map(run)).await.map(drop)
}
