//! Running a handler once for an id, with or without a stored result.

use std::time::Instant;

use oncebox_core::{
    hash::hash_of,
    lineage::{Lineage, Parent},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    id::{MessageId, is_unique, millis_in},
    inbox::Inbox,
    pool::Limiter,
    store::{
        config::InboxConfig,
        handle::Store,
        ids::{self, StoredResponse},
    },
    telemetry,
    transaction::Tx,
};

/// Above READ COMMITTED, a claim that waited for a simultaneous copy fails, and a new
/// transaction sees that copy. More than one round takes a prune in between.
const CLAIM_ROUNDS: u32 = 5;

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    /// The handler ran, returned this, and its transaction committed.
    Processed(T),
    /// The id was handled before. The handler did not run.
    Duplicate,
}

/// The result of a request, fresh or stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response<T> {
    /// What the handler returned, now or the first time.
    pub value: T,
    /// Whether the value is the stored one.
    pub replayed: bool,
}

macro_rules! process_with {
    ($pool:ty, $transaction:ty, $lend:ident) => {
        impl Inbox<$pool> {
            /// Runs `handler` unless `id` was handled before. The id and the handler's writes
            /// commit together. If the future is dropped, both happen or neither, and the
            /// connection keeps its place in the pool until Postgres has finished with it.
            ///
            /// # Errors
            /// The handler's error, which [`Error::downcast`] gives back, or Postgres's. Calling
            /// again with the same id is always safe.
            pub async fn process<T>(
                &self,
                id: impl Into<MessageId>,
                handler: impl AsyncFnOnce($transaction) -> Result<T, Failure>,
            ) -> Result<Outcome<T>, Error> {
                let (store, id) = (self.store(), id.into());
                process(&store, Subject::of(&id), async |tx| {
                    handler(tx.$lend()).await
                })
                .await
            }

            /// Like [`process`](Self::process), but stores the handler's result as JSON and returns
            /// it for a duplicate. For an HTTP `Idempotency-Key` on axum, `respond` does more.
            ///
            /// `request` is whatever must be equal in a true repeat, such as the body. Only its
            /// hash is kept. Errors are not stored, so a request that failed may be sent again.
            ///
            /// # Errors
            /// As `process`, and [`ErrorKind::IdReused`] if `id` came with another request before.
            pub async fn process_request<T: Serialize + DeserializeOwned>(
                &self,
                id: impl Into<MessageId>,
                request: impl AsRef<[u8]>,
                handler: impl AsyncFnOnce($transaction) -> Result<T, Failure>,
            ) -> Result<Response<T>, Error> {
                let request = hash_of(&[Some(request.as_ref())]);
                let (store, id) = (self.store(), id.into());
                process_request(&store, &id, &request, async |tx| handler(tx.$lend()).await).await
            }
        }
    };
}

process_with!(
    deadpool_postgres::Pool,
    &deadpool_postgres::Transaction<'_>,
    deadpool
);
#[cfg(feature = "sqlx")]
process_with!(
    sqlx::PgPool,
    &mut sqlx::Transaction<'_, sqlx::Postgres>,
    sqlx
);

impl Inbox<()> {
    /// [`process`](Inbox::process) on a plain tokio-postgres client.
    ///
    /// # Errors
    /// As `process`.
    pub async fn process_on<T>(
        &self,
        client: &mut tokio_postgres::Client,
        id: impl Into<MessageId>,
        handler: impl AsyncFnOnce(&tokio_postgres::Transaction<'_>) -> Result<T, Failure>,
    ) -> Result<Outcome<T>, Error> {
        let id = id.into();
        let mut run = Run::new(&self.config, Subject::of(&id), async |tx: &mut Tx<'_>| {
            handler(tx.tokio()).await
        });
        loop {
            let mut tx = Tx::on_tokio(client, self.config.isolation).await?;
            let result = run.in_transaction(&mut tx).await;
            let (result, _) = tx.end(result, None).await;
            if run.is_over(&result) {
                return result;
            }
        }
    }
}

/// What a call handles.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) id: &'a MessageId,
    /// The part of the id that its sender chose.
    pub(crate) chosen: &'a [u8],
    pub(crate) request_hash: Option<&'a [u8]>,
    /// If another transaction has this lock, the call is a duplicate at once. Without a lock, it
    /// waits for the outcome of a copy that is being handled at the same time.
    pub(crate) lock: Option<i64>,
}

impl<'a> Subject<'a> {
    fn of(id: &'a MessageId) -> Self {
        Self {
            id,
            chosen: id.as_bytes(),
            request_hash: None,
            lock: None,
        }
    }

    fn as_parent(self, consumer: &str, salt: &[u8]) -> Parent {
        let names = [salt, consumer.as_bytes(), self.id.as_bytes()].map(Some);
        Parent {
            seed: hash_of(&[names[0], names[1], names[2], self.request_hash]),
            millis: millis_in(self.chosen),
            ..Parent::default()
        }
    }
}

pub(crate) async fn process<T>(
    store: &Store,
    subject: Subject<'_>,
    handler: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Failure>,
) -> Result<Outcome<T>, Error> {
    let mut run = Run::new(&store.config, subject, handler);
    loop {
        let work = async |tx: &mut Tx<'_>, _| run.in_transaction(tx).await;
        let (pool, isolation) = (&store.pool, store.config.isolation);
        // Boxed, or a debug build copies it into each of the caller's frames, and can fill the stack.
        let result = Box::pin(pool.transaction_with(isolation, None, Limiter::Begin, work)).await;
        if run.is_over(&result) {
            return result;
        }
    }
}

async fn process_request<T: Serialize + DeserializeOwned>(
    store: &Store,
    id: &MessageId,
    request_hash: &[u8],
    handler: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Failure>,
) -> Result<Response<T>, Error> {
    let handle_and_store = async |tx: &mut Tx<'_>| {
        let value = handler(tx).await?;
        let response = serde_json::to_vec(&value)?;
        // Found out now, this is an error. Found out by a repeat, it is a lost response.
        serde_json::from_slice::<T>(&response)?;
        ids::store_response(&store.config, tx, id, request_hash, &response).await?;
        Ok(value)
    };
    let subject = Subject {
        request_hash: Some(request_hash),
        ..Subject::of(id)
    };
    if let Outcome::Processed(value) = process(store, subject, handle_and_store).await? {
        return Ok(Response {
            value,
            replayed: false,
        });
    }
    let stored = match ids::read_response(store, id, request_hash).await? {
        StoredResponse::Found(stored) => stored,
        StoredResponse::ForAnotherRequest => {
            let problem = "this id was already used for another request";
            return Err(Error::new(ErrorKind::IdReused, problem));
        }
        StoredResponse::Missing => {
            let problem = "the id expired during this request";
            return Err(Error::new(ErrorKind::Conflict, problem));
        }
    };
    let value = serde_json::from_slice(&stored).map_err(|error| {
        let problem = format!(
            "the stored result no longer fits the handler's type, at column {}",
            error.column()
        );
        Error::new(ErrorKind::Invalid, problem)
    })?;
    Ok(Response {
        value,
        replayed: true,
    })
}

/// One call of `process`, which may take several transactions to get its claim.
struct Run<'a, H> {
    config: &'a InboxConfig,
    subject: Subject<'a>,
    handler: Option<H>,
    rounds: u32,
}

impl<'a, H> Run<'a, H> {
    fn new(config: &'a InboxConfig, subject: Subject<'a>, handler: H) -> Self {
        Self {
            config,
            subject,
            handler: Some(handler),
            rounds: 0,
        }
    }

    async fn in_transaction<T>(&mut self, tx: &mut Tx<'_>) -> Result<Outcome<T>, Error>
    where
        H: AsyncFnOnce(&mut Tx<'_>) -> Result<T, Failure>,
    {
        if let Some(lock) = self.subject.lock
            && !ids::try_lock(self.config, tx.claiming_connection(), lock).await?
        {
            return Ok(Outcome::Duplicate);
        }
        // With no record to tell them apart, two messages that reuse an id would get the same event ids.
        let derives = self.config.derives_from_any_id || is_unique(self.subject.chosen);
        let claim = ids::claim(
            self.config,
            tx.claiming_connection(),
            self.subject.id,
            derives,
        );
        let Some(salt) = claim.await? else {
            return Ok(Outcome::Duplicate);
        };
        let handler = self
            .handler
            .take()
            .expect("a run is over once its handler has run");
        let started = Instant::now();
        let parent = derives.then(|| self.subject.as_parent(&self.config.name, &salt));
        let lineage = Lineage::new(&tx.connection(), None, Vec::from_iter(parent), false);
        let result = lineage.during(handler(tx)).await;
        telemetry::handler_time(&self.config.name, started.elapsed());
        result.map(Outcome::Processed).map_err(Failure::into_error)
    }

    fn is_over<T>(&mut self, result: &Result<Outcome<T>, Error>) -> bool {
        self.rounds += 1;
        let name = &self.config.name;
        match result {
            Err(error)
                if error.kind() == ErrorKind::Conflict
                    && self.handler.is_some()
                    && self.rounds < CLAIM_ROUNDS =>
            {
                return false;
            }
            Err(error) => telemetry::failure(name, error.kind()),
            Ok(Outcome::Processed(_)) => telemetry::messages(name, "processed", 1),
            Ok(Outcome::Duplicate) => telemetry::messages(name, "duplicate", 1),
        }
        true
    }
}
