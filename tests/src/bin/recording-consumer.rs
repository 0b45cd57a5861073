//! An inbox consumer for a test to kill. It adds each message to the table `handled (key, payload)`.
//!
//! Arguments: a database URL, the brokers and a topic.

use anyhow::{Result, bail};
use deadpool_postgres::{Manager, Pool};
use oncebox_inbox::{Consumer, Inbox};
use tokio_postgres::NoTls;

const RECORD: &str = "insert into handled (key, payload) values (convert_from($1, 'UTF8'), convert_from($2, 'UTF8'))";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().init();
    let [_, url, brokers, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: recording-consumer DATABASE_URL BROKERS TOPIC");
    };
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls))
        .max_size(4)
        .build()?;
    let consumer = Consumer::builder(Inbox::new(pool, topic), brokers)
        .topic(topic)
        // A restart takes the place of the killed member at once.
        .kafka_setting("group.instance.id", "only")
        .build(async |tx, message| {
            tx.execute(RECORD, &[&message.key(), &message.payload()])
                .await?;
            Ok(())
        })?;
    Ok(consumer.run(std::future::pending::<()>()).await?)
}
