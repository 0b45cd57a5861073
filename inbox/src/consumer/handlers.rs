//! How a closure becomes a consumer's handler.

use super::{builder::ConsumerBuilder, running::Consumer};
use crate::{error::Error, failure::Failure, message::Message, pool::Pool, runtime::Handler};

/// An async function or closure whose future can move between threads. Never implement it.
///
/// It exists because `AsyncFn` cannot yet say so. The handler is cloned for each call, so a closure
/// should be `async move` and capture values that are cheap to clone.
pub trait SendHandler<Arguments>: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    type Future: Future<Output = Result<(), Failure>> + Send;
    #[doc(hidden)]
    fn start(self, arguments: Arguments) -> Self::Future;
}

macro_rules! send_handler {
    ($($argument:ident: $type:ident),*) => {
        impl<F, Fut, $($type),*> SendHandler<($($type,)*)> for F
        where
            F: FnOnce($($type),*) -> Fut + Clone + Send + Sync + 'static,
            Fut: Future<Output = Result<(), Failure>> + Send,
        {
            type Future = Fut;

            fn start(self, ($($argument,)*): ($($type,)*)) -> Fut {
                self($($argument),*)
            }
        }
    };
}

send_handler!(a: A);
send_handler!(a: A, b: B);
send_handler!(a: A, b: B, c: C);
send_handler!(a: A, b: B, c: C, d: D);

macro_rules! build_with {
    ($pool:ty, $a:lifetime, $c:lifetime, $transaction:ty, $lend:ident) => {
        impl ConsumerBuilder<$pool> {
            /// Handles each message in a transaction of its own, unless they [share](Self::share_transactions) one.
            ///
            /// # Errors
            /// If a setting cannot be used. Nothing is contacted yet.
            pub fn build<H>(self, handler: H) -> Result<Consumer, Error>
            where
                H: for<$a, $c, 'm> AsyncFnOnce($transaction, &'m Message) -> Result<(), Failure>,
                H: for<$a, $c, 'm> SendHandler<($transaction, &'m Message)>,
            {
                self.finish_single(Box::new(move |tx, messages| {
                    Box::pin(handler.clone().start((tx.$lend(), &messages[0])))
                }))
            }

            /// Handles up to `size` new messages in one transaction, in the order they were read.
            ///
            /// A batch is whatever is waiting, so none is delayed to fill it. One that fails is
            /// split until the guilty message stands alone.
            ///
            /// # Errors
            /// If a setting cannot be used. Nothing is contacted yet.
            pub fn build_batch<H>(self, size: usize, handler: H) -> Result<Consumer, Error>
            where
                H: for<$a, $c, 'm> AsyncFnOnce($transaction, &'m [Message]) -> Result<(), Failure>,
                H: for<$a, $c, 'm> SendHandler<($transaction, &'m [Message])>,
            {
                let handler = Handler::InTransaction(Box::new(move |tx, messages| {
                    Box::pin(handler.clone().start((tx.$lend(), messages)))
                }));
                self.finish(size, handler)
            }
        }
    };
}

build_with!(deadpool_postgres::Pool, 'a, 'c, &'a deadpool_postgres::Transaction<'c>, deadpool);
#[cfg(feature = "sqlx")]
build_with!(sqlx::PgPool, 'a, 'c, &'a mut sqlx::Transaction<'c, sqlx::Postgres>, sqlx);

impl<P: Pool> ConsumerBuilder<P> {
    /// Runs an effect outside Postgres at most once for each message, by committing a record of
    /// the attempt first.
    ///
    /// Return [`Failure::unavailable`] (tried again) or [`Failure::reject`] (set aside) only if the
    /// effect certainly did not happen. Any other error, a timeout, a panic or a crash leaves the
    /// message in doubt: [`Inbox::failed`](crate::Inbox::failed) lists it, and it holds no key.
    ///
    /// # Errors
    /// If a setting cannot be used. Nothing is contacted yet.
    pub fn build_at_most_once<H>(self, effect: H) -> Result<Consumer, Error>
    where
        H: AsyncFnOnce(&Message) -> Result<(), Failure>,
        H: for<'m> SendHandler<(&'m Message,)>,
    {
        self.finish(
            1,
            Handler::AtMostOnce(Box::new(move |message| {
                Box::pin(effect.clone().start((message,)))
            })),
        )
    }
}
