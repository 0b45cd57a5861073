//! An operator who retries and discards, but only what a fault has spoilt for that purpose.
//!
//! Now and then they retry before anything is mended, which must only bring the hold back.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_admin::{Action, Admin, Filter};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use super::Workload;
use crate::feed::{Defect, Reader, Reading};
use crate::stop::{Stop, go_on_at};
use crate::switches::Switch;
use crate::{logins, parcel};

const INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(20);
const REASON: &str = "hopeless";

impl Workload<'_> {
    /// Unlike the customers, they go on until the system has drained.
    pub(crate) async fn repairs(&self, mut random: Rng, mut drained: Stop) {
        while go_on_at(Instant::now() + INTERVAL, &mut drained).await {
            if self.system.runs_release() {
                continue;
            }
            let round = async {
                let database = self.system.database();
                let client = database.connect().await?;
                let admin = Admin::builder(&logins::log_in(&database, logins::OPERATOR).url());
                let admin = admin.build()?.because(REASON);
                self.repair_messages(&client, &admin, &mut random).await?;
                self.repair_events(&client, &admin, &mut random).await
            };
            // What another fault keeps them from doing is still there in the next round.
            let _ = timeout(PATIENCE, round).await;
        }
    }

    async fn repair_messages(
        &self,
        client: &Client,
        admin: &Admin,
        random: &mut Rng,
    ) -> Result<()> {
        const FAILED: &str = "
            select seq, payload from oncebox.inbox_set_aside where consumer = $1 and state = 'failed'";
        let consumer = Reader::Meters.name();
        for row in client.query(FAILED, &[&consumer]).await? {
            let reading: Reading = serde_json::from_slice(row.get(1))?;
            let Some(defect) = reading.defect else {
                continue;
            };
            let action = match defect {
                _ if is_hasty(random) => Action::Retry,
                Defect::Hopeless => Action::Discard,
                Defect::Mendable => {
                    (self.system.switches).turn_on(Switch::Mended(reading.number))?;
                    Action::Retry
                }
            };
            let filter = Filter::default().consumer(consumer);
            (admin.act(action, filter.ids([row.get::<_, i64>(0)]), drop)).await?;
        }
        Ok(())
    }

    async fn repair_events(&self, client: &Client, admin: &Admin, random: &mut Rng) -> Result<()> {
        const HELD: &str = "
            select id, p.topic, fate = 'Discarded' from oncebox.outbox_held_event join parcels p using (id)
            where fate = 'Discarded' or fate = 'Retried'";
        for row in client.query(HELD, &[]).await? {
            let action = match row.get(2) {
                _ if is_hasty(random) => Action::Retry,
                true => Action::Discard,
                false => {
                    let (kafka, limit) = (&self.system.kafka, parcel::LARGEST.to_string());
                    (kafka.alter_topic(row.get(1), "max.message.bytes", &limit)).await?;
                    Action::Retry
                }
            };
            let filter = Filter::default().ids([row.get::<_, uuid::Uuid>(0)]);
            admin.act(action, filter, drop).await?;
        }
        Ok(())
    }
}

fn is_hasty(random: &mut Rng) -> bool {
    random.u8(..3) == 0
}
