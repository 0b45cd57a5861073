//! The inbox, the outbox and timers on SeaORM, through oncebox's SQL functions.

use sea_orm::{
    ConnectionTrait, DatabaseBackend::Postgres, DatabaseConnection, DbErr, Statement,
    TransactionTrait,
};

/// Credits an account once for `message_id`, announces that, and sets a reminder. Returns whether the message was new.
pub async fn credit(
    database: &DatabaseConnection,
    message_id: &str,
    account: &str,
    cents: i64,
) -> Result<bool, DbErr> {
    let tx = database.begin().await?;
    // The claim is the transaction's first write. This returns a row only if the id is new.
    let claim = Statement::from_sql_and_values(
        Postgres,
        "select where oncebox.claim('billing', $1)",
        [message_id.into()],
    );
    if tx.query_one_raw(claim).await?.is_none() {
        return Ok(false);
    }
    for statement in [
        "insert into credits values ($1, $2)",
        "select oncebox.stage('account-credited', $1, $2)",
        "select oncebox.schedule('reminders', $1, $2, now() + interval '1 day', name => 'remind/' || $1)",
    ] {
        tx.execute_raw(Statement::from_sql_and_values(
            Postgres,
            statement,
            [account.into(), cents.into()],
        ))
        .await?;
    }
    tx.commit().await?;
    Ok(true)
}
