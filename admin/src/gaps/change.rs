//! Acknowledges gaps, and gets past corrupt records.

use oncebox_inbox::store::{
    gaps::review::{self, Scope},
    set_aside::failed::Decision,
};

use super::gap::{Gap, GapList};
use crate::{
    actions::{
        action::Action,
        counted::{Found, Target},
        steps::{Steps, ranges},
    },
    database::Database,
    error::{Error, Result},
    filter::Filter,
};

/// Fails if an id names a gap of the other kind, and says which action is for that.
pub(crate) async fn count(
    database: &Database,
    filter: &Filter,
    action: Action,
) -> Result<(Found, Vec<Gap>)> {
    let ids = filter.parsed_ids::<i64>("a gap's number")?;
    let scope = Scope {
        consumer: filter.consumer.as_deref(),
        topic: filter.topic.as_deref(),
        ids: ids.as_deref().unwrap_or_default(),
    };
    let mut gaps = GapList::read(database, scope, false, u32::MAX).await?.gaps;
    // A gap that is to be skipped stays open until its consumer has done so.
    gaps.retain(|gap| gap.acknowledged_by.is_none() || action != Action::SkipGaps || ids.is_some());
    let stopped = action != Action::AcknowledgeGaps;
    let (gaps, others): (Vec<_>, Vec<_>) = gaps.into_iter().partition(|gap| gap.stopped == stopped);
    if let Some(Gap { id, .. }) = others.first().filter(|_| ids.is_some()) {
        let command = |name, flags| database.schema.command(&format!("gaps {name} {id}{flags}"));
        let [ack, skip] = ["ack", "skip"].map(|name| command(name, " --reason TEXT"));
        return Err(Error::invalid(match stopped {
            true => format!("gap {id} stops no partition: to acknowledge it, run `{ack}`"),
            false => format!(
                "gap {id} stops its partition: run `{}` or `{skip}`",
                command("retry", "")
            ),
        }));
    }
    let target = |gap: &Gap| {
        let detail = format!(
            "{} in partition {}, offsets {}: {}",
            gap.consumer,
            gap.partition,
            gap.offsets(),
            gap.explanation()
        );
        Target::new(&format!("gap {}", gap.id), &gap.topic, None, &detail)
    };
    let numbers: Vec<_> = gaps.iter().map(|gap| gap.id).collect();
    let found = Found::new(gaps.len(), gaps.iter().map(target));
    Ok((found.of_ids(ids.as_deref(), &numbers), gaps))
}

pub(crate) async fn change(
    database: &Database,
    gaps: &[Gap],
    decision: Decision<'_>,
    steps: &mut Steps<'_>,
) -> Result<()> {
    for rows in ranges(gaps.len()) {
        let extents = gaps[rows.clone()].iter();
        let extents = extents.map(|gap| {
            (
                gap.id,
                gap.first_offset,
                gap.end_offset,
                gap.acknowledged_by.is_some(),
            )
        });
        let step = review::decide(database, extents.collect(), decision);
        steps.take(rows.len(), step).await?;
    }
    Ok(())
}
