//! An HTTP service on axum and sqlx that takes each payment once, however often a client sends it.
//!
//! Set `DATABASE_URL`, run `oncebox migrate`, then `cargo run --example payments` and:
//!
//! ```sh
//! curl localhost:3000/payments -H 'Idempotency-Key: 1' --json '{"account": "ada", "cents": 500}'
//! ```

use std::env;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use oncebox_inbox::{ErrorKind, Inbox};
use oncebox_outbox::{Event, Outbox};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

#[derive(Deserialize, Serialize)]
struct Payment {
    account: String,
    cents: u32,
}

#[derive(Deserialize, Serialize)]
struct Receipt {
    number: i64,
}

async fn pay(
    State((inbox, outbox)): State<(Inbox<PgPool>, Outbox)>,
    headers: HeaderMap,
    Json(payment): Json<Payment>,
) -> Result<Json<Receipt>, (StatusCode, &'static str)> {
    let key = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok())
        .filter(|key| !key.is_empty());
    let key = key.ok_or((StatusCode::BAD_REQUEST, "send an Idempotency-Key header"))?;
    // Clients choose keys, so each account has its own.
    let id = format!("{:?} {key}", payment.account);

    let response = inbox
        .process_request(id, payment.cents.to_be_bytes(), async |tx| {
            let number = sqlx::query_scalar(
                "insert into payments (account, cents) values ($1, $2) returning number",
            )
            .bind(&payment.account)
            .bind(i64::from(payment.cents))
            .fetch_one(&mut **tx)
            .await?;
            outbox
                .stage(
                    tx,
                    Event::json("payment-taken", &payment)?.key(&payment.account),
                )
                .await?;
            Ok(Receipt { number })
        })
        .await;
    match response {
        Ok(response) => Ok(Json(response.value)),
        Err(error) if error.kind() == ErrorKind::IdReused => Err((
            StatusCode::UNPROCESSABLE_ENTITY,
            "this key belongs to another payment",
        )),
        Err(error) => {
            tracing::error!(%error, "a payment failed");
            Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "try again with the same key",
            ))
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let pool = PgPool::connect(&env::var("DATABASE_URL")?).await?;
    let table = "create table if not exists payments (
        number bigint generated always as identity primary key, account text not null, cents bigint not null)";
    sqlx::query(table).execute(&pool).await?;

    let state = (Inbox::new(pool, "payments"), Outbox::new());
    let routes = Router::new()
        .route("/payments", post(pay))
        .with_state(state);
    let address = env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into());
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).await?)
}
