//! Charges each order once. This service uses sqlx.

use std::io;

use oncebox_inbox::{Consumer, Error, Failure, Inbox, Message};
use oncebox_outbox::{Event, Outbox};
use sqlx::{PgPool, PgTransaction};
use uuid::Uuid;

use crate::events::{CardDeclined, OrderPlaced, PaymentTaken};

pub(crate) const TABLES: &str =
    "create table if not exists payments (order_id bigint not null, cents bigint not null)";
const CARD_LIMIT_CENTS: i64 = 100_000;

struct Payments {
    outbox: Outbox,
    /// Charges some cents. It ignores a call whose idempotency key it has seen.
    bank: Box<dyn Fn(i64, Uuid) -> io::Result<()> + Send + Sync>,
}

pub(crate) fn consumer(
    pool: PgPool,
    brokers: &str,
    bank: impl Fn(i64, Uuid) -> io::Result<()> + Send + Sync + 'static,
) -> Result<Consumer, Error> {
    let payments = Payments {
        outbox: Outbox::new(),
        bank: Box::new(bank),
    };
    Consumer::builder(Inbox::new(pool, "payments"), brokers)
        .routes(payments)
        .on(charge)
        .skip_unknown()
        .build()
}

async fn charge(
    tx: &mut PgTransaction<'_>,
    placed: OrderPlaced,
    message: &Message,
    payments: &Payments,
) -> Result<(), Failure> {
    let OrderPlaced {
        order,
        customer,
        cents,
    } = placed;
    let outcome = if cents > CARD_LIMIT_CENTS {
        Event::of(&CardDeclined { customer })
    } else {
        // No rollback takes this back, so it needs the key.
        (payments.bank)(cents, message.idempotency_key()).map_err(Failure::unavailable)?;
        sqlx::query("insert into payments values ($1, $2)")
            .bind(order)
            .bind(cents)
            .execute(&mut **tx)
            .await?;
        Event::of(&PaymentTaken { order })
    };
    let outcome = outcome.id(message.derive_id("outcome")).caused_by(message);
    payments.outbox.stage(&mut *tx, outcome).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    };

    use anyhow::Result;
    use oncebox_testkit::{Kit, Provider};

    use super::*;

    /// With the bank's charges, and a switch that takes the bank down.
    async fn shop(orders: &[i64]) -> Result<(Kit, Provider<i64>, Arc<AtomicBool>)> {
        let (mut kit, charges, is_down) = (
            crate::testing::kit(TABLES).await?,
            Provider::new(),
            Arc::<AtomicBool>::default(),
        );
        let bank = {
            let (charges, is_down) = (charges.clone(), is_down.clone());
            move |cents, key| {
                if is_down.load(Relaxed) {
                    return Err(io::Error::other("the bank is down"));
                }
                charges.call(Some(key), cents);
                Ok(())
            }
        };
        kit.add(&consumer(
            PgPool::connect(kit.url()).await?,
            "unused",
            bank,
        )?)
        .await?;
        for (order, &cents) in (1..).zip(orders) {
            kit.send(Event::of(&OrderPlaced {
                order,
                customer: "ada".into(),
                cents,
            }))
            .await?;
        }
        Ok((kit, charges, is_down))
    }

    #[tokio::test]
    async fn an_order_is_charged_once_or_declined() -> Result<()> {
        let (mut kit, charges, _) = shop(&[500, 900_000]).await?;
        let report = kit.settle().await?;
        report.assert_published(&[PaymentTaken { order: 1 }]);
        report.assert_published(&[CardDeclined {
            customer: "ada".into(),
        }]);
        assert_eq!(charges.effects(), [500]);
        Ok(())
    }

    #[tokio::test]
    async fn an_order_waits_for_a_bank_that_is_down() -> Result<()> {
        let (mut kit, charges, is_down) = shop(&[500]).await?;
        is_down.store(true, Relaxed);
        kit.settle()
            .await?
            .assert_stalled(&[("payments", "the bank is down")])
            .assert_set_aside(&[]);
        is_down.store(false, Relaxed);
        kit.settle()
            .await?
            .assert_published(&[PaymentTaken { order: 1 }]);
        assert_eq!(charges.effects(), [500]);
        Ok(())
    }
}
