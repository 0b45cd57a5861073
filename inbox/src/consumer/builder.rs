//! A consumer's settings, as its user gives them.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use oncebox_connect::{
    OAuthToken,
    kafka::{Purpose, Settings},
};

use super::{
    running::Consumer,
    tombstones::{self, Tombstones},
};
use crate::{
    error::{Error, ErrorKind},
    id_source::IdSource,
    inbox::Inbox,
    kafka::KafkaSource,
    pool::Pool,
    runtime::{Config, Definition, Handler, InTransaction, Load},
};

/// Postgres caches 64 subtransactions for each backend, and more slow every session down. So each
/// message can have one savepoint.
const MOST_SHARED: usize = 63;

/// A [`Consumer`]'s settings. One of the `build` methods ends them with the handler.
#[must_use]
pub struct ConsumerBuilder<P> {
    inbox: Inbox<P>,
    pub(crate) config: Config,
    pub(crate) tombstones: Option<Tombstones>,
    kafka: Settings,
    start_at_end: bool,
    shared: Option<usize>,
}

impl Consumer {
    /// Starts a consumer's settings. Its group is named after the inbox.
    pub fn builder<P: Pool>(inbox: Inbox<P>, brokers: impl Into<String>) -> ConsumerBuilder<P> {
        let mut kafka = Settings::new(Purpose::Consumer);
        kafka.set("bootstrap.servers", &brokers.into());
        ConsumerBuilder {
            config: Config::for_pool_size(inbox.store().pool.max_size()),
            inbox,
            tombstones: None,
            kafka,
            start_at_end: false,
            shared: None,
        }
    }
}

impl<P: Pool> ConsumerBuilder<P> {
    /// Adds a topic to read.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.config.topics.push(topic.into());
        self
    }

    /// Where each message's id is. Default: the header `id`, then `ce_id`, then `messageId`.
    pub fn id(mut self, source: IdSource) -> Self {
        self.config.ids.general = source;
        self
    }

    /// Where the ids of one topic are, if not where [`id`](Self::id) says.
    pub fn id_for(mut self, topic: impl Into<String>, source: IdSource) -> Self {
        self.config.ids.own.insert(topic.into(), source);
        self
    }

    /// Gives these topics one set of ids, as a topic and its mirror need. By default, only a UUID or
    /// a ULID is the same message on two topics.
    ///
    /// The set is named after the first topic, so add further ones at the end.
    pub fn share_ids(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        let shared = &mut self.config.ids.shared;
        // Two lists that have a topic in common make one set.
        let mut owners = topics.iter().filter_map(|topic| shared.get(topic).cloned());
        if let Some(owner) = owners.next().or(topics.first().cloned()) {
            let merged: Vec<_> = owners.collect();
            let joining = shared.values_mut().filter(|other| merged.contains(other));
            joining.for_each(|other| other.clone_from(&owner));
            shared.extend(topics.into_iter().map(|topic| (topic, owner.clone())));
        }
        self
    }

    /// Takes a copy for a duplicate only if its timestamp is less than `window` before or after
    /// that of an accepted copy. Copies that are a window apart all pass, in any order.
    pub fn window(mut self, window: Duration) -> Self {
        self.config.window = Some(window);
        self
    }

    /// What to do with records that have no payload. By default one is like any message, and so is
    /// set aside if the id source finds no id in it. Without a window, its key is no id for it.
    pub fn tombstones(mut self, tombstones: Tombstones) -> Self {
        self.tombstones = Some(tombstones);
        self
    }

    /// How many handlers run at once. Default: the pool's size less one, which is left for offsets.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.config.concurrency = handlers;
        self
    }

    /// Lets up to `messages` that are waiting, and 63 at most, share one transaction, in which the handler
    /// gets them one after another. That saves most of the claims and commits, and delays no message.
    ///
    /// If one fails, all roll back and run again in smaller groups, and only the guilty one spends
    /// attempts. After each message its deferred checks run, and its settings and role are reset. A
    /// handler that fills a temporary table gets a transaction for each message.
    ///
    /// The messages still share the transaction's locks, its `now()` and the handler's timeout. The
    /// reset also ends a custom setting of the session, such as `app.region`, unless a policy, function,
    /// view or default reads it or the connection's `options` give it.
    pub fn share_transactions(mut self, messages: usize) -> Self {
        self.shared = Some(messages);
        self
    }

    /// The most that is read and not yet handled. Default: 20,000 messages and 64 MiB.
    ///
    /// The consumer's memory follows from this: the manual's page on limits has the formula.
    pub fn buffer(mut self, messages: usize, bytes: usize) -> Self {
        self.config.buffer = Load { messages, bytes };
        self
    }

    /// How often a message is tried before it is set aside. Default: 10.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.config.retry.attempts = attempts;
        self
    }

    /// The wait between attempts, which doubles from `first` up to `longest`, less up to half for
    /// jitter. Default: 200 ms and 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.config.retry.first, self.config.retry.longest) = (first, longest);
        self
    }

    /// How long a handler may take before it is dropped and an attempt is spent. Default: 30 s.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.config.handler_timeout = timeout;
        self
    }

    /// Whether later messages with the same key wait for one that is set aside. Default: they do.
    pub fn hold_keys(mut self, hold: bool) -> Self {
        self.config.hold_keys = hold;
        self
    }

    /// The longest that [`Consumer::run`] takes to return after shutdown. Default: 20 s.
    pub fn grace_period(mut self, grace: Duration) -> Self {
        self.config.grace_period = grace;
        self
    }

    /// Skips what the topics hold when this consumer starts for the very first time. Partitions
    /// and topics that are added later are read from their beginning.
    pub fn start_at_end(mut self) -> Self {
        self.start_at_end = true;
        self
    }

    /// A setting in librdkafka's or Java's spelling, such as `security.protocol`, `group.id` or `group.protocol`. Those that
    /// would break a promise are refused when the consumer is built.
    pub fn kafka_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka.set(&name.into(), &value.into());
        self
    }

    /// Reads Kafka client properties from a file, in librdkafka's or Java's spelling: the one that
    /// a provider hands out, and that `oncebox relay --kafka-config` takes.
    ///
    /// A later setting replaces an earlier one, so the file's `bootstrap.servers` replaces the
    /// builder's brokers, and a [`kafka_setting`](Self::kafka_setting) after it replaces the file's.
    /// What the file says to producers and serializers, or about commits, resets and isolation, is
    /// ignored. A `group.id` other than the inbox's name is refused unless `kafka_setting` gives one,
    /// since consumers that shared a group would each miss messages.
    ///
    /// Building the consumer names the line of any mistake in the file.
    pub fn kafka_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.kafka.load_file(&path.into());
        self
    }

    /// Supplies tokens for `sasl.mechanism=OAUTHBEARER`, each with the time at which it expires.
    /// `source` runs on a thread of its own, so it may block.
    pub fn oauth_tokens(
        mut self,
        source: impl Fn() -> Result<(String, SystemTime), Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.kafka.set_token_source(move || {
            source().map(|(token, expiry)| OAuthToken::new(token, expiry))
        });
        self
    }

    /// For `oncebox dedup`, whose relay has the same settings.
    #[doc(hidden)]
    pub fn kafka_settings(mut self, settings: Settings) -> Self {
        self.kafka = settings;
        self
    }

    /// With a handler that takes one message.
    pub(crate) fn finish_single(mut self, handler: Box<InTransaction>) -> Result<Consumer, Error> {
        let size = self.shared.take().unwrap_or(1).min(MOST_SHARED);
        self.config.in_turn = true;
        self.finish(size, Handler::InTransaction(handler))
    }

    pub(super) fn finish(mut self, batch_size: usize, handler: Handler) -> Result<Consumer, Error> {
        if self.shared.is_some() {
            let problem = "`share_transactions` is for a handler that takes one message in a transaction: remove it";
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let handler = match self.tombstones {
            Some(Tombstones::Skip) => tombstones::skipping(handler),
            _ => handler,
        };
        self.config.ids.takes_tombstones = self.tombstones.is_some();
        self.config.ids.windowed = self.config.window.is_some();
        self.config.batch_size = batch_size;
        self.config.topics.sort();
        self.config.topics.dedup();
        let store = self.inbox.store();
        store.config.validate()?;
        let invalid = |problem| Error::new(ErrorKind::Invalid, problem);
        if let Some(problem) = self.config.problem(store.config.retention) {
            return Err(invalid(problem));
        }
        let kafka = self.kafka.for_group(&store.config.name);
        let kafka = kafka.map_err(|error| invalid(error.to_string()))?;
        Ok(Consumer {
            definition: Definition::new(store, self.config, handler),
            source: KafkaSource {
                settings: kafka.into(),
                start_at_end: self.start_at_end,
            },
        })
    }
}
