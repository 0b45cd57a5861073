//! What a test calls.

use std::{
    any::Any,
    fmt,
    pin::Pin,
    time::{Duration, SystemTime},
};

use deadpool_postgres::Pool;
use oncebox_core::Schema;
use oncebox_inbox::{Consumer, Message, Stepper};
use oncebox_outbox::{Event, Outbox};

use crate::{
    carrier::Carrier,
    clock::Clock,
    database,
    error::{Error, Result},
    log::kind,
    mail::Mail,
    report::{Report, Stalled},
    tables::Tables,
};

const POOL_SIZE: usize = 4;

/// A database of the test's own, with consumers, and with the relay and Kafka stood in for.
///
/// Nothing runs in the background. Events move only during [`settle`](Self::settle) and
/// [`advance`](Self::advance), one transaction at a time, so a test runs the same way each time.
pub struct Kit {
    url: String,
    tables: Tables,
    pool: Pool,
    clock: Clock,
    carrier: Carrier,
    seed: Option<u64>,
    /// The database or its container. It is dropped last.
    _owned: Box<dyn Any + Send + Sync>,
}

impl Kit {
    pub(crate) async fn open(url: String, owned: Box<dyn Any + Send + Sync>) -> Result<Self> {
        let (mut client, schema) = (database::connect(&url).await?, Schema::default());
        // First, so that the tables' defaults use it.
        let clock = Clock::install(&client).await?;
        oncebox_migrations::migrate(&mut client, &schema).await?;
        Ok(Self {
            pool: database::pool(&url, POOL_SIZE)?,
            url,
            tables: Tables { client, schema },
            clock,
            carrier: Carrier::new(),
            seed: None,
            _owned: owned,
        })
    }

    /// Does what production will do some day. It delivers every message twice, rolls back the first
    /// transaction in which each handler succeeds, and shuffles messages that differ in topic or key.
    /// The same seed gives the same order.
    ///
    /// # Panics
    /// If a consumer has been added already.
    #[must_use]
    pub fn hostile(mut self, seed: u64) -> Self {
        assert!(
            self.carrier.consumers.is_empty(),
            "call `hostile` before you add a consumer"
        );
        (self.carrier.mail, self.seed) = (Mail::hostile(seed), Some(seed));
        self
    }

    /// How often events may lead to more of their own kind in one call, before that counts as a loop
    /// without end. It also bounds the moments at which timers fire in one `advance`. Default: 1,000.
    #[must_use]
    pub fn loop_limit(mut self, limit: u32) -> Self {
        self.carrier.loop_limit = limit;
        self
    }

    /// Has oncebox's tables in this schema instead. Call it first.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn schema(mut self, schema: Schema) -> Result<Self> {
        // Otherwise an `Outbox` that lacks the schema would stage events which nothing carries.
        let remove = format!("drop schema \"{}\" cascade", self.tables.schema.name());
        self.tables.client.batch_execute(&remove).await?;
        oncebox_migrations::migrate(&mut self.tables.client, &schema).await?;
        self.tables.schema = schema;
        Ok(self)
    }

    /// The database's address, for a pool of your own.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A deadpool pool on the database. Its clones share four connections.
    pub fn pool(&self) -> Pool {
        self.pool.clone()
    }

    /// Runs SQL statements, such as those that make your tables.
    ///
    /// # Errors
    /// If Postgres refuses one.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        // On a connection of its own, since a dump's `SET search_path` would stop the kit's clock.
        Ok(database::connect(&self.url)
            .await?
            .batch_execute(sql)
            .await?)
    }

    /// The test's time, which is also what `now()` returns in its database.
    pub fn now(&self) -> SystemTime {
        self.clock.now()
    }

    /// Has a consumer read its topics, from their beginning. Its brokers are never contacted.
    ///
    /// # Errors
    /// If its pool leads to another database, or its name is taken.
    pub async fn add(&mut self, consumer: &Consumer) -> Result<()> {
        let mut stepper = consumer.stepper();
        let sql = "select current_database()::text";
        let own = self.tables.client.query_one(sql, &[]).await?;
        let name = stepper.name();
        let problem = if stepper.database().await? != own.try_get::<_, &str>(0)? {
            "uses another database: give it `kit.pool()`, or a pool on `kit.url()`"
        } else if *stepper.schema() != self.tables.schema {
            "uses another schema: name that with `Kit::schema`"
        } else if self
            .carrier
            .consumers
            .iter()
            .any(|other| other.name() == name)
        {
            "has been added already, and two consumers of one name would share their ids"
        } else {
            ""
        };
        if !problem.is_empty() {
            return Err(Error::new(format_args!("the consumer {name:?} {problem}")));
        } else if self.seed.is_some() {
            stepper = stepper.failing_first_commits();
        }
        self.carrier.add(stepper);
        Ok(())
    }

    /// Stages an event in a transaction of its own, as another service would.
    ///
    /// # Errors
    /// If the event is refused.
    pub async fn send(&mut self, event: Event) -> Result<()> {
        let tx = self.tables.client.transaction().await?;
        Outbox::new()
            .schema(self.tables.schema.clone())
            .stage(&tx, event)
            .await?;
        tx.commit().await?;
        self.carrier.publish(&self.tables, None).await.map(drop)
    }

    /// Publishes a record as another producer would: with no header added, and stamped with the test's time.
    pub fn send_message(&mut self, message: Message) {
        self.carrier
            .append(message.with_timestamp(self.now()), None);
    }

    /// Publishes what is staged and fires what is due, has the consumers handle it, and goes on with
    /// what they stage until all is quiet. Retries do not wait. A message that keeps meeting an outage
    /// is left [stalled](Report::stalled), and is tried again in the next call.
    ///
    /// # Errors
    /// If Postgres fails, or events go round in a loop. The error names the loop.
    pub async fn settle(&mut self) -> Result<Report> {
        self.carry().await?;
        self.report().await
    }

    /// Moves the database's clock ahead without waiting. It stops and [settles](Self::settle) at each
    /// timer's due time, and the consumers' expired ids are pruned at the end.
    ///
    /// # Errors
    /// As `settle`.
    pub async fn advance(&mut self, time: Duration) -> Result<Report> {
        let (end, mut stops) = (self.clock.lead_after(time)?, 0);
        self.carry().await?;
        while let Some(next) = self.tables.timers(1).await?.pop()
            && let lead = self.clock.lead.saturating_add(next.due_in)
            && lead <= end
        {
            stops += 1;
            if stops > self.carrier.loop_limit {
                return Err(Error::new(format_args!(
                    "timers keep firing, such as one for {}: advance by less, or raise `loop_limit`",
                    kind(&next.message)
                )));
            }
            self.clock.set_lead(&self.tables.client, lead).await?;
            self.carry().await?;
        }
        self.clock.set_lead(&self.tables.client, end).await?;
        self.tables.vouch_for_clock().await?;
        for consumer in &self.carrier.consumers {
            consumer.prune().await?;
        }
        self.settle().await
    }

    /// The type is erased, or a test's future would nest more deeply than the compiler allows.
    fn carry(&mut self) -> Pin<Box<dyn Future<Output = Result<()>> + Send + '_>> {
        Box::pin(self.carrier.carry(&self.tables))
    }

    async fn report(&mut self) -> Result<Report> {
        let mut stalled = Vec::new();
        for consumer in &self.carrier.consumers {
            let of_consumer = |(message, error)| Stalled {
                consumer: consumer.name().to_owned(),
                message,
                error,
            };
            stalled.extend(consumer.stalled().map(of_consumer));
        }
        Ok(Report {
            published: self.carrier.log.messages.clone(),
            timers: self.tables.timers(u32::MAX).await?,
            set_aside: self.tables.set_aside().await?,
            stalled,
            topics_read: self
                .carrier
                .consumers
                .iter()
                .flat_map(Stepper::topics)
                .cloned()
                .collect(),
            seed: self.seed,
        })
    }
}

impl fmt::Debug for Kit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let consumers: Vec<_> = self.carrier.consumers.iter().map(Stepper::name).collect();
        f.debug_struct("Kit")
            .field("consumers", &consumers)
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}
