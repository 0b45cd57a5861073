//! Cancels or fires timers.

use oncebox_inbox::store::Runner;

use super::{
    calls::{find, params},
    timer::ScheduledTimer,
};
use crate::{
    actions::{
        action::Action,
        counted::{Found, Marks, SHOWN, Target},
        steps::{Steps, ranges},
    },
    database::Database,
    error::Result,
    filter::Filter,
    store::timers,
    text::timestamp,
};

/// The marks are in the order in which the timers fire.
pub(crate) async fn count(database: &Database, filter: &Filter) -> Result<(Found, Marks)> {
    let (mut marks, mut timers, mut unknown) = (Marks::default(), Vec::new(), Vec::new());
    if let Some(given) = &filter.ids {
        let was_seen = |timer: &ScheduledTimer| {
            (filter.seen.as_ref()).is_none_or(|seen| seen.contains(&timer.seq))
        };
        for (text, row) in given.iter().zip(find(database, given, false).await?) {
            let timer = row.as_deref().map(ScheduledTimer::from_row).transpose()?;
            match timer.filter(was_seen) {
                Some(timer) => timers.push(timer),
                None => unknown.push(text.clone()),
            }
        }
        timers.sort_unstable_by_key(|timer| (timer.due_at, timer.seq));
        timers.dedup_by_key(|timer| timer.seq);
        (marks.times, marks.seqs) = timers.iter().map(|timer| (timer.due_at, timer.seq)).unzip();
    } else {
        marks = Marks::from_row(&database.row(&timers::marks(), &params(filter)).await?)?;
        let first = marks.seqs.len().min(SHOWN as usize);
        let (times, seqs) = (&marks.times[..first], &marks.seqs[..first]);
        for row in database.rows(&timers::marked(), &[&times, &seqs]).await? {
            timers.push(ScheduledTimer::from_row(&row)?);
        }
    }
    let target = |timer: &ScheduledTimer| {
        let name = timer.name.clone().unwrap_or(timer.id.to_string());
        let due = format!("due at {}", timestamp(timer.due_at));
        Target::new(&name, &timer.topic, timer.key.as_deref(), &due)
    };
    let found = Found::new(marks.seqs.len(), timers.iter().map(target));
    Ok((Found { unknown, ..found }, marks))
}

pub(crate) async fn change(
    database: &Database,
    marks: &Marks,
    action: Action,
    steps: &mut Steps<'_>,
) -> Result<()> {
    let sql = if action == Action::FireTimers {
        timers::FIRE
    } else {
        timers::CANCEL
    };
    for rows in ranges(marks.seqs.len()) {
        let (times, seqs) = (&marks.times[rows.clone()], &marks.seqs[rows.clone()]);
        let step = async {
            Ok(database
                .value::<i64>(sql, &[&times, &seqs])
                .await?
                .unsigned_abs())
        };
        steps.take(rows.len(), step).await?;
    }
    Ok(())
}
