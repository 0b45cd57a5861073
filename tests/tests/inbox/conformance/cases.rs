//! What every driver must do.

use std::{fmt, pin::pin, task::Poll};

use anyhow::Result;
use futures_util::{FutureExt, future::poll_fn};
use oncebox_inbox::{ErrorKind, Failure, Isolation, MessageId, Outcome};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Driver, Then};
use crate::world::{Db, WAITING_CLAIMS};

const PROCESSED: Outcome<()> = Outcome::Processed(());

#[derive(Debug, PartialEq)]
struct Overdrawn(u32);

impl fmt::Display for Overdrawn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "overdrawn by {}", self.0)
    }
}

impl std::error::Error for Overdrawn {}

fn ready(result: Result<(), Failure>) -> Then {
    std::future::ready(result).boxed()
}

async fn handle(driver: &impl Driver, id: impl Into<MessageId>) -> Result<Outcome<()>> {
    Ok(driver.process(id.into(), "", ready(Ok(()))).await?)
}

/// Ids, writes and events are equal in number.
async fn assert_handled(db: &Db, messages: i64) -> Result<()> {
    let counts = [
        db.count("oncebox.inbox").await?,
        db.count("effects").await?,
        db.count("oncebox.outbox").await?,
    ];
    assert_eq!(counts, [messages; 3]);
    Ok(())
}

pub(super) async fn the_id_the_write_and_the_event_commit_together<D: Driver>(
    db: &Db,
    driver: D,
) -> Result<()> {
    for failure in [Overdrawn(5).into(), anyhow::Error::new(Overdrawn(5)).into()] {
        let error = driver
            .process("a".into(), "", ready(Err(failure)))
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.to_string()),
            (ErrorKind::Handler, "overdrawn by 5".into())
        );
        assert_eq!(error.downcast::<Overdrawn>()?, Overdrawn(5));
    }
    assert!(driver.claim("b", false).await?);
    assert_handled(db, 0).await?;

    assert_eq!(handle(&driver, "a").await?, PROCESSED);
    assert!(driver.claim("b", true).await?);
    for id in ["a", "b"] {
        assert_eq!(handle(&driver, id).await?, Outcome::Duplicate);
        assert!(!driver.claim(id, true).await?);
    }
    assert_handled(db, 2).await
}

pub(super) async fn ids_of_any_kind_and_length_stay_distinct<D: Driver>(
    db: &Db,
    driver: D,
) -> Result<()> {
    let uuid = Uuid::new_v4();
    let long: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(1 << 20)
        .collect();
    let ids: [MessageId; 7] = [
        uuid.into(),
        17_i64.into(),
        "'; drop table effects; --".into(),
        b"\0\xff".into(),
        b"\0".into(),
        [&long[..], b"1"].concat().into(),
        [&long[..], b"2"].concat().into(),
    ];
    for expected in [PROCESSED, Outcome::Duplicate] {
        for id in &ids {
            assert_eq!(handle(&driver, id).await?, expected);
        }
    }
    assert_eq!(handle(&driver, uuid.to_string()).await?, Outcome::Duplicate);
    assert_eq!(handle(&driver, "17").await?, Outcome::Duplicate);
    assert_eq!(
        driver
            .process("".into(), "", ready(Ok(())))
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Invalid
    );
    assert_handled(db, 7).await
}

pub(super) async fn i1_simultaneous_copies_have_one_effect<D: Driver>(db: &Db, _: D) -> Result<()> {
    for (isolation, name) in [
        (Isolation::ReadCommitted, "read committed"),
        (Isolation::RepeatableRead, "repeatable read"),
        (Isolation::Serializable, "serializable"),
    ] {
        for first_commits in [true, false] {
            let (first, second) = (
                D::open(db, "one", isolation).await?,
                D::open(db, "one", isolation).await?,
            );
            let id = Uuid::new_v4();
            let ((began, has_begun), (finish, finished)) =
                (oneshot::channel(), oneshot::channel::<()>());
            let slow = async move {
                let _ = began.send(());
                Ok(finished.await?)
            };
            let first =
                tokio::spawn(async move { first.process(id.into(), "", slow.boxed()).await });
            has_begun.await?;
            let second =
                tokio::spawn(async move { second.process(id.into(), "", ready(Ok(()))).await });
            db.wait_for(1, WAITING_CLAIMS).await?;
            if first_commits {
                finish.send(()).unwrap()
            } else {
                drop(finish)
            }

            assert_eq!(first.await?.is_ok(), first_commits);
            assert_eq!(
                second.await??,
                if first_commits {
                    Outcome::Duplicate
                } else {
                    PROCESSED
                }
            );
        }
        assert_eq!(
            db.count(&format!("effects where value = '{name}'")).await?,
            2
        );
    }
    assert_handled(db, 6).await
}

pub(super) async fn i2_each_consumer_name_handles_a_message_once<D: Driver>(
    db: &Db,
    one: D,
) -> Result<()> {
    let other = D::open(db, "other", Isolation::ReadCommitted).await?;
    for expected in [PROCESSED, Outcome::Duplicate] {
        assert_eq!(
            [handle(&one, "a").await?, handle(&other, "a").await?],
            [expected; 2]
        );
    }
    assert_handled(db, 2).await
}

pub(super) async fn i3_a_transaction_that_cannot_commit_is_a_failure<D: Driver>(
    db: &Db,
    driver: D,
) -> Result<()> {
    db.execute("create table late (n int unique deferrable initially deferred)")
        .await?;
    for (sql, cause) in [
        ("select 1 / 0", "returned Ok after a statement had failed"),
        ("rollback", "ended its transaction itself"),
        ("insert into late values (1), (1)", "duplicate key"),
    ] {
        let error = driver
            .process("a".into(), sql, ready(Ok(())))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Handler, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert_handled(db, 0).await?;
    }
    assert_eq!(handle(&driver, "a").await?, PROCESSED);
    assert_handled(db, 1).await
}

pub(super) async fn i4_a_dropped_future_or_a_panic_leaves_all_or_nothing<D: Driver>(
    db: &Db,
    driver: D,
) -> Result<()> {
    let panicking = driver.clone();
    let task = tokio::spawn(async move {
        panicking
            .process(0.into(), "", async { panic!("scripted") }.boxed())
            .await
    });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(handle(&driver, 0).await?, PROCESSED);

    // How many polls a call takes depends on how soon replies arrive, so one sweep may be short.
    let (mut redone, mut polls) = (0, 0);
    for id in 1..200 {
        polls += 1;
        let finished = {
            let (mut future, mut left) = (pin!(handle(&driver, id)), polls);
            poll_fn(|context| {
                left -= 1;
                match future.poll_unpin(context) {
                    Poll::Pending if left > 0 => Poll::Pending,
                    poll => Poll::Ready(poll.is_ready()),
                }
            })
            .await
        };
        // The driver's one connection serves this, so it must be clean.
        redone += i64::from(handle(&driver, id).await? == PROCESSED);
        assert_handled(db, id + 1).await?;
        match finished {
            true if redone >= 3 => break,
            true => polls = 0,
            false => {}
        }
    }
    assert!(redone >= 3, "only {redone} drops came before the commit");
    Ok(())
}
