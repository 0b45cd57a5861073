//! A shop that takes orders without end, with a few things wrong in it for the console to show.

use std::{
    collections::HashSet,
    future::pending,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use deadpool_postgres::Pool;
use oncebox_harness::{Database, Kafka};
use oncebox_inbox::{Consumer, Failure, Inbox};
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::Relay;
use serde::{Deserialize, Serialize};

const PLACED: &str = "order-placed";
const PAID: &str = "order-paid";
const SHIPPED: &str = "order-shipped";
const REMINDERS: &str = "review-reminder";
const INVOICES: &str = "invoices";
/// Only the first orders go wrong, so that what you mend stays mended.
const FIRST_ORDER: u32 = 1001;
const LAST_BAD_ORDER: u32 = 1120;

#[derive(Deserialize, Serialize)]
struct Order {
    number: u32,
    cents: u32,
    currency: String,
}

pub(crate) struct Shop {
    pool: Pool,
    relay: Relay,
    consumers: [Consumer; 3],
}

impl Shop {
    pub(crate) async fn open(database: &Database, kafka: &Kafka) -> Result<Self> {
        let small = [("max.message.bytes", "10000")];
        for (topic, settings) in [
            (PLACED, &[][..]),
            (PAID, &[]),
            (SHIPPED, &[]),
            (REMINDERS, &[]),
            (INVOICES, &small),
        ] {
            if !kafka.topic_exists(topic).await? {
                kafka.create_topic(topic, 3, settings).await?;
            }
        }
        let consumer = |name, topic| {
            let inbox = Inbox::new(database.pool(4), name);
            Consumer::builder(inbox, kafka.brokers())
                .topic(topic)
                .concurrency(3)
        };
        let failed_once = Arc::new(Mutex::new(HashSet::new()));
        let billing = consumer("billing", PLACED).build(async move |tx, message| {
            let order: Order = message.json()?;
            // Each fails once, so a retry from the console mends it.
            if let Some(fault) = fault_of(&order)
                && failed_once.lock().unwrap().insert(order.number)
            {
                return Err(Failure::reject(fault));
            }
            let paid = Event::json(PAID, &order)?.key(key(order.number));
            Outbox::new().stage(tx, paid.caused_by(message)).await?;
            Ok(())
        })?;
        let shipping = consumer("shipping", PAID).build(async |tx, message| {
            let order: Order = message.json()?;
            let event = |topic| {
                Event::json(topic, &order)
                    .map(|event| event.key(key(order.number)).caused_by(message))
            };
            Outbox::new().stage(tx, event(SHIPPED)?).await?;
            let reminder = event(REMINDERS)?.after(Duration::from_secs(600));
            Outbox::new()
                .schedule(tx, reminder.name(format!("review/{}", order.number)))
                .await?;
            Ok(())
        })?;
        let notifications = consumer("notifications", SHIPPED)
            .build(async |_, _| Err(Failure::unavailable("the mail provider answers 503")))?;
        Ok(Self {
            pool: database.pool(1),
            relay: Relay::builder(database.url(), kafka.brokers()).build()?,
            consumers: [billing, shipping, notifications],
        })
    }

    pub(crate) async fn run(self) -> Result<()> {
        let [billing, shipping, notifications] = self.consumers;
        let serve = async |consumer: Consumer| anyhow::Ok(consumer.run(pending::<()>()).await?);
        let relay = async { anyhow::Ok(self.relay.run(pending::<()>()).await?) };
        tokio::try_join!(
            take_orders(&self.pool),
            relay,
            serve(billing),
            serve(shipping),
            serve(notifications)
        )?;
        Ok(())
    }
}

async fn take_orders(pool: &Pool) -> Result<()> {
    let (mut client, outbox, opened) = (pool.get().await?, Outbox::new(), Instant::now());
    for number in FIRST_ORDER.. {
        let currency = if number % 20 == 7 && number <= LAST_BAD_ORDER {
            "XTS"
        } else {
            "EUR"
        };
        let order = Order {
            number,
            cents: 500 + number * 7919 % 20_000,
            currency: currency.to_owned(),
        };
        let tx = client.transaction().await?;
        outbox
            .stage(
                &tx,
                Event::json(PLACED, &order)?
                    .key(key(number))
                    .header("source", "web"),
            )
            .await?;
        if number == 1007 {
            // It waits behind the order's first message, which fails.
            outbox
                .stage(
                    &tx,
                    Event::json(PLACED, &order)?
                        .key(key(number))
                        .header("source", "support"),
                )
                .await?;
            // Random, so that it does not shrink to fit its topic.
            let scan: String = (0..1500)
                .map(|_| uuid::Uuid::new_v4().to_string())
                .collect();
            let invoices = [scan, "a correction".to_owned()]
                .map(|text| Event::new(INVOICES, text).key("invoice-77"));
            outbox.stage_all(&tx, invoices).await?;
        }
        tx.commit().await?;
        if number > LAST_BAD_ORDER {
            let per_second = 8.0 + 5.0 * (opened.elapsed().as_secs_f64() / 9.0).sin();
            tokio::time::sleep(Duration::from_secs_f64(1.0 / per_second)).await;
        }
    }
    Ok(())
}

fn fault_of(
    Order {
        number,
        cents,
        currency,
    }: &Order,
) -> Option<String> {
    match number {
        _ if *number > LAST_BAD_ORDER => None,
        _ if currency != "EUR" => Some(format!(
            "order {number} is in the unknown currency {currency}"
        )),
        _ if number % 31 == 0 => Some(format!("the card was declined for {cents} cents")),
        1042 => Some("the customer's address has no country".to_owned()),
        _ => None,
    }
}

fn key(number: u32) -> String {
    format!("order-{number}")
}
