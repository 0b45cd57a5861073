//! Makes a message of a record: finds its id, and the form in which this consumer stores that.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    error::{Error, ErrorKind},
    id_source::Bare,
    message::Message,
    record::Record,
    runtime::config::Config,
    store::{handle::SessionStore, identity, set_aside::row::AsideRow},
};

/// What Postgres has said about the consumer in this session. A restore can take it back.
#[derive(Default)]
pub(crate) struct Identity(Mutex<Option<Arc<Known>>>);

pub(crate) struct Known {
    pub(crate) salt: Vec<u8>,
    bare: Bare,
    qualifies: bool,
}

impl Identity {
    pub(crate) async fn known(
        &self,
        store: &SessionStore,
        config: &Config,
    ) -> Result<Arc<Known>, Error> {
        let known = self.0.lock().clone();
        match known {
            Some(known) => Ok(known),
            None => self.settle(store, config, None, false).await,
        }
    }

    /// `row` is the record's if it is set aside.
    pub(crate) async fn identify(
        &self,
        store: &SessionStore,
        config: &Config,
        record: &Arc<Record>,
        row: Option<&AsideRow>,
    ) -> Result<Message, Error> {
        let mut known = self.known(store, config).await?;
        let (mut message, within) = known.identify(store, config, record)?;
        // It was claimed before ids were qualified, and keeps the keys that it had.
        if row.is_some_and(|row| row.id == *message.id.stored()) {
            message.qualified = None;
            return Ok(message);
        }
        if let Some(row) = row
            && let Some(by_content) = message
                .by_content()
                .filter(|other| *other.stored_id() == row.id)
        {
            return Ok(by_content);
        }
        if within.is_some() && known.bare.source.is_none() {
            known = self.settle(store, config, within.as_deref(), false).await?;
            (message, _) = known.identify(store, config, record)?;
        }
        if message.qualified.is_some() && !known.qualifies {
            self.settle(store, config, None, true).await?;
        }
        Ok(message)
    }

    pub(crate) async fn settle(
        &self,
        store: &SessionStore,
        config: &Config,
        source: Option<&[u8]>,
        qualifies: bool,
    ) -> Result<Arc<Known>, Error> {
        let stored = Box::pin(identity::settle(store, &config.topics, source, qualifies)).await?;
        let known = Arc::new(Known {
            salt: stored.salt,
            bare: Bare {
                topic: stored.bare_topic,
                source: stored.bare_source,
            },
            qualifies: stored.qualifies,
        });
        *self.0.lock() = Some(known.clone());
        Ok(known)
    }
}

impl Known {
    /// Decides nothing. Also returns where the id is unique, if not everywhere.
    pub(crate) fn identify(
        &self,
        store: &SessionStore,
        config: &Config,
        record: &Arc<Record>,
    ) -> Result<(Message, Option<Vec<u8>>), Error> {
        let mut message = Message::of(record.clone());
        let found = config.ids.find(&message)?;
        message.qualified = config.ids.qualified(&found, &record.topic, &self.bare);
        message.id = found.id;
        message.consumer = Some(store.config.name.clone());
        message.windowed = config.window.is_some();
        if message.windowed && record.time.is_none() {
            return Err(Error::new(
                ErrorKind::Rejected,
                "the record has no timestamp, which a window needs",
            ));
        }
        Ok((message, found.within))
    }
}
