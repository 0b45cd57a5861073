//! The list of parcels against Kafka: each good one is there once, whole and in order, and no other.

use std::collections::{HashMap, HashSet};

use super::{Evidence, Findings, Kind};
use crate::parcel::Fate;

pub(super) fn check(evidence: &Evidence, findings: &mut Findings) {
    let listed = evidence.parcels.iter().enumerate();
    let listed: HashMap<_, _> = listed.map(|(rank, p)| (p.id, (rank, p))).collect();
    let (mut arrived, mut latest_of_key) = (HashSet::new(), HashMap::new());

    for arrival in &evidence.arrivals {
        let place = || {
            format!(
                "{}/{} at {}",
                arrival.topic, arrival.partition, arrival.offset
            )
        };
        let Some(id) = arrival.id else {
            findings.add(Kind::Mangled, format!("{} has no id", place()));
            continue;
        };
        if !arrived.insert(id) {
            findings.add(Kind::Duplicated, place());
            continue;
        }
        let Some(&(rank, parcel)) = listed.get(&id) else {
            findings.add(Kind::Phantom, place());
            continue;
        };

        let key = parcel.key.as_deref().map(str::as_bytes);
        if arrival.topic != parcel.topic || arrival.key.as_deref() != key {
            findings.add(Kind::Mangled, format!("{} is misaddressed", place()));
        }
        if arrival.size != parcel.size || !arrival.is_intact {
            findings.add(Kind::Mangled, format!("{} is damaged", place()));
        }
        if parcel.fate == Fate::BehindRefused {
            findings.add(Kind::Reordered, format!("{} passed a held event", place()));
        }
        if parcel.fate == Fate::Discarded {
            findings.add(Kind::Phantom, format!("{} was discarded", place()));
        }
        let (partition, latest) =
            (latest_of_key.entry((&parcel.topic, key))).or_insert((arrival.partition, rank));
        if rank < *latest || *partition != arrival.partition {
            findings.add(Kind::Reordered, place());
        }
        *latest = rank.max(*latest);
    }

    let mut discarded = HashSet::new();
    for id in &evidence.discarded_events {
        let is_hopeless = listed
            .get(id)
            .is_some_and(|(_, p)| p.fate == Fate::Discarded);
        if !is_hopeless || !discarded.insert(id) {
            findings.add(Kind::WrongDiscard, format!("the event {id}"));
        }
    }

    let is_absent = |id| !arrived.contains(id) && !discarded.contains(id);
    for parcel in evidence.parcels.iter().filter(|p| is_absent(&p.id)) {
        match (parcel.fate, evidence.unpublished_ids.contains(&parcel.id)) {
            (_, false) => findings.add(Kind::Lost, format!("{parcel:?}")),
            (Fate::Published | Fate::Retried, true) => {
                findings.add(Kind::Lost, format!("{parcel:?} is stuck"))
            }
            (_, true) => {}
        }
    }
}
