//! Gives a handler's events ids that follow from its message, so that work which is done again
//! stages the same ids.
//!
//! The inbox puts a [`Lineage`] in the handler's task, and the outbox finds it there. So neither
//! crate uses the other. Downstream inboxes store these ids: never change what goes into them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use uuid::{Builder, Uuid};

use crate::{
    connection::Connection,
    error::DatabaseError,
    hash::{hash_of, start_of},
    param::Params,
    schema::Schema,
};

const NOTE_TIMERS: &str = "select from {schema}.inbox_note_timers($1, $2, $3)";

tokio::task_local! {
    static CURRENT: Arc<Lineage>;
}

/// A message that is being handled.
#[derive(Default)]
pub struct Parent {
    /// Each `Cause` that is made from the message has the same token.
    pub token: usize,
    /// A hash that differs for every message and database, and is the same in every run.
    pub seed: [u8; 32],
    /// The time in its events' ids, which keeps the next inbox's index in order.
    pub millis: Option<u64>,
    /// The rerun for which its events get new ids.
    pub renewal: Option<Uuid>,
    /// Its id as the inbox stores it.
    pub stored_id: Vec<u8>,
    /// Its timestamp, if it has no key to keep it in order.
    pub keyless_time: Option<i64>,
    /// What its earlier runs have done to timers, as one hash for each kind of change. `None` if
    /// that was not recorded.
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

/// What the SQL needs to know about the message whose handler sets or cancels a timer.
#[derive(Default)]
pub struct TimerOrigin {
    pub id: Option<Uuid>,
    /// Whether no earlier run of the message has made this kind of change.
    pub is_first: bool,
    /// The message's timestamp, if it has no key.
    pub keyless_time: Option<i64>,
    /// The message's id, which may be that of a timer that has fired.
    pub message_id: Option<Uuid>,
}

/// One call of a handler.
pub struct Lineage {
    connection: usize,
    /// The schema and the name of the consumer, if its messages can run again.
    inbox: Option<(Schema, Arc<str>)>,
    parents: Vec<Parent>,
    /// For a batch, each token's index in `parents`. An event of a batch must name its message.
    places: Option<HashMap<usize, usize>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many children of each description there have been.
    counts: HashMap<[u8; 32], u32>,
    renewed: HashMap<Uuid, Uuid>,
    /// A parent's index, and the kind of change that it is about to make to a timer.
    timers: Vec<(usize, i32)>,
}

impl Lineage {
    /// For a handler whose transaction is on `connection`.
    pub fn new(
        connection: &Connection<'_>,
        inbox: Option<(Schema, Arc<str>)>,
        parents: Vec<Parent>,
        is_batch: bool,
    ) -> Arc<Self> {
        let tokens = parents.iter().map(|parent| parent.token);
        Arc::new(Self {
            connection: connection.address(),
            places: is_batch.then(|| tokens.zip(0..).collect()),
            inbox,
            parents,
            state: Mutex::default(),
        })
    }

    pub fn during<F: Future>(self: &Arc<Self>, handler: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self.clone(), handler)
    }

    /// The running handler's lineage, if `connection` has its transaction. A second transaction gets
    /// none: it commits in every attempt, so its events would collide.
    pub fn of(connection: &Connection<'_>) -> Option<Arc<Self>> {
        let current = CURRENT.try_with(Arc::clone).ok()?;
        (current.connection == connection.address()).then_some(current)
    }

    /// If the running handler gives `id` to an event, the event gets a new one for this `rerun`.
    pub fn renew(id: Uuid, rerun: Uuid) {
        let hash = hash_of(&[Some(id.as_bytes()), Some(rerun.as_bytes())]);
        let renewed = id_from(&hash, None);
        let _ = CURRENT.try_with(|current| current.state.lock().renewed.insert(id, renewed));
    }

    pub fn event_id(&self, event: &Child<'_>) -> Option<Uuid> {
        if let Some(id) = event.id {
            return Some(*self.state.lock().renewed.get(&id).unwrap_or(&id));
        }
        let parent = &self.parents[self.place_of(event.cause)?];
        Some(self.next_id(parent, event, None, parent.renewal))
    }

    /// A timer keeps its id in every rerun, so that the rerun can find it among the waiting timers.
    pub fn timer(&self, timer: &Child<'_>, name: Option<&str>) -> TimerOrigin {
        let place = self.place_of(timer.cause);
        let name = name.unwrap_or_default();
        let derive = || Some(self.next_id(&self.parents[place?], timer, Some(name), None));
        TimerOrigin {
            id: timer.id.or_else(derive),
            // The name, key and type are left out, since a rerun or a fix can change them.
            ..self.touch_timer(place, ["set", timer.outbox, timer.topic])
        }
    }

    pub fn cancel(&self, outbox: &str, name: &str) -> TimerOrigin {
        self.touch_timer(self.place_of(None), ["cancel", outbox, name])
    }

    /// Has the inbox remember what the messages are about to do to timers.
    pub async fn note_timers(&self, mut connection: Connection<'_>) -> Result<(), DatabaseError> {
        let mut timers = std::mem::take(&mut self.state.lock().timers);
        let Some((schema, consumer)) = &self.inbox else {
            return Ok(());
        };
        timers.sort_unstable();
        timers.dedup();
        let of_timer =
            |(place, kind): (usize, i32)| (Some(&self.parents[place].stored_id[..]), Some(kind));
        let (ids, kinds): (Vec<_>, Vec<_>) = timers.into_iter().map(of_timer).unzip();
        let params: Params = &[&&**consumer, &ids, &kinds];
        connection.query(schema, NOTE_TIMERS, params).await?;
        Ok(())
    }

    /// Notes a change to a timer for the parent at `place`. Without one it notes the change for the
    /// whole batch, since any of its messages may be the reason.
    fn touch_timer(&self, place: Option<usize>, what: [&str; 3]) -> TimerOrigin {
        let kind = i32::from_be_bytes(start_of(&hash_of(&what.map(|text| Some(text.as_bytes())))));
        let places = place.map_or(0..self.parents.len(), |place| place..place + 1);
        self.state
            .lock()
            .timers
            .extend(places.clone().map(|at| (at, kind)));
        let lacks_kind = |parent: &Parent| {
            let earlier = parent.earlier_timers.as_ref();
            earlier.is_some_and(|kinds| !kinds.contains(&kind))
        };
        let parent = place.map(|place| &self.parents[place]);
        TimerOrigin {
            id: None,
            is_first: self.parents[places].iter().all(lacks_kind),
            keyless_time: parent.and_then(|parent| parent.keyless_time),
            message_id: parent.and_then(|parent| Uuid::try_parse_ascii(&parent.stored_id).ok()),
        }
    }

    fn place_of(&self, cause: Option<usize>) -> Option<usize> {
        match &self.places {
            Some(places) => places.get(&cause?).copied(),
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
        let mut state = self.state.lock();
        let count = state.counts.entry(description).or_default();
        *count += 1;
        let hash = hash_of(&[Some(&description), Some(&count.to_be_bytes())]);
        id_from(&hash, parent.millis)
    }
}

fn id_from(hash: &[u8; 32], millis: Option<u64>) -> Uuid {
    match millis {
        Some(millis) => Builder::from_unix_timestamp_millis(millis, &start_of(hash)),
        None => Builder::from_custom_bytes(start_of(hash)),
    }
    .into_uuid()
}
