//! Reads failures.

use oncebox_core::IfSome;
use oncebox_inbox::{
    Selection,
    store::{
        Runner,
        set_aside::{
            failed,
            stored::{self, List},
        },
    },
};

use super::{
    behind::Behind,
    failure::{Failure, FailureDetails, FailureId, Staged},
    matching::Matching,
};
use crate::{
    database::Database,
    error::{Error, Result},
    filter::Filter,
    listing::{Contents, Page},
    store::holds,
};

pub(crate) async fn list(database: &Database, filter: &Filter) -> Result<Page<Failure>> {
    let matching = Matching::new(filter)?;
    let (rows, page, params) = (matching.rows(), filter.page_clause(), matching.params());
    let Some(consumer) = &filter.consumer else {
        let sql = format!("select * {rows} order by place, topic {page}");
        let rows = database.rows(&sql, &params).await?;
        return Page::of_rows(&rows, filter.most(), Failure::of_event);
    };
    let list = matching.list();
    let sql = format!(
        "select array(select seq {rows} order by {} {page})",
        list.order()
    );
    let Page { items, more } = Page::new(database.value(&sql, &params).await?, filter.most());
    let ids = Selection::ids(items);
    let messages = failed::list(database, (consumer, list), &ids, filter.most(), false).await?;
    let items = messages.into_iter().map(Failure::of_message).collect();
    Ok(Page { items, more })
}

/// The other consumers that have failures which match, and `None` for the outbox.
#[cfg(feature = "console")]
pub(crate) async fn elsewhere(database: &Database, filter: &Filter) -> Result<Vec<Option<String>>> {
    let matching = Matching::new(filter)?;
    let sql = format!(
        "(select null::text {} and $9 is not null limit 1) union
        (select consumer {} and consumer is distinct from $9 limit {}) order by 1 nulls first",
        matching.events(),
        matching.messages(),
        super::causes::QUICKLY_COUNTED
    );
    database.values(&sql, &matching.params()).await
}

pub(crate) async fn show(
    database: &Database,
    consumer: Option<&str>,
    id: &str,
) -> Result<FailureDetails> {
    let (name, id) = (consumer.unwrap_or_default(), parse(consumer, id)?);
    let (kind, list) = match id {
        FailureId::Event(id) => {
            if let Some(row) = database.rows(holds::SHOW, &[&id]).await?.first() {
                return Ok(FailureDetails {
                    summary: Failure::of_event(row)?,
                    staged: Some(Staged {
                        staged_at: row.named("staged_at")?,
                        partition: row.named("partition")?,
                    }),
                    contents: Contents::from_row(row)?,
                });
            }
            ("held event", "failed list".to_owned())
        }
        FailureId::Message(number) => {
            for list in [List::Failed, List::Discarded] {
                let ids = Selection::ids([number]);
                if let Some(one) = failed::list(database, (name, list), &ids, 1, true)
                    .await?
                    .pop()
                {
                    return Ok(FailureDetails {
                        contents: Contents::new(one.message.headers(), one.message.payload()),
                        summary: Failure::of_message(one),
                        staged: None,
                    });
                }
            }
            ("failed message", format!("failed list --consumer {name}"))
        }
    };
    let list = database.schema.command(&list);
    Err(Error::not_found(format!(
        "no {kind} has the id {id}: see `{list}`"
    )))
}

pub(crate) async fn behind(
    database: &Database,
    consumer: Option<&str>,
    id: &str,
) -> Result<Behind> {
    Behind::from_row(&match parse(consumer, id)? {
        FailureId::Event(id) => database.row(holds::BEHIND, &[&id]).await?,
        FailureId::Message(number) => {
            stored::behind(database, consumer.unwrap_or_default(), number).await?
        }
    })
}

fn parse(consumer: Option<&str>, id: &str) -> Result<FailureId> {
    let filter = Filter::default()
        .ids([id])
        .if_some(consumer, Filter::consumer);
    let Matching { numbers, uuids, .. } = Matching::new(&filter)?;
    let event = || FailureId::Event(uuids.unwrap_or_default()[0]);
    Ok(numbers.map_or_else(event, |numbers| FailureId::Message(numbers[0])))
}
