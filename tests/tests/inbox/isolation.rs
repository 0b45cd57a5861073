//! Only a handler's transaction runs at the user's isolation level.

use anyhow::Result;
use oncebox_inbox::{Failure, Inbox, Selection};

use crate::world::{Running, World, record};

/// Records the level of each write to the inbox's tables that commits.
const NOTE_LEVELS: &str = "
    create table levels (target text, level text);
    create function note() returns trigger language plpgsql as $$ begin
        insert into public.levels values (tg_op || ' ' || tg_table_name, current_setting('transaction_isolation'));
        return null;
    end $$;
    do $$ declare name text; begin
        for name in select tablename from pg_tables where schemaname = 'oncebox' and tablename like 'inbox%' loop
            execute format('create trigger note after insert or update or delete on oncebox.%I execute function note()', name);
        end loop;
    end $$";
const LEVEL: &str = "insert into effects (key, value) values ('level', current_setting('transaction_isolation')::bytea)";

macro_rules! case {
    ($name:ident, |$database:ident| $pool:expr, |$tx:ident| $write:expr) => {
        #[tokio::test]
        async fn $name() -> Result<()> {
            let world = World::new(1).await?;
            let (db, $database) = (&world.db, &world.db.database);
            db.execute(NOTE_LEVELS).await?;
            let name = db.database.name();
            db.execute(&format!(
                "alter database {name} set default_transaction_isolation = serializable"
            ))
            .await?;
            let inbox = Inbox::new($pool, &db.name);
            let consumer = world.consumer_on(inbox.clone());
            let consumer = Running::start(consumer.build(async |$tx, message| {
                $write.await?;
                match message.key() {
                    Some(b"bad") => Err(Failure::reject("bad")),
                    _ => Ok(()),
                }
            })?);

            world.produce([record("bad", 0)]).await?;
            world.wait_for_commit(1).await?;
            assert_eq!(inbox.discard(&Selection::all(), "bad").await?, 1);
            inbox.prune().await?;
            assert!(
                db.count("levels where target = 'INSERT inbox_set_aside'")
                    .await?
                    > 0
            );
            assert_eq!(db.count("levels where level <> 'read committed'").await?, 0);

            world.produce([record("good", 0)]).await?;
            world.wait_for_commit(2).await?;
            consumer.stop().await?;
            assert_eq!(db.values("level").await?, ["serializable"]);
            Ok(())
        }
    };
}

case!(
    bookkeeping_is_read_committed_on_deadpool,
    |database| database.pool(3),
    |tx| tx.batch_execute(LEVEL)
);
case!(
    bookkeeping_is_read_committed_on_sqlx,
    |database| sqlx::PgPool::connect(&database.url()).await?,
    |tx| sqlx::raw_sql(LEVEL).execute(&mut **tx)
);
