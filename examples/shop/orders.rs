//! Takes orders over HTTP, marks them as paid, and cancels those that are not paid in time.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{Response, Result},
    routing::post,
};
use deadpool_postgres::{Pool, Transaction};
use oncebox_inbox::{Consumer, Failure, Idempotent, Inbox, Message};
use oncebox_outbox::{Event, Outbox};
use serde::Deserialize;

use crate::events::{OrderCancelled, OrderPlaced, PaymentOverdue, PaymentTaken};

pub(crate) const TABLES: &str = "create table if not exists orders (
    id bigint generated always as identity primary key,
    customer text not null,
    cents bigint not null,
    state text not null default 'open')";
const PAY_WITHIN: Duration = Duration::from_secs(15 * 60);

#[derive(Deserialize)]
struct NewOrder {
    cents: u32,
}

pub(crate) fn api(inbox: Inbox) -> Router {
    Router::new()
        .route("/orders", post(place))
        .with_state((inbox, Outbox::new()))
}

/// A client can repeat this safely: it gets the first answer again.
async fn place(
    State((inbox, outbox)): State<(Inbox, Outbox)>,
    headers: HeaderMap,
    Idempotent(key, Json(new)): Idempotent<Json<NewOrder>>,
) -> Result<Response> {
    // This stands for your login.
    let customer = headers
        .get("x-customer")
        .and_then(|name| name.to_str().ok());
    let (customer, cents) = (
        customer.ok_or(StatusCode::UNAUTHORIZED)?,
        i64::from(new.cents),
    );
    let response = inbox.respond(customer, key, async |tx| {
        let insert = "insert into orders (customer, cents) values ($1, $2) returning id";
        let order = tx.query_one(insert, &[&customer, &cents]).await?.get(0);
        let placed = OrderPlaced {
            order,
            customer: customer.to_owned(),
            cents,
        };
        outbox.stage(tx, Event::of(&placed)).await?;
        let timeout = Event::of(&PaymentOverdue { order }).after(PAY_WITHIN);
        outbox
            .schedule(tx, timeout.name(format!("pay/{order}")))
            .await?;
        Ok((StatusCode::CREATED, Json(order)))
    });
    Ok(response.await?)
}

pub(crate) fn consumer(pool: Pool, brokers: &str) -> Result<Consumer, oncebox_inbox::Error> {
    Consumer::builder(Inbox::new(pool, "orders"), brokers)
        .routes(Outbox::new())
        .on(mark_paid)
        .on(cancel_unpaid)
        .skip_unknown() // Its own events are on one of these topics too.
        .build()
}

async fn mark_paid(
    tx: &Transaction<'_>,
    taken: PaymentTaken,
    _: &Message,
    outbox: &Outbox,
) -> Result<(), Failure> {
    let pay = "update orders set state = 'paid' where id = $1 and state = 'open'";
    if tx.execute(pay, &[&taken.order]).await? == 0 {
        return Err(Failure::reject(
            "the order was paid after it was cancelled: refund it",
        ));
    }
    // This can lose against the timer, whose handler then finds the order paid.
    outbox.cancel(tx, &format!("pay/{}", taken.order)).await?;
    Ok(())
}

async fn cancel_unpaid(
    tx: &Transaction<'_>,
    PaymentOverdue { order }: PaymentOverdue,
    message: &Message,
    outbox: &Outbox,
) -> Result<(), Failure> {
    let cancel = "update orders set state = 'cancelled' where id = $1 and state = 'open'";
    if tx.execute(cancel, &[&order]).await? == 1 {
        let cancelled = Event::of(&OrderCancelled { order }).caused_by(message);
        outbox.stage(tx, cancelled).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use axum::{body::Body, http::Request};
    use oncebox_testkit::Kit;
    use tower::ServiceExt;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// A shop with one order, whose request came twice.
    async fn shop() -> Result<Kit> {
        let mut kit = crate::testing::kit(TABLES).await?;
        kit.add(&consumer(kit.pool(), "unused")?).await?;
        for _ in 0..2 {
            let request = Request::post("/orders")
                .header("x-customer", "ada")
                .header("idempotency-key", "1");
            let request = request
                .header("content-type", "application/json")
                .body(Body::from(r#"{"cents": 500}"#))?;
            let response = api(Inbox::new(kit.pool(), "orders-api"))
                .oneshot(request)
                .await?;
            assert_eq!(response.status(), StatusCode::CREATED);
        }
        Ok(kit)
    }

    async fn state(kit: &Kit) -> Result<String> {
        Ok(kit
            .pool()
            .get()
            .await?
            .query_one("select state from orders", &[])
            .await?
            .get(0))
    }

    #[tokio::test]
    async fn a_repeated_request_places_one_order() -> Result<()> {
        let placed = OrderPlaced {
            order: 1,
            customer: "ada".into(),
            cents: 500,
        };
        shop()
            .await?
            .settle()
            .await?
            .assert_published(&[placed])
            .assert_timers(&["pay/1"]);
        Ok(())
    }

    #[tokio::test]
    async fn an_order_that_is_paid_in_time_is_never_cancelled() -> Result<()> {
        let mut kit = shop().await?;
        kit.advance(14 * MINUTE).await?;
        kit.send(Event::of(&PaymentTaken { order: 1 })).await?;
        kit.settle().await?.assert_timers(&[]);
        kit.advance(60 * MINUTE)
            .await?
            .assert_not_published("order-cancelled")
            .assert_set_aside(&[]);
        assert_eq!(state(&kit).await?, "paid");
        Ok(())
    }

    #[tokio::test]
    async fn an_unpaid_order_is_cancelled_and_a_late_payment_needs_a_person() -> Result<()> {
        let mut kit = shop().await?;
        kit.advance(15 * MINUTE)
            .await?
            .assert_published(&[OrderCancelled { order: 1 }]);
        kit.send(Event::of(&PaymentTaken { order: 1 })).await?;
        kit.settle()
            .await?
            .assert_set_aside(&[("orders", "refund it")]);
        assert_eq!(state(&kit).await?, "cancelled");
        Ok(())
    }
}
