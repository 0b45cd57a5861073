//! Tells which of a chain's events led to the selected ones, and which followed from them.

use std::collections::{HashMap, HashSet};

use super::{found::Found, timeline::Relation};

/// Keeps the selected events, their causes and their effects, and marks each as that.
pub(super) fn keep_related(found: &mut Vec<Found>, is_selected: impl Fn(&Found) -> bool) {
    let (mut by_id, mut by_cause) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for (index, one) in found.iter().enumerate() {
        one.ids()
            .for_each(|id| by_id.entry(id).or_default().push(index));
        causes(one).for_each(|id| by_cause.entry(id).or_default().push(index));
    }
    let mut relations: Vec<_> = (found.iter())
        .map(|one| is_selected(one).then_some(Relation::Selected))
        .collect();
    let selected: Vec<_> = (0..found.len())
        .filter(|i| relations[*i].is_some())
        .collect();
    for (relation, links) in [(Relation::Effect, &by_cause), (Relation::Cause, &by_id)] {
        let (mut open, mut followed) = (selected.clone(), HashSet::new());
        while let Some(index) = open.pop() {
            let ids: Vec<_> = match relation {
                Relation::Effect => found[index].ids().collect(),
                _ => causes(&found[index]).collect(),
            };
            let ids = ids.into_iter().filter(|id| followed.insert(*id));
            for &next in ids.filter_map(|id| links.get(id)).flatten() {
                relations[next].get_or_insert(relation);
                open.push(next);
            }
        }
    }
    let mut relations = relations.into_iter();
    found.retain_mut(|one| {
        let relation = relations.next().flatten();
        relation
            .map(|relation| one.event.relation = relation)
            .is_some()
    });
}

/// The first cause counts too, so that a link which cannot be seen does not end the chain.
fn causes(found: &Found) -> impl Iterator<Item = &[u8]> {
    let event = &found.event;
    event
        .caused_by
        .as_deref()
        .into_iter()
        .chain(event.first_cause.as_deref())
}
