//! Gives a handler's events ids that follow from its message, so that work which is done again
//! stages the same ids.
//!
//! The inbox puts a [`Lineage`] in the handler's task, and the outbox finds it there. So neither
//! crate uses the other. Downstream inboxes store these ids: never change what goes into them.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use uuid::{Builder, Uuid};

use crate::{
    connection::Connection,
    hash::{hash_of, start_of},
};

tokio::task_local! {
    static CURRENT: Arc<Lineage>;
}

/// A message that is being handled.
#[derive(Default)]
pub struct Parent {
    /// Equals that of each `Cause` that is made from the message.
    pub token: usize,
    /// Tells it from every other message, also in another database. It is the same in every run.
    pub seed: [u8; 32],
    /// The time in its events' ids, which keeps the next inbox's index in order.
    pub millis: Option<u64>,
    /// The rerun for which its events get new ids.
    pub renewal: Option<Uuid>,
    /// Its topic, a hash of its key, and its timestamp.
    pub record: Option<(Arc<str>, Option<i32>, i64)>,
    /// The kinds of timer that its earlier runs have set. `None` if nobody knows.
    pub earlier_timers: Option<Vec<i32>>,
}

/// An event or a timer, as far as its id depends on it.
pub struct Child<'a> {
    /// The token of the message that it names as its cause.
    pub cause: Option<usize>,
    /// The id that the user gave it.
    pub id: Option<Uuid>,
    pub outbox: &'a str,
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub type_name: Option<&'a [u8]>,
}

/// What a timer's message means for it.
#[derive(Default)]
pub struct TimerOrigin {
    pub id: Option<Uuid>,
    /// Whether no earlier run of its message has set such a timer.
    pub is_first: bool,
    /// Its message's timestamp, if it continues a chain whose messages no key keeps in order.
    pub chain_time: Option<i64>,
}

/// One call of a handler.
pub struct Lineage {
    connection: usize,
    parents: Vec<Parent>,
    /// In a batch, where each token's parent is. There, an event must name its message.
    places: Option<HashMap<usize, usize>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many children of each description there have been.
    counts: HashMap<[u8; 32], u32>,
    renewed: HashMap<Uuid, Uuid>,
    /// A parent's place, and the kind of a timer that it has set.
    timers: Vec<(usize, i32)>,
}

impl Lineage {
    /// For a handler whose transaction is on `connection`.
    pub fn new(connection: &Connection<'_>, parents: Vec<Parent>, is_batch: bool) -> Arc<Self> {
        let tokens = parents.iter().map(|parent| parent.token);
        Arc::new(Self {
            connection: connection.address(),
            places: is_batch.then(|| tokens.zip(0..).collect()),
            parents,
            state: Mutex::default(),
        })
    }

    pub fn during<F: Future>(self: &Arc<Self>, handler: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self.clone(), handler)
    }

    /// That of the running handler. A second transaction has none: it commits in every attempt, so
    /// its events would collide.
    pub fn of(connection: &Connection<'_>) -> Option<Arc<Self>> {
        let current = CURRENT.try_with(Arc::clone).ok()?;
        (current.connection == connection.address()).then_some(current)
    }

    /// If the running handler gives `id` to an event, the event gets a new one for this `rerun`.
    pub fn renew(id: Uuid, rerun: Uuid) {
        let hash = hash_of(&[Some(id.as_bytes()), Some(rerun.as_bytes())]);
        let _ =
            CURRENT.try_with(|current| current.state().renewed.insert(id, id_from(&hash, None)));
    }

    pub fn event_id(&self, event: &Child<'_>) -> Option<Uuid> {
        if let Some(id) = event.id {
            return Some(*self.state().renewed.get(&id).unwrap_or(&id));
        }
        let parent = &self.parents[self.place_of(event)?];
        Some(self.next_id(parent, event, None, parent.renewal))
    }

    /// A timer keeps its id in every rerun, which so finds its own among those that wait.
    pub fn timer(&self, timer: &Child<'_>, name: Option<&str>) -> TimerOrigin {
        let place = self.place_of(timer);
        let parent = place.map(|place| &self.parents[place]);
        // Not the name or the key, which can be new each time.
        let kind = [timer.outbox, timer.topic].map(|text| Some(text.as_bytes()));
        let kind = i32::from_be_bytes(start_of(&hash_of(&[kind[0], kind[1], timer.type_name])));
        let suspects: Range<usize> = place.map_or(0..self.parents.len(), |place| place..place + 1);
        let lacks_kind = |parent: &Parent| {
            let earlier = parent.earlier_timers.as_ref();
            earlier.is_some_and(|kinds| !kinds.contains(&kind))
        };
        let is_first = self.parents[suspects.clone()].iter().all(lacks_kind);
        self.state().timers.extend(suspects.map(|at| (at, kind)));

        let name = Some(name.unwrap_or_default());
        let record = parent.and_then(|parent| parent.record.as_ref());
        let is_unordered = |key: &Option<i32>| key.is_none() || *key != timer.key.map(key_hash);
        let chain = record.filter(|(topic, key, _)| **topic == *timer.topic && is_unordered(key));
        TimerOrigin {
            id: (timer.id).or_else(|| Some(self.next_id(parent?, timer, name, None))),
            is_first,
            chain_time: chain.map(|(.., time)| *time),
        }
    }

    /// Each parent's place with each kind of timer that it has set.
    pub fn take_timers(&self) -> Vec<(usize, i32)> {
        let mut timers = std::mem::take(&mut self.state().timers);
        timers.sort_unstable();
        timers.dedup();
        timers
    }

    fn place_of(&self, child: &Child<'_>) -> Option<usize> {
        match &self.places {
            Some(places) => places.get(&child.cause?).copied(),
            None => (!self.parents.is_empty()).then_some(0),
        }
    }

    fn next_id(
        &self,
        parent: &Parent,
        child: &Child<'_>,
        timer_name: Option<&str>,
        renewal: Option<Uuid>,
    ) -> Uuid {
        let description = hash_of(&[
            Some(&parent.seed),
            renewal.as_ref().map(|rerun| &rerun.as_bytes()[..]),
            Some(child.outbox.as_bytes()),
            Some(child.topic.as_bytes()),
            child.key,
            child.type_name,
            timer_name.map(str::as_bytes),
        ]);
        let mut state = self.state();
        let count = state.counts.entry(description).or_default();
        *count += 1;
        let hash = hash_of(&[Some(&description), Some(&count.to_be_bytes())]);
        id_from(&hash, parent.millis)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells two keys apart nearly always, in four bytes. The inbox stores it.
pub fn key_hash(key: &[u8]) -> i32 {
    i32::from_be_bytes(start_of(&hash_of(&[Some(key)])))
}

fn id_from(hash: &[u8; 32], millis: Option<u64>) -> Uuid {
    match millis {
        Some(millis) => Builder::from_unix_timestamp_millis(millis, &start_of(hash)),
        None => Builder::from_custom_bytes(start_of(hash)),
    }
    .into_uuid()
}
