//! Postgres against Kafka: each entry's events are there once, in order, and no others.

use std::collections::HashMap;

use super::{Evidence, Findings, Kind, Testimony};
use crate::bank::{self, Movement};

pub(super) fn check(testimony: &Testimony, evidence: &Evidence, findings: &mut Findings) {
    let entries: HashMap<_, _> = evidence.entries.iter().map(|e| (e.id, e)).collect();
    let mut id_of_event = HashMap::new();
    let mut owner_of_id = HashMap::new();
    let mut latest_of_key = HashMap::new();

    for (topic, record) in &evidence.records {
        let place = || format!("{topic}/{} at {}", record.partition, record.offset);
        let key = record.key_text();
        if key.starts_with(bank::POISON) {
            findings.add(Kind::Reordered, format!("{} passed a held event", place()));
            continue;
        }
        let movement = serde_json::from_str::<Movement>(&record.text());
        let (Ok(movement), Some(id)) = (movement, record.id()) else {
            findings.add(Kind::Mangled, format!("{} is unreadable", place()));
            continue;
        };

        let event = (movement.entry, movement.part);
        if let Some(first_id) = id_of_event.insert(event, id) {
            findings.add(Kind::Duplicated, place());
            if first_id != id {
                findings.add(
                    Kind::Mangled,
                    format!("{} came back with a new id", place()),
                );
            }
            continue;
        }
        // Work that is done again gives its events the ids that they had before.
        let owner = (movement.transfer.id, movement.part, topic, &record.key);
        if *owner_of_id.entry(id).or_insert(owner) != owner {
            findings.add(Kind::Mangled, format!("{} has another's id", place()));
        }
        let Some(entry) = entries.get(&movement.entry) else {
            findings.add(Kind::Phantom, place());
            continue;
        };

        let own_topic = match (movement.part, entry.is_credit) {
            (0, false) => bank::DEBITED,
            (0, true) => bank::CREDITED,
            _ => bank::NOTICES,
        };
        if *topic != own_topic || key != entry.account.to_string() {
            findings.add(Kind::Mangled, format!("{} is misaddressed", place()));
        }
        let rank = (entry.version, movement.part);
        let (partition, latest) =
            (latest_of_key.entry((topic, key))).or_insert((record.partition, rank));
        if rank < *latest || *partition != record.partition {
            findings.add(Kind::Reordered, place());
        }
        *latest = rank.max(*latest);
    }

    for entry in &evidence.entries {
        let parts = 0..bank::EVENTS_PER_ENTRY;
        for part in parts.filter(|&part| !id_of_event.contains_key(&(entry.id, part))) {
            findings.add(Kind::Lost, format!("event {part} of {entry:?}"));
        }
    }
    for key in &testimony.unsendable_keys {
        match evidence.unpublished.iter().filter(|&k| k == key).count() {
            2 => {}
            // Either Postgres forgot the commit, or the relay dropped both events.
            0 => findings.add(Kind::Forgotten, format!("the held events of {key}")),
            _ => findings.add(Kind::Lost, format!("a held event of {key}")),
        }
    }
}
