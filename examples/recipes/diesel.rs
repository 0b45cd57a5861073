//! The inbox, the outbox and timers on diesel-async, through oncebox's SQL functions.

use diesel::{
    QueryResult,
    dsl::sql,
    select, sql_query,
    sql_types::{BigInt, Bool, Text},
};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};

/// Credits an account once for `message_id`, announces that, and sets a reminder. Returns whether the message was new.
pub async fn credit(
    connection: &mut AsyncPgConnection,
    message_id: &str,
    account: &str,
    cents: i64,
) -> QueryResult<bool> {
    connection
        .transaction(async |tx| {
            // The claim is the transaction's first write.
            let claim = sql::<Bool>("oncebox.claim('billing', ").bind::<Text, _>(message_id).sql(")");
            if !select(claim).get_result::<bool>(tx).await? {
                return Ok(false);
            }
            for statement in [
                "insert into credits values ($1, $2)",
                "select oncebox.stage('account-credited', $1, $2)",
                "select oncebox.schedule('reminders', $1, $2, now() + interval '1 day', name => 'remind/' || $1)",
            ] {
                sql_query(statement).bind::<Text, _>(account).bind::<BigInt, _>(cents).execute(tx).await?;
            }
            Ok(true)
        })
        .await
}
