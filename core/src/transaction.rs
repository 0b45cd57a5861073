//! The transactions that oncebox can write in.

use crate::Connection;

/// An open Postgres transaction.
///
/// | Driver | Pass |
/// |---|---|
/// | tokio-postgres, deadpool-postgres | `&tx` |
/// | sqlx (feature `sqlx`) | `&mut tx` |
///
/// Pools and bare connections are left out on purpose: a write through them would commit apart
/// from yours.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reference to an open transaction",
    label = "oncebox must write in the same transaction as you do",
    note = "begin a transaction, then pass `&tx` (tokio-postgres, deadpool) or `&mut tx` (sqlx, with the feature `sqlx`)"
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
}

#[cfg(feature = "sqlx")]
transactions! {
    &mut sqlx::Transaction<'_, sqlx::Postgres>: |tx| Connection::Sqlx(tx),
}
