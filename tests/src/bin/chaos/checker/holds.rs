//! Whatever is bad is shown to the operator as held, and nothing else is.

use std::collections::HashSet;

use super::{Evidence, Findings, Kind, Testimony};
use crate::bank::POISON;
use crate::parcel::{Fate, MISSING_TOPIC};

pub(super) fn check(testimony: &Testimony, evidence: &Evidence, findings: &mut Findings) {
    let mut refused = HashSet::new();
    for parcel in &evidence.parcels {
        let is_held = match parcel.fate {
            Fate::Published | Fate::BehindRefused | Fate::Retried | Fate::Discarded => continue,
            Fate::NoTopic => evidence.held_topics.contains(&parcel.topic),
            Fate::Refused => {
                refused.insert(parcel.id);
                evidence.held_events.contains_key(&parcel.id)
            }
        };
        if !is_held {
            findings.add(Kind::NotHeld, format!("{parcel:?}"));
        }
    }

    // Of the two events under a poison key, only the first is bad.
    let mut held_poison = HashSet::new();
    for (id, key) in &evidence.held_events {
        let is_bad = refused.contains(id) || (key.starts_with(POISON) && held_poison.insert(key));
        if !is_bad {
            findings.add(Kind::WronglyHeld, format!("event {id} of key {key:?}"));
        }
    }
    for key in &testimony.unsendable_keys {
        if evidence.unpublished.contains(key) && !held_poison.contains(key) {
            findings.add(Kind::NotHeld, format!("the oversized event of {key}"));
        }
    }

    for topic in &evidence.held_topics {
        if !topic.starts_with(MISSING_TOPIC) {
            findings.add(Kind::WronglyHeld, format!("the topic {topic}"));
        }
    }
    for key in evidence.set_aside.iter().filter(|k| !k.starts_with(POISON)) {
        findings.add(Kind::WronglyHeld, format!("a message of key {key:?}"));
    }
}
