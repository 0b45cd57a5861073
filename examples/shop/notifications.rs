//! Tells a customer that their card was declined, at most once in half an hour.

use std::{io, time::Duration};

use deadpool_postgres::Pool;
use oncebox_inbox::{Consumer, Error, Failure, IdSource, Inbox};
use uuid::Uuid;

use crate::events::CardDeclined;

const WINDOW: Duration = Duration::from_secs(30 * 60);

/// `texter` sends a text. It ignores a call whose idempotency key it has seen.
pub(crate) fn consumer(
    pool: Pool,
    brokers: &str,
    texter: impl Fn(String, Uuid) -> io::Result<()> + Send + Sync + 'static,
) -> Result<Consumer, Error> {
    Consumer::builder(Inbox::new(pool, "notifications"), brokers)
        // The key is the customer, so each one's events within the window count as copies of one.
        .id(IdSource::key())
        .window(WINDOW)
        .routes(texter)
        .on(async |_tx, declined: CardDeclined, message, texter| {
            let text = format!("{}, your card was declined", declined.customer);
            texter(text, message.idempotency_key()).map_err(Failure::unavailable)
        })
        .build()
}

#[cfg(test)]
mod tests {
    use oncebox_outbox::Event;
    use oncebox_testkit::Provider;

    use super::*;

    #[tokio::test]
    async fn each_customer_gets_one_text_in_half_an_hour() -> anyhow::Result<()> {
        let (mut kit, texts) = (crate::testing::kit("").await?, Provider::new());
        let provider = texts.clone();
        let texter = move |text, key| {
            provider.call(Some(key), text);
            Ok(())
        };
        kit.add(&consumer(kit.pool(), "unused", texter)?).await?;

        for (minutes_later, customer, texts_so_far) in
            [(0, "ada", 1), (5, "bob", 2), (24, "ada", 2), (2, "ada", 3)]
        {
            kit.advance(Duration::from_secs(minutes_later * 60)).await?;
            kit.send(Event::of(&CardDeclined {
                customer: customer.into(),
            }))
            .await?;
            kit.settle().await?;
            assert_eq!(texts.effects().len(), texts_so_far);
        }
        assert_eq!(texts.effects()[1], "bob, your card was declined");
        Ok(())
    }
}
