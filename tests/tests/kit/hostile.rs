//! The hostile mode.

use anyhow::Result;
use oncebox_outbox::Event;
use oncebox_testkit::{Kit, Provider};

use crate::{
    events::Deposited,
    notes::{consumer, kit, note, notes},
};

async fn send(kit: &mut Kit, accounts: &[&str], each: i64) -> Result<()> {
    for cents in 0..each {
        for account in accounts {
            kit.send(Event::of(&Deposited::new(account, cents))).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn only_a_handler_that_gives_its_provider_no_key_has_its_effect_twice() -> Result<()> {
    for (is_hostile, gives_key, effects) in [(false, false, 1), (true, false, 2), (true, true, 1)] {
        let (mut kit, mailer) = (kit().await?, Provider::new());
        if is_hostile {
            kit = kit.hostile(1);
        }
        // Its one attempt must not be spent on the kit's failure.
        let routes = consumer(&kit, "mail")
            .attempts(1)
            .routes(mailer.clone())
            .on(async move |tx, event: Deposited, message, mailer| {
                mailer.call(gives_key.then(|| message.idempotency_key()), event.cents);
                note(tx, &event.account, event.cents).await
            });
        kit.add(&routes.build()?).await?;
        send(&mut kit, &["ada"], 1).await?;
        kit.settle().await?.assert_set_aside(&[]);
        assert_eq!(
            (mailer.effects().len(), notes(&kit.pool()).await?.len()),
            (effects, 1)
        );
    }
    Ok(())
}

#[tokio::test]
async fn everything_comes_twice_so_an_id_that_changes_is_found_out() -> Result<()> {
    let mut kit = kit().await?.hostile(1);
    let random = oncebox_inbox::IdSource::custom(|_| Some(uuid::Uuid::new_v4()));
    let routes = consumer(&kit, "bank").id(random).routes(());
    kit.add(
        &routes
            .on(async |tx, event: Deposited, _, ()| note(tx, &event.account, event.cents).await)
            .build()?,
    )
    .await?;
    send(&mut kit, &["ada", "bob"], 2).await?;
    kit.settle().await?;
    assert_eq!(notes(&kit.pool()).await?.len(), 8);
    Ok(())
}

#[tokio::test]
async fn a_seed_gives_one_order_of_the_keys_and_each_key_keeps_its_own() -> Result<()> {
    let order = async |seed, batch| {
        let mut kit = kit().await?.hostile(seed);
        let consumer =
            consumer(&kit, "bank")
                .topic("accounts")
                .build_batch(batch, async |tx, messages| {
                    for message in messages {
                        let event: Deposited = message.json()?;
                        note(tx, &event.account, event.cents).await?;
                    }
                    Ok(())
                })?;
        kit.add(&consumer).await?;
        send(&mut kit, &["ada", "bob", "eve"], 5).await?;
        kit.settle().await?;
        let notes = notes(&kit.pool()).await?;
        for account in ["ada", "bob", "eve"] {
            let own = notes
                .iter()
                .filter(|note| note.starts_with(account))
                .cloned();
            assert!(
                own.eq((0..5).map(|cents| format!("{account}: {cents}"))),
                "{notes:?}"
            );
        }
        anyhow::Ok(notes)
    };
    for batch in [1, 4] {
        let first = order(1, batch).await?;
        assert_eq!(first, order(1, batch).await?);
        assert_ne!(first, order(2, batch).await?);
    }
    Ok(())
}

#[tokio::test]
async fn an_at_most_once_effect_still_happens_once() -> Result<()> {
    let (mut kit, texts) = (kit().await?.hostile(1), Provider::new());
    let provider = texts.clone();
    let consumer = consumer(&kit, "texts")
        .topic("accounts")
        .build_at_most_once(async move |message| {
            provider.call(None, message.json::<Deposited>()?.cents);
            Ok(())
        })?;
    kit.add(&consumer).await?;
    send(&mut kit, &["ada"], 3).await?;
    kit.settle().await?;
    assert_eq!(texts.effects(), [0, 1, 2]);
    Ok(())
}
