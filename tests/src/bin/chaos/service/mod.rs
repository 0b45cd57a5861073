//! The bank's service: one consumer debits each request, and another credits each debit.

mod common;
mod control;
mod readers;
mod work;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures_util::future::try_join_all;
use oncebox_inbox::{Consumer, ConsumerBuilder, Inbox, Isolation};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use common::{CONNECTIONS, DEBIT_CONSUMER, SESSION_MS, source};
pub(crate) use control::without_inbox;

use crate::bank::{ACCOUNTS, Leg};
use crate::branch;
use crate::feed::Reader;
use common::{HANDLER_TIMEOUT, POOL_SIZE, pool};
use readers::Manner;
use work::Work;

const BATCH_SIZE: usize = 20;

/// Outlasts the loss of a broker, so that the consumer meets a cut log with all that it has fetched.
const LONE_SESSION_MS: &str = "20000";

const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// How one service differs from another.
#[derive(Clone, Copy, Debug, Parser)]
pub(crate) struct Setup {
    /// Use sqlx instead of deadpool
    #[arg(long)]
    sqlx: bool,
    /// Have oncebox prepare its statements for the debits. All others are unnamed
    #[arg(long)]
    prepare_debits: bool,
    #[arg(long)]
    batch_debits: bool,
    #[arg(long)]
    batch_credits: bool,
    /// Have single credits share transactions. Not with sqlx
    #[arg(long)]
    share_credits: bool,
    #[arg(long)]
    short_timeouts: bool,
}

fn sqlx_pool() -> Result<sqlx::PgPool> {
    let server: PgConnectOptions = std::env::var("DATABASE_URL")?.parse()?;
    let pool = PgPoolOptions::new().max_connections(POOL_SIZE.try_into()?);
    Ok(pool.connect_lazy_with(server.statement_cache_capacity(0)))
}

pub(crate) async fn with_inbox(setup: Setup) -> Result<ExitCode> {
    let filter = std::env::var("RUST_LOG")
        .unwrap_or_else(|_| "info,librdkafka=warn,deadpool=off".to_owned());
    let logs = tracing_subscriber::fmt().with_env_filter(filter);
    logs.with_ansi(false).init();
    let consume = |consumer: Result<Consumer>| async {
        let mut terminate = signal(SignalKind::terminate())?;
        anyhow::Ok(consumer?.run(terminate.recv()).await?)
    };
    let mut consumers = Vec::from([Leg::Debit, Leg::Credit].map(|leg| setup.consumer(leg)));
    if std::env::var_os(branch::VARIABLE).is_some() {
        consumers.extend(Reader::ALL.map(|reader| setup.reader(reader)));
    }
    try_join_all(consumers.into_iter().map(consume)).await?;
    Ok(ExitCode::SUCCESS)
}

impl Setup {
    fn consumer(self, leg: Leg) -> Result<Consumer> {
        let (in_batches, prepares) = match leg {
            Leg::Debit => (self.batch_debits, self.prepare_debits),
            Leg::Credit => (self.batch_credits, false),
        };
        Ok(match (self.sqlx, in_batches) {
            (false, false) if self.share_credits && leg == Leg::Credit => {
                let builder = self.builder(leg, pool()?)?.share_transactions(BATCH_SIZE);
                builder.build(async move |tx, message| {
                    // It cannot know the accounts of the messages after this one, and must not deadlock.
                    let lock = format!(
                        "select from accounts where id < {ACCOUNTS} order by id for update"
                    );
                    tx.batch_execute(&lock).await?;
                    Ok(Work::of_one(leg, message)?.run(tx).await?)
                })
            }
            (false, false) => self.builder(leg, pool()?)?.build(async move |tx, message| {
                if prepares {
                    tx.prepare_cached("select").await?;
                }
                Ok(Work::of_one(leg, message)?.run(tx).await?)
            }),
            (false, true) => {
                let builder = self.builder(leg, pool()?)?;
                builder.build_batch(BATCH_SIZE, async move |tx, messages| {
                    Ok(Work::of_batch(leg, messages)?.run(tx).await?)
                })
            }
            (true, false) => {
                let builder = self.builder(leg, sqlx_pool()?)?;
                builder.build(async move |tx, message| {
                    let work = Work::of_one(leg, message)?;
                    Ok(work.run_with_sqlx(tx).await?)
                })
            }
            (true, true) => {
                let builder = self.builder(leg, sqlx_pool()?)?;
                builder.build_batch(BATCH_SIZE, async move |tx, messages| {
                    Ok(Work::of_batch(leg, messages)?.run_with_sqlx(tx).await?)
                })
            }
        }?)
    }

    /// Each service reads the feeds in another manner, so a restore's work is often redone in another.
    fn reader(self, reader: Reader) -> Result<Consumer> {
        let manner = match (self.share_credits, self.batch_debits) {
            (true, _) => Manner::Shared,
            (false, true) => Manner::InBatches,
            (false, false) => Manner::Singly,
        };
        let builder = self.builder_for(reader.name(), reader.topics(), readers::pool(reader)?)?;
        readers::consumer(builder, reader, manner)
    }

    fn builder<P: oncebox_inbox::Pool>(self, leg: Leg, pool: P) -> Result<ConsumerBuilder<P>> {
        let (name, topic) = source(leg);
        self.builder_for(name, &[topic], pool)
    }

    fn builder_for<P: oncebox_inbox::Pool>(
        self,
        name: &str,
        topics: &[&str],
        pool: P,
    ) -> Result<ConsumerBuilder<P>> {
        // At a higher level, handlers would abort each other on the hot accounts.
        let inbox = Inbox::new(pool, name).isolation(Isolation::ReadCommitted);
        let builder = Consumer::builder(inbox, std::env::var("KAFKA_BROKERS")?);
        let mut builder = topics.iter().fold(builder, |all, &topic| all.topic(topic));
        if self.short_timeouts {
            builder = (builder.handler_timeout(HANDLER_TIMEOUT)).grace_period(GRACE_PERIOD);
        }
        let session = if name == Reader::Lone.name() {
            LONE_SESSION_MS
        } else {
            SESSION_MS
        };
        // One uses the newer rebalance protocol, which takes its session timeout from the broker.
        Ok(match name == source(Leg::Credit).0 {
            true => builder.kafka_setting("group.protocol", "consumer"),
            false if self.short_timeouts => builder.kafka_setting("session.timeout.ms", session),
            false => builder,
        })
    }
}
