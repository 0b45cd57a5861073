//! Transfers that start in Postgres, staged in plain SQL: some slow, and some rolled back.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::Client;

use super::{POISON_INTERVAL, Workload};
use crate::bank::{self, Booking, Leg, Transfer};
use crate::checker::Told;
use crate::stop::{Stop, go_on_at};

/// After this long a teller gives up its connection.
const TIME_LIMIT: Duration = Duration::from_secs(10);

impl Workload<'_> {
    pub(super) async fn teller(
        &self,
        mut random: fastrand::Rng,
        interval: Duration,
        mut stop: Stop,
    ) {
        let database = self.system.database().via(self.system.tellers_proxy.port());
        let mut connection = None;
        let mut next = Instant::now();
        while go_on_at(next, &mut stop).await {
            next = Instant::now() + interval;
            let transfer = Transfer::random(self.next_transfer(), &mut random);
            let slow = random.u8(..50) == 0;
            let pause = Duration::from_millis(if slow { random.u64(50..800) } else { 0 });
            let commit = random.u8(..10) > 0;
            let attempt = async {
                let mut client = match connection.take() {
                    Some(client) => client,
                    None => {
                        let client = database.connect().await?;
                        // Or a swallowed connection would keep an account locked for ever.
                        let limit = "set idle_in_transaction_session_timeout = '5s'";
                        client.batch_execute(limit).await?;
                        client
                    }
                };
                self.debit(&mut client, transfer, sleep(pause), commit)
                    .await?;
                anyhow::Ok(client)
            };
            if let Ok(outcome) = timeout(TIME_LIMIT, attempt).await {
                connection = self.unless_aborted("a teller", outcome);
            }
        }
    }

    /// Stages a transfer in a transaction that stays open until `pause` ends.
    pub(crate) async fn long_transaction(
        &self,
        random: &mut fastrand::Rng,
        pause: impl Future,
    ) -> Result<()> {
        let mut transfer = Transfer::random(self.next_transfer(), random);
        transfer.from = bank::SLOW_ACCOUNT;
        let commit = random.u8(..4) > 0;
        let mut client = self.system.database().connect().await?;
        self.debit(&mut client, transfer, pause, commit).await
    }

    async fn debit(
        &self,
        client: &mut Client,
        transfer: Transfer,
        pause: impl Future,
        commit: bool,
    ) -> Result<()> {
        self.note(transfer.id, Told::RolledBack);
        let transaction = client.transaction().await?;
        let mut statements = String::new();
        let booking = Booking::new(Leg::Debit, transfer);
        booking.book(&transaction).await?;
        for event in booking.events() {
            let (topic, key, payload) = (event.topic, event.key, event.payload);
            statements += &format!("select oncebox.stage('{topic}', '{key}', '{payload}');");
        }
        transaction.batch_execute(&statements).await?;
        pause.await;
        if !commit {
            return Ok(transaction.rollback().await?);
        }
        self.note(transfer.id, Told::Unknown);
        transaction.commit().await?;
        self.note(transfer.id, Told::Committed);
        Ok(())
    }

    /// Stages events that are too large for their topic, each with a small one behind it.
    pub(super) async fn unsendable_events(&self, mut stop: Stop) {
        // 2 MB of random bytes, which no compression brings under Kafka's 1 MB.
        const STAGE: &str = "
            select oncebox.stage($1, $2::text, payload) from (
                select string_agg(uuid_send(gen_random_uuid()), '') from generate_series(1, 131072)
                union all select 'small'
            ) events (payload)";
        let mut next = Instant::now();
        while go_on_at(next, &mut stop).await {
            next += POISON_INTERVAL;
            let key = format!("{}{}", bank::POISON, self.next_transfer());
            let attempt = async {
                let client = self.system.database().connect().await?;
                anyhow::Ok(client.execute(STAGE, &[&bank::NOTICES, &key]).await?)
            };
            if let Ok(Ok(_)) = timeout(TIME_LIMIT, attempt).await {
                self.testimony.lock().unwrap().unsendable_keys.push(key);
            }
        }
    }
}
