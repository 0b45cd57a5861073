//! The consumers of the feeds.

use std::slice;
use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::{Manager, Pool, Transaction};
use oncebox_inbox::{Consumer, ConsumerBuilder, Failure, IdSource, Message};
use oncebox_outbox::{Event, Outbox};
use tokio_postgres::types::Type;
use tokio_postgres::{Config, NoTls};

use super::work::misbehave;
use crate::feed::{self, Defect, Reader, Reading};
use crate::switches::{self, Switch, Switches};
use crate::{branch, logins};

const POOL_SIZE: usize = 3;
const BATCH_SIZE: usize = 5;
const BUFFER_BYTES: usize = 1 << 20;
/// A batch of these takes less than the consumer waits for room before it pauses a partition.
const SLOW_READING: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Singly,
    Shared,
    InBatches,
}

/// Under a role of their own, so that the bank's consumers can still be held to their connections.
pub(super) fn pool(reader: Reader) -> Result<Pool> {
    let mut server: Config = match reader {
        Reader::Orders => std::env::var(branch::VARIABLE)?.parse()?,
        _ => std::env::var("DATABASE_URL")?.parse()?,
    };
    server.user(logins::CLERK);
    let pool = Pool::builder(Manager::new(server, NoTls));
    Ok(pool.max_size(POOL_SIZE).build()?)
}

pub(super) fn consumer(
    builder: ConsumerBuilder<Pool>,
    reader: Reader,
    manner: Manner,
) -> Result<Consumer> {
    let builder = match reader {
        Reader::Alarms => builder.id(IdSource::key()).window(feed::WINDOW),
        // Some hundreds of readings leave it far behind.
        Reader::Meters => builder.buffer(300, BUFFER_BYTES),
        // Each reading that is handled makes enough room, so a slow consumer drops nothing that it has fetched.
        Reader::Lone => builder.buffer(20, BUFFER_BYTES),
        Reader::Orders => builder,
    };
    let builder = match manner {
        Manner::Shared => builder.share_transactions(BATCH_SIZE),
        Manner::Singly | Manner::InBatches => builder,
    };
    let clerk = Clerk {
        reader,
        manner,
        switches: Switches(std::env::var(switches::VARIABLE)?.into()),
    };
    Ok(match manner {
        Manner::InBatches => {
            builder.build_batch(BATCH_SIZE, async move |tx, all| clerk.handle(tx, all).await)
        }
        _ => builder.build(async move |tx, one| clerk.handle(tx, slice::from_ref(one)).await),
    }?)
}

#[derive(Clone)]
struct Clerk {
    reader: Reader,
    manner: Manner,
    switches: Switches,
}

impl Clerk {
    async fn handle(&self, tx: &Transaction<'_>, messages: &[Message]) -> Result<(), Failure> {
        const ENTER: &str = "insert into ledger (topic, number, entry) values ($1, $2, $3)";
        for message in messages {
            let mut reading: Reading = message.json()?;
            self.obey_switches(&reading).await?;
            reading.entry = fastrand::i64(..);
            let values = [
                (&reading.topic as _, Type::TEXT),
                (&reading.number as _, Type::INT8),
                (&reading.entry as _, Type::INT8),
            ];
            tx.execute_typed(ENTER, &values).await?;
            if self.reader == Reader::Orders {
                let key = message.key().unwrap_or_default();
                let mut invoice = Event::json(feed::INVOICES, &reading)?.key(key);
                if self.manner == Manner::InBatches {
                    invoice = invoice.caused_by(message);
                }
                Outbox::new().stage(tx, invoice).await?;
            }
        }
        Ok(misbehave().await?)
    }

    async fn obey_switches(&self, reading: &Reading) -> Result<(), Failure> {
        let is_on = |switch| self.switches.is_on(switch);
        if is_on(Switch::Slow(&reading.topic)) {
            tokio::time::sleep(SLOW_READING).await;
        }
        match reading.defect {
            _ if is_on(Switch::Down(&reading.topic)) => {
                Err(Failure::unavailable("down on purpose"))
            }
            Some(Defect::Mendable) if is_on(Switch::Mended(reading.number)) => Ok(()),
            Some(_) => Err(Failure::reject("flawed on purpose")),
            None => Ok(()),
        }
    }
}
