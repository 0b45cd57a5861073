//! Retries and discards what the relay holds.

use std::{ops::Range, time::SystemTime};

use oncebox_core::Params;
use oncebox_inbox::store::{Runner, set_aside::failed::Decision};

use super::{
    failure::{Failure, FailureId},
    list::list,
    matching::Matching,
};
use crate::{
    actions::{
        counted::{Found, Marks, SHOWN},
        steps::{Steps, ranges},
    },
    database::Database,
    error::Result,
    filter::Filter,
    store::{holds, outbox},
};

#[derive(Clone, Debug)]
pub(crate) struct Holds {
    /// Held events. For the discard of a held topic, they are all that wait for it.
    events: Marks,
    /// Each with the time at which it was held. A discard has one at most.
    pub(crate) topics: Vec<(String, SystemTime)>,
}

pub(crate) async fn count(
    database: &Database,
    filter: &Filter,
    discards: bool,
) -> Result<(Found, Holds)> {
    let matching = Matching::new(filter)?;
    let of_events = "filter (where id is not null)";
    let sql = format!(
        "select array_agg(place) {of_events} as seqs, array_agg(at) {of_events} as times, array_agg(id) {of_events} as ids,
            coalesce(array_agg(topic) filter (where id is null), '{{}}') as topics,
            coalesce(array_agg(at) filter (where id is null), '{{}}') as topic_times
        from (select place, at, id, topic {} order by place, topic) as counted",
        matching.rows()
    );
    let row = database.row(&sql, &matching.params()).await?;
    let (topics, times): (Vec<_>, Vec<_>) = (row.named("topics")?, row.named("topic_times")?);
    let (mut events, mut topics) = (
        Marks::from_row(&row)?,
        Vec::from_iter(topics.into_iter().zip(times)),
    );
    let (mut count, held_topics) = (events.seqs.len(), topics.len());
    if !discards {
        count += held_topics;
    } else if held_topics > 0 && filter.given().keys().eq(["topic"]) {
        events = Marks::from_row(&database.row(outbox::OF_TOPIC, &[&filter.topic]).await?)?;
        count = events.seqs.len();
    } else {
        topics.clear();
    }

    // Held topics come first in the list, also where they are not counted.
    let first = filter.clone().page(1).limit(SHOWN + held_topics as u32);
    let mut first = list(database, &first).await?.items;
    first.retain(|failure| match failure.id {
        Some(FailureId::Event(id)) => events.ids.contains(&id),
        _ => topics.iter().any(|(topic, _)| *topic == failure.topic),
    });
    let found = Found::new(count, first.iter().map(Failure::target));
    let found = found.of_ids(matching.uuids.as_deref(), &events.ids);
    Ok((found, Holds { events, topics }))
}

/// `released` counts the topics that are no longer held.
pub(crate) async fn change(
    database: &Database,
    Holds { events, topics }: &Holds,
    decision: Decision<'_>,
    steps: &mut Steps<'_>,
    released: &mut u64,
) -> Result<()> {
    let reason = match decision {
        Decision::Discard(reason) => Some(reason.text()),
        Decision::Retry => None,
    };
    let all = events.seqs.len();
    let discarded = topics.first().filter(|_| reason.is_some());
    let mut calls: Vec<(Range<usize>, _)> = ranges(all).map(|rows| (rows, discarded)).collect();
    if reason.is_none() {
        calls.extend(topics.iter().map(|topic| (0..0, Some(topic))));
    }
    for (rows, topic) in calls {
        let (ids, seqs) = (&events.ids[rows.clone()], &events.seqs[rows.clone()]);
        let times = match topic {
            Some((_, held_at)) => std::slice::from_ref(held_at),
            None => &events.times[rows.clone()],
        };
        let step = async {
            let params: Params = &[
                &ids,
                &seqs,
                &topic.map(|(topic, _)| topic),
                &reason,
                &seqs.last().copied().unwrap_or(0),
                &((all - rows.start) as i64),
                &times,
                &database.author.actor,
            ];
            let row = database.row(holds::END, params).await?;
            let is_released =
                row.named::<i64>("topics")? > 0 && !row.named::<bool>("unfinished")?;
            *released += u64::from(is_released);
            Ok(row.named::<i64>("events")?.unsigned_abs()
                + u64::from(is_released && reason.is_none()))
        };
        steps.take(rows.len(), step).await?;
    }
    Ok(())
}
