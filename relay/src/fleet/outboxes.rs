//! The list of a fleet's outboxes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use metrics::Label;
use oncebox_connect::{
    kafka::{self, shape},
    postgres::Target,
};
use tokio::sync::watch;

use super::host::AS_OUTBOX;
use crate::{builder::RelayBuilder, config::Config, error::Error};

/// Each renewal is a write, and a dead member's outboxes take about this long to move anyway.
const DEFAULT_LEASE: Duration = Duration::from_secs(15);

/// An outbox's settings, or why they cannot be had just now.
pub(crate) type Entry = Result<Arc<Config>, Error>;

/// The outboxes of a [`Fleet`](crate::Fleet), which may change while it runs. Cheap to clone.
///
/// Give every process the same list. One that lacks an outbox only delays it, until another takes it over.
#[derive(Clone, Debug)]
pub struct Outboxes {
    fleet: String,
    kafka: kafka::Settings,
    list: watch::Sender<List>,
}

#[derive(Debug, Default)]
pub(crate) struct List {
    entries: BTreeMap<String, Entry>,
    /// What no two entries may share, and the entry that has it.
    taken: HashMap<Unique, String>,
}

#[derive(Debug, Hash, PartialEq, Eq)]
enum Unique {
    /// Kafka refuses a marker topic that differs from another only in `.` and `_`.
    Name(String),
    /// The servers, the database and the schema.
    Place([String; 3]),
}

impl Outboxes {
    pub(super) fn new(fleet: String, kafka: kafka::Settings) -> Self {
        Self {
            fleet,
            kafka,
            list: watch::Sender::default(),
        }
    }

    /// Starts an outbox's settings from the fleet's Kafka settings. `name` is its [`RelayBuilder::name`].
    pub fn relay(&self, name: impl Into<String>, database_url: impl AsRef<str>) -> RelayBuilder {
        let database = Target::parse(database_url.as_ref()).map_err(Error::from);
        RelayBuilder::from_parts(database, self.kafka.clone()).name(name)
    }

    /// Adds an outbox, or restarts the one of that name with these settings.
    ///
    /// # Errors
    /// If a setting is wrong, it has no name, or another outbox has the same address and schema. The list stays as it was.
    pub fn insert(&self, relay: RelayBuilder) -> Result<(), Error> {
        let config = relay.into_config_of(&self.fleet)?;
        let name = config
            .name
            .clone()
            .ok_or_else(|| Error::settings("an outbox of a fleet needs a name"))?;
        let mut result = Ok(());
        self.list
            .send_modify(|list| result = list.insert(name, Ok(Arc::new(config))));
        result
    }

    /// Stops relaying an outbox, once its batch is finished. Returns whether it was on the list.
    pub fn remove(&self, name: &str) -> bool {
        self.list.send_if_modified(|list| list.remove(name))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn replace(&self, list: List) {
        self.list.send_replace(list);
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<List> {
        self.list.subscribe()
    }
}

impl RelayBuilder {
    /// It makes no producer to try the settings, which would take too long for thousands of outboxes.
    pub(crate) fn into_config_of(self, fleet: &str) -> Result<Config, Error> {
        let mut config = self.checked(DEFAULT_LEASE)?;
        if let Some(name) = &config.name {
            config.labels = vec![Label::new("outbox", name.clone())];
            config.holder_suffix = format!(" of the fleet {fleet},{AS_OUTBOX}{name}");
        }
        Ok(config)
    }
}

impl List {
    pub(crate) fn entries(&self) -> &BTreeMap<String, Entry> {
        &self.entries
    }

    /// Replaces the entry of the same name, unless this one clashes with another.
    pub(crate) fn insert(&mut self, name: String, entry: Entry) -> Result<(), Error> {
        for unique in uniques(&name, &entry) {
            let Some(other) = self.taken.get(&unique).filter(|other| **other != name) else {
                continue;
            };
            return Err(Error::settings(match unique {
                Unique::Name(_) => {
                    format!("to Kafka, the names {name:?} and {other:?} are the same: change one")
                }
                Unique::Place(_) => format!(
                    "{name:?} and {other:?} lead to the same outbox: remove one, or correct its database or schema"
                ),
            }));
        }
        self.remove(&name);
        self.taken
            .extend(uniques(&name, &entry).map(|unique| (unique, name.clone())));
        self.entries.insert(name, entry);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> bool {
        let Some(entry) = self.entries.remove(name) else {
            return false;
        };
        uniques(name, &entry).for_each(|unique| drop(self.taken.remove(&unique)));
        true
    }
}

fn uniques(name: &str, entry: &Entry) -> impl Iterator<Item = Unique> + use<> {
    let place = entry.as_ref().ok().map(|config| {
        let database = &config.database;
        Unique::Place([
            database.servers().to_lowercase(),
            database.database().to_owned(),
            config.schema.to_string(),
        ])
    });
    place.into_iter().chain([Unique::Name(shape(name))])
}
