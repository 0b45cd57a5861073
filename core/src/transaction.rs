//! The transactions that oncebox can write in.

use crate::Connection;

/// An open Postgres transaction.
///
/// | Driver | For a transaction that you began | In a handler, whose `tx` is a reference already |
/// |---|---|---|
/// | tokio-postgres, deadpool-postgres | `&tx` | `tx` or `&tx` |
/// | sqlx (feature `sqlx`) | `&mut tx` | `&mut *tx`; or `&mut tx` if it is declared as `mut tx`; or `tx` for its last use |
///
/// Pools and bare connections are left out on purpose: a write through them would commit apart
/// from yours. That includes the connection inside a sqlx transaction, on which its queries run.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reference to an open transaction",
    label = "oncebox must write in the same transaction as you do",
    note = "with tokio-postgres or deadpool, begin a transaction and pass `&tx`",
    note = "with sqlx, turn on the feature `sqlx`, and pass `&mut tx` for a transaction that you began, or `&mut *tx` in a handler: one `*` fewer than for a query"
)]
pub trait Transaction: sealed::Sealed + Send {
    #[doc(hidden)]
    fn connection(&mut self) -> Connection<'_>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! transactions {
    ($($transaction:ty: |$tx:ident| $connection:expr,)*) => {$(
        impl sealed::Sealed for $transaction {}

        impl Transaction for $transaction {
            fn connection(&mut self) -> Connection<'_> {
                let $tx = self;
                $connection
            }
        }
    )*};
}

transactions! {
    &tokio_postgres::Transaction<'_>: |tx| Connection::Tokio(tx.client()),
    &mut tokio_postgres::Transaction<'_>: |tx| Connection::Tokio(tx.client()),
    &deadpool_postgres::Transaction<'_>: |tx| Connection::of_deadpool(tx),
    &mut deadpool_postgres::Transaction<'_>: |tx| Connection::of_deadpool(tx),
    &&tokio_postgres::Transaction<'_>: |tx| Connection::Tokio(tx.client()),
    &&deadpool_postgres::Transaction<'_>: |tx| Connection::of_deadpool(tx),
}

#[cfg(feature = "sqlx")]
transactions! {
    &mut sqlx::Transaction<'_, sqlx::Postgres>: |tx| Connection::Sqlx(tx),
    &mut &mut sqlx::Transaction<'_, sqlx::Postgres>: |tx| Connection::Sqlx(tx),
}
