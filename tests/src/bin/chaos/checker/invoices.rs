//! The branch's ledger against Kafka: an order's invoices share one id, and only a restore repeats them.

use std::collections::HashMap;

use super::books::Books;
use super::{Findings, Kind, Testimony};
use crate::feed::{INVOICES, Reading};

/// A seventh of a topic's default retention.
const DAY_MS: i64 = 86_400_000;

pub(super) fn check(testimony: &Testimony, books: &Books, findings: &mut Findings) {
    // How often each entry's invoice may be in Kafka.
    let restores = &testimony.restores;
    let kept = books.branch_ledger.iter().map(|reading| reading.entry);
    let taken_back = restores.iter().flat_map(|restore| &restore.taken_back);
    let resends = |entry| {
        restores
            .iter()
            .filter(|r| r.pending.contains(&entry))
            .count()
    };
    let entries = kept.chain(taken_back.copied());
    let allowed: HashMap<_, _> = entries.map(|entry| (entry, 1 + resends(entry))).collect();
    let orders = testimony.readings.iter();
    let orders: HashMap<_, _> = orders
        .map(|sent| ((sent.topic, sent.number), sent))
        .collect();

    let (mut copies, mut id_of_order, mut order_of_id) =
        (HashMap::new(), HashMap::new(), HashMap::new());
    for record in &books.invoices {
        let place = format!("{INVOICES}/{} at {}", record.partition, record.offset);
        let invoice = serde_json::from_str::<Reading>(&record.text()).unwrap_or_default();
        let sent = orders.get(&(&invoice.topic, invoice.number));
        let (Some(sent), Some(id)) = (sent, record.id()) else {
            findings.add(Kind::Mangled, format!("{place} is unreadable"));
            continue;
        };
        let copies = copies.entry(invoice.entry).or_insert(0);
        *copies += 1;
        match allowed.get(&invoice.entry) {
            None => findings.add(Kind::Phantom, place.clone()),
            Some(allowed) if *copies > *allowed => findings.add(Kind::Duplicated, place.clone()),
            Some(_) => {}
        }
        let order = (sent.topic, sent.number);
        if *id_of_order.entry(order).or_insert(id) != id {
            findings.add(Kind::NewId, format!("{place}, for the order {order:?}"));
        }
        if *order_of_id.entry(id).or_insert(order) != order || record.key_text() != sent.key {
            findings.add(Kind::Mangled, format!("{place} has another's id or key"));
        }
        if record.timestamp < sent.timestamp - DAY_MS {
            findings.add(Kind::Aged, place);
        }
    }

    for reading in &books.branch_ledger {
        if !copies.contains_key(&reading.entry) {
            findings.add(Kind::Lost, format!("the invoice for {reading:?}"));
        }
    }
    for held in &books.held_at_branch {
        findings.add(Kind::WronglyHeld, held.clone());
    }
    for seconds in &testimony.stuck_leases {
        findings.add(
            Kind::StuckLease,
            format!("after a step back by {seconds} s"),
        );
    }
}
