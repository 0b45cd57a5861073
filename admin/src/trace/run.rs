//! The steps of a trace.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    chain, consumers,
    found::{Found, Wanted},
    kafka::Search,
    omission::Omission,
    outbox,
    query::TraceQuery,
    set_aside,
    timeline::{Place, Relation, Trace, TracedEvent},
};
use crate::{
    consumers::settings::Settings,
    database::Database,
    error::Result,
    kafka::{Kafka, on_own_thread},
    progress::Progress,
};

struct Tracer<'a> {
    database: &'a Database,
    kafka: Result<Kafka>,
    query: TraceQuery,
    consumers: Vec<Settings>,
    progress: Arc<Mutex<dyn FnMut(Progress) + Send>>,
    trace: Trace,
    /// When Kafka was first read.
    began: Option<Instant>,
}

pub(crate) async fn run(
    database: &Database,
    kafka: Result<Kafka>,
    query: TraceQuery,
    progress: impl FnMut(Progress) + Send + 'static,
) -> Result<Trace> {
    let (consumers, trimmed) = (Settings::read(database, None).await?, query.trimmed());
    let progress = Arc::new(Mutex::new(progress));
    let tracer = |query: TraceQuery| Tracer {
        database,
        kafka: kafka.clone(),
        consumers: consumers.clone(),
        progress: progress.clone(),
        trace: Trace {
            events: Vec::new(),
            more: false,
            warnings: Vec::new(),
            since: query.since,
            searched: Vec::new(),
            not_searched: Vec::new(),
            omissions: vec![Omission::before(query.since)],
        },
        query,
        began: None,
    };
    let trace = tracer(query).run().await?;
    match trimmed {
        Some(query) if trace.events.is_empty() => tracer(query).run().await,
        _ => Ok(trace),
    }
}

impl Tracer<'_> {
    async fn run(mut self) -> Result<Trace> {
        let mut found = self.find_with_chain().await?;
        consumers::add_steps(self.database, &self.consumers, &mut found).await?;
        found.iter_mut().for_each(Found::give_steps_their_ids);
        let (query, mut trace) = (self.query, self.trace);
        trace.events = merge(found);
        if let Some(id) = &query.id {
            add_inboxes_without_record(&mut trace.events, self.database, id).await?;
        }
        let mut extra = trace.events.len().saturating_sub(query.limit as usize);
        trace.more |= extra > 0;
        // The selected events have the first claim to the room.
        for selected_too in [false, true] {
            trace.events.retain(|event| {
                let goes = extra > 0 && (selected_too || event.relation != Relation::Selected);
                extra -= usize::from(goes);
                !goes
            });
        }
        let omissions = &mut trace.omissions;
        omissions.extend(trace.more.then(|| Omission::over_limit(query.limit)));
        trace.not_searched = omissions.iter().map(Omission::with_advice).collect();
        let warnings = omissions.iter().filter_map(|one| one.warning.clone());
        add_new(&mut trace.warnings, warnings);
        Ok(trace)
    }

    async fn find_with_chain(&mut self) -> Result<Vec<Found>> {
        let query = self.query.clone();
        let ids: HashSet<_> = query.id.iter().map(|id| id.as_bytes().to_vec()).collect();
        let is_wide = query.topic.is_none();
        let asked = Wanted {
            topic: query.topic.clone(),
            key: query.key.clone(),
            // One pass then does for an event that began its chain.
            first_causes: if is_wide { ids.clone() } else { HashSet::new() },
            ids,
        };
        let mut found = self.find(&asked).await?;
        let is_selected = |found: &Found| {
            let event = &found.event;
            (is_wide || event.topic == asked.topic)
                && (asked.has_key(event.key.as_deref())
                    || found.ids().any(|id| asked.ids.contains(id)))
        };
        if !is_wide && !query.follow {
            self.trace.omissions.push(Omission::other_topics());
            return Ok(found);
        }
        let mut first_causes = asked.ids.clone();
        for one in found.iter().filter(|one| is_selected(one)) {
            match &one.event.first_cause {
                Some(id) => first_causes.extend([id.clone()]),
                None => first_causes.extend(one.ids().map(Vec::from)),
            }
        }
        if first_causes != asked.first_causes {
            let chains = Wanted {
                ids: first_causes.clone(),
                first_causes,
                ..Wanted::default()
            };
            found.extend(self.find(&chains).await?);
            drop_repeats(&mut found);
        }
        // The chain may begin with something that is no event, such as a request.
        let began_with = |one: &Found| {
            one.event
                .first_cause
                .as_ref()
                .is_some_and(|id| asked.ids.contains(id))
        };
        let has_start = found.iter().any(is_selected);
        chain::keep_related(&mut found, |one| {
            is_selected(one) || !has_start && began_with(one)
        });
        if !has_start {
            found
                .iter_mut()
                .for_each(|one| one.event.relation = Relation::Effect);
        }
        Ok(found)
    }

    /// The outbox before Kafka, so that an event which is published meanwhile is not missed.
    async fn find(&mut self, wanted: &Wanted) -> Result<Vec<Found>> {
        let (mut found, more_rows) = outbox::find(self.database, wanted, &self.query).await?;
        let (stored, more_stored) = set_aside::find(self.database, wanted, &self.query).await?;
        let mut known_topics = BTreeSet::from_iter(
            oncebox_inbox::store::offsets::progress::topics(self.database).await?,
        );
        known_topics.extend(found.iter().filter_map(|one| one.event.topic.clone()));
        let caller = Arc::new(());
        let search = Search {
            wanted: wanted.clone(),
            query: self.query.clone(),
            consumers: self.consumers.clone(),
            known_topics,
            caller: Arc::downgrade(&caller),
            began: *self.began.get_or_insert_with(Instant::now),
        };
        let (kafka, progress) = (self.kafka.clone(), self.progress.clone());
        let read = on_own_thread(move || {
            let mut progress = progress.lock();
            search.run(kafka, &mut *progress)
        });
        let outcome = read.await?;
        self.trace.more |= more_rows || more_stored || outcome.more;
        add_new(&mut self.trace.searched, outcome.searched);
        add_new(&mut self.trace.omissions, outcome.omissions);
        found.extend(outcome.found.into_iter().chain(stored));
        drop_repeats(&mut found);
        Ok(found)
    }
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for one in more {
        if !all.contains(&one) {
            all.push(one);
        }
    }
}

/// Keeps the first sighting of each record, and of each row of the outbox.
fn drop_repeats(found: &mut Vec<Found>) {
    let mut seen = HashSet::new();
    found.retain(|one| {
        let (event, is_row) = (&one.event, one.position.is_none());
        let state = event.steps.first().map(|step| step.state.as_str());
        let row = is_row.then(|| (event.topic.clone(), event.id.clone(), state, one.time));
        seen.insert((one.position.clone(), row))
    });
}

/// Joins the sightings of each event, and orders the events by their first record, or else their row.
fn merge(mut found: Vec<Found>) -> Vec<TracedEvent> {
    found.sort_by_key(|one| (one.position.is_none(), one.time));
    let (mut events, mut places) = (Vec::<Found>::new(), HashMap::new());
    for one in found {
        let name = (one.event.topic.clone(), one.event.id.clone());
        match places.get(&name).filter(|_| name.1.is_some()) {
            Some(&place) => {
                let first: &mut Found = &mut events[place];
                first.event.steps.extend(one.event.steps);
            }
            None => {
                places.insert(name, events.len());
                events.push(one);
            }
        }
    }
    events.sort_by_key(|one| one.time);
    let in_order = |mut one: Found| {
        one.event
            .steps
            .sort_by_key(|step| step.place != Place::Outbox);
        one.event
    };
    events.into_iter().map(in_order).collect()
}

/// An inbox can have handled an id that came from no topic, or whose record was not found.
async fn add_inboxes_without_record(
    events: &mut Vec<TracedEvent>,
    database: &Database,
    id: &oncebox_inbox::MessageId,
) -> Result<()> {
    let mut steps = consumers::of_id_alone(database, id).await?;
    let selected = events
        .iter()
        .filter(|event| event.relation == Relation::Selected);
    let shown: HashSet<_> = selected
        .flat_map(|event| &event.steps)
        .map(|step| &step.consumer)
        .collect();
    steps.retain(|step| !shown.contains(&step.consumer));
    if steps.is_empty() {
        return Ok(());
    }
    match events
        .iter_mut()
        .find(|event| event.relation == Relation::Selected)
    {
        Some(event) => event.steps.extend(steps),
        None => events.insert(
            0,
            TracedEvent {
                id: Some(id.as_bytes().to_vec()),
                topic: None,
                key: None,
                relation: Relation::Selected,
                caused_by: None,
                first_cause: None,
                steps,
                contents: None,
            },
        ),
    }
    Ok(())
}
