//! Retries and discards what a consumer has set aside.

use oncebox_inbox::{
    Selection,
    store::{
        Runner,
        set_aside::failed::{self, Decision},
    },
};

use super::{failure::Failure, list::list, matching::Matching};
use crate::{
    actions::{
        counted::{Found, Marks, SHOWN},
        steps::{Steps, ranges},
    },
    database::Database,
    error::Result,
    filter::Filter,
};

pub(crate) async fn count(database: &Database, filter: &Filter) -> Result<(Found, Marks)> {
    let matching = Matching::new(filter)?;
    let sql = format!(
        "select array_agg(seq) as seqs, array_agg(at) as times, null::uuid[] as ids, count(*) filter (where in_doubt)
        from (select seq, at, in_doubt {} order by seq) as counted",
        matching.rows()
    );
    let row = database.row(&sql, &matching.params()).await?;
    let marks = Marks::from_row(&row)?;
    let first = Filter::default().ids(marks.seqs.iter().take(SHOWN as usize));
    let first = first.consumer(filter.consumer.clone().unwrap_or_default());
    let first = list(database, &first).await?.items;
    let mut found = Found::new(marks.seqs.len(), first.iter().map(Failure::target));
    found.counted.in_doubt = row.named::<i64>("count")?.unsigned_abs();
    Ok((
        found.of_ids(matching.numbers.as_deref(), &marks.seqs),
        marks,
    ))
}

pub(crate) async fn change(
    database: &Database,
    consumer: &str,
    marks: &Marks,
    decision: Decision<'_>,
    steps: &mut Steps<'_>,
) -> Result<()> {
    for rows in ranges(marks.seqs.len()) {
        let ids = Selection::ids(marks.seqs[rows.clone()].iter().copied());
        let times = Some(&marks.times[rows.clone()]);
        let step = failed::decide(database, consumer, (&ids, times), decision, None);
        steps.take(rows.len(), step).await?;
    }
    Ok(())
}
