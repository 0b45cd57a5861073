//! Handles a request once, and answers its repeats.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;

use oncebox_core::hash::{hash_of, start_of};

use super::{extract::IdempotencyKey, stored};
use crate::{
    error::{Error, ErrorKind, IGNORED_FAILURE},
    failure::Failure,
    id::MessageId,
    inbox::{Inbox, Requests},
    process::{Outcome, Subject, process},
    store::{
        handle::Store,
        ids::{self, StoredResponse},
    },
    transaction::Tx,
};

macro_rules! respond_with {
    ($pool:ty, $transaction:ty, $lend:ident) => {
        impl Inbox<$pool> {
            /// Runs `handler` once for `caller`'s `key`, and stores its status, headers and body in the same
            /// transaction. A repeat gets those, with the header `Idempotent-Replayed: true`.
            ///
            /// Clients choose their own keys, so `caller` must say who has logged in. A response with
            /// a 5xx status is not stored, and the handler's writes are rolled back. The same goes for a 4xx
            /// after a statement has failed. Any other response commits.
            ///
            /// # Errors
            /// Return the error to axum. It becomes 422 if the key came with another request, 409 while
            /// the first request still runs, 503 for an outage, and otherwise 500.
            pub async fn respond<R: IntoResponse>(
                &self,
                caller: impl Into<MessageId>,
                key: IdempotencyKey,
                handler: impl AsyncFnOnce($transaction) -> Result<R, Failure>,
            ) -> Result<Response, Error> {
                let handler = async |tx: &mut Tx<'_>| {
                    handler(tx.$lend()).await.map(IntoResponse::into_response)
                };
                respond(&self.store(), &self.requests, &caller.into(), &key, handler).await
            }
        }
    };
}

respond_with!(
    deadpool_postgres::Pool,
    &deadpool_postgres::Transaction<'_>,
    deadpool
);
#[cfg(feature = "sqlx")]
respond_with!(
    sqlx::PgPool,
    &mut sqlx::Transaction<'_, sqlx::Postgres>,
    sqlx
);

async fn respond(
    store: &Store,
    requests: &Mutex<Requests>,
    caller: &MessageId,
    key: &IdempotencyKey,
    handler: impl AsyncFnOnce(&mut Tx<'_>) -> Result<Response, Failure>,
) -> Result<Response, Error> {
    // The length tells where the caller ends. Stored ids depend on this.
    let prefix = format!("http:{}:", caller.as_bytes().len());
    let id = MessageId::from([prefix.as_bytes(), caller.as_bytes(), b":", &key.key].concat());
    let names = [
        store.config.schema.name().as_bytes(),
        store.config.name.as_bytes(),
        id.as_bytes(),
    ];
    let hash = hash_of(&names.map(Some));
    let lock = i64::from_be_bytes(start_of(&hash));
    // Postgres would say so too, but the first request may have the pool's last connection.
    if requests.lock().contains(&lock) {
        return Err(in_progress());
    }

    let (mut running, mut unstored) = (None, None);
    let handle_and_store = async |tx: &mut Tx<'_>| {
        running = Some(Running::begin(requests, lock));
        let response = handler(tx).await?;
        if response.status().is_server_error() {
            unstored = Some(response);
            return Err(Failure::retry("the handler answered with a server error"));
        }
        let (response, stored) = stored::encode(response).await?;
        match ids::store_response(&store.config, tx, &id, &key.request_hash, &stored).await {
            Ok(()) => Ok(response),
            Err(error) if error.follows_a_failed_statement() => {
                // A refusal, as for a unique violation, is still true. A success is not.
                unstored = response.status().is_client_error().then_some(response);
                Err(Failure::retry(IGNORED_FAILURE))
            }
            Err(error) => Err(error.into()),
        }
    };
    let subject = Subject {
        id: &id,
        chosen: &key.key,
        request_hash: Some(&key.request_hash),
        lock: Some(lock),
    };
    let outcome = process(store, subject, handle_and_store).await;
    drop(running);
    match outcome {
        Ok(Outcome::Processed(response)) => Ok(response),
        Ok(Outcome::Duplicate) => replay(store, &id, key).await,
        Err(error) => unstored.ok_or(error),
    }
}

async fn replay(store: &Store, id: &MessageId, key: &IdempotencyKey) -> Result<Response, Error> {
    let stored = match ids::read_response(store, id, &key.request_hash).await? {
        StoredResponse::Found(stored) => stored,
        StoredResponse::ForAnotherRequest => {
            return Err(Error::new(
                ErrorKind::IdReused,
                "this Idempotency-Key was used for another request: send a new one",
            ));
        }
        StoredResponse::Missing => return Err(in_progress()),
    };
    let mut response = stored::decode(&stored)
        .ok_or_else(|| Error::new(ErrorKind::Invalid, "the stored response is damaged"))?;
    response
        .headers_mut()
        .insert("idempotent-replayed", HeaderValue::from_static("true"));
    Ok(response)
}

fn in_progress() -> Error {
    Error::new(
        ErrorKind::InProgress,
        "a request with this Idempotency-Key is still being handled: send it again in a moment",
    )
}

/// Marks a request as running in this process, until it is dropped.
struct Running<'a>(&'a Mutex<Requests>, i64);

impl<'a> Running<'a> {
    fn begin(requests: &'a Mutex<Requests>, lock: i64) -> Self {
        requests.lock().insert(lock);
        Self(requests, lock)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

/// The client learns only what it can act on. The rest is logged.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let soon = [(header::RETRY_AFTER, "1")];
        let (status, text) = match self.kind() {
            ErrorKind::IdReused => {
                return (StatusCode::UNPROCESSABLE_ENTITY, format!("{self}\n")).into_response();
            }
            ErrorKind::InProgress => {
                return (StatusCode::CONFLICT, soon, format!("{self}\n")).into_response();
            }
            ErrorKind::Unavailable | ErrorKind::Conflict => (
                StatusCode::SERVICE_UNAVAILABLE,
                "try again with the same Idempotency-Key\n",
            ),
            _ => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "the request failed, and nothing was changed\n",
            ),
        };
        tracing::error!(error = %self, "a request failed");
        (status, text).into_response()
    }
}
