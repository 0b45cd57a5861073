//! How typed handlers become routes.

use std::{iter, sync::Arc};

use oncebox_core::{Codec, EventType};

use super::{
    table::{Route, Table, Topic},
    type_source::TypeSource,
};
use crate::{
    consumer::{Consumer, ConsumerBuilder, SendHandler, Tombstones},
    error::{Error, ErrorKind},
    failure::Failure,
    message::Message,
    pool::Pool,
};

/// A consumer's handlers, one for each type of event. [`ConsumerBuilder::routes`] starts them.
///
/// ```no_run
/// # use oncebox_inbox::{Consumer, EventType, Failure, Inbox, IntoKey, Message};
/// # #[derive(serde::Deserialize, serde::Serialize)]
/// # struct OrderPaid { order: i64 }
/// # impl EventType for OrderPaid {
/// #     const TOPIC: &str = "orders";
/// #     const NAME: &str = "order-paid";
/// #     fn key(&self) -> impl IntoKey { self.order }
/// # }
/// struct Warehouse { name: String }
///
/// async fn ship(
///     tx: &deadpool_postgres::Transaction<'_>,
///     paid: OrderPaid,
///     _message: &Message,
///     warehouse: &Warehouse,
/// ) -> Result<(), Failure> {
///     tx.execute("insert into parcels values ($1, $2)", &[&paid.order, &warehouse.name]).await?;
///     Ok(())
/// }
///
/// # fn build(inbox: Inbox, warehouse: Warehouse) -> Result<Consumer, oncebox_inbox::Error> {
/// Consumer::builder(inbox, "localhost:9092").routes(warehouse).on(ship).build()
/// # }
/// ```
#[must_use]
pub struct Routes<P, S> {
    builder: ConsumerBuilder<P>,
    state: Arc<S>,
    table: Table,
    /// The first mistake waits here for `build`.
    problem: Option<String>,
}

impl<P: Pool> ConsumerBuilder<P> {
    /// Ends the settings, and starts a list of handlers by type. Each is lent `state`, which may be `()`.
    /// The consumer reads the topics of their types.
    pub fn routes<S: Send + Sync + 'static>(self, state: S) -> Routes<P, S> {
        Routes {
            builder: self,
            state: Arc::new(state),
            table: Table::default(),
            problem: None,
        }
    }
}

macro_rules! routes_with {
    ($pool:ty, $a:lifetime, $c:lifetime, $transaction:ty, $lend:ident) => {
        impl<S: Send + Sync + 'static> Routes<$pool, S> {
            /// Sends each event of type `E` to `handler`, with the transaction, the message that it came
            /// in, and the state. A payload that does not decode is set aside.
            pub fn on<E, C, H>(self, handler: H) -> Self
            where
                E: EventType<C>,
                C: Codec<E>,
                H: for<$a, $c> AsyncFnOnce($transaction, E, &Message, &S) -> Result<(), Failure>,
                H: for<$a, $c, 'm, 's> SendHandler<($transaction, E, &'m Message, &'s S)>,
                E: Send + 'static,
            {
                self.on_topic(E::TOPIC, handler)
            }

            /// The same, for a type that comes on another topic than its own.
            pub fn on_topic<E, C, H>(self, topic: impl Into<String>, handler: H) -> Self
            where
                E: EventType<C>,
                C: Codec<E>,
                H: for<$a, $c> AsyncFnOnce($transaction, E, &Message, &S) -> Result<(), Failure>,
                H: for<$a, $c, 'm, 's> SendHandler<($transaction, E, &'m Message, &'s S)>,
                E: Send + 'static,
            {
                let state = self.state.clone();
                let route: Route = Box::new(move |tx, message| {
                    let (handler, state) = (handler.clone(), state.clone());
                    let event = C::decode(message.payload().unwrap_or_default());
                    Box::pin(async move {
                        let event = event.map_err(Failure::reject)?;
                        handler.start((tx.$lend(), event, message, &*state)).await
                    })
                });
                self.add(topic.into(), E::NAME, E::ALIASES, route)
            }

            /// Sends a topic's [tombstones](Tombstones) to `handler`. They have a key, and no type.
            pub fn on_tombstone<H>(mut self, topic: impl Into<String>, handler: H) -> Self
            where
                H: for<$a, $c> AsyncFnOnce($transaction, &Message, &S) -> Result<(), Failure>,
                H: for<$a, $c, 'm, 's> SendHandler<($transaction, &'m Message, &'s S)>,
            {
                let (topic, state) = (topic.into(), self.state.clone());
                let route: Route = Box::new(move |tx, message| {
                    let (handler, state) = (handler.clone(), state.clone());
                    Box::pin(async move { handler.start((tx.$lend(), message, &*state)).await })
                });
                if self.topic(&topic).on_tombstone.replace(route).is_some() {
                    self.problem.get_or_insert(format!(
                        "two routes take the tombstones of {topic:?}: remove one"
                    ));
                }
                self
            }
        }
    };
}

routes_with!(deadpool_postgres::Pool, 'a, 'c, &'a deadpool_postgres::Transaction<'c>, deadpool);
#[cfg(feature = "sqlx")]
routes_with!(sqlx::PgPool, 'a, 'c, &'a mut sqlx::Transaction<'c, sqlx::Postgres>, sqlx);

impl<P: Pool, S> Routes<P, S> {
    /// Says where a topic's messages name their type, if that is not the header `type` or `ce_type`.
    pub fn type_of(mut self, topic: &str, source: TypeSource) -> Self {
        self.topic(topic).type_source = source;
        self
    }

    /// Skips and counts the messages whose type has no route. By default they are set aside.
    pub fn skip_unknown(mut self) -> Self {
        self.table.skips_unknown = true;
        self
    }

    /// Makes the consumer. A key's messages are handled in order, whatever their types.
    ///
    /// # Errors
    /// If two routes take one name on one topic, a topic has no route, or a setting cannot be used.
    pub fn build(self) -> Result<Consumer, Error> {
        let Self {
            mut builder,
            mut table,
            problem,
            ..
        } = self;
        for topic in &builder.config.topics {
            table.topics.entry(topic.clone()).or_default();
        }
        let of_topics = || {
            table
                .topics
                .iter()
                .find_map(|(name, topic)| topic.problem(name, builder.config.ids.source_of(name)))
        };
        if let Some(problem) = problem.or_else(of_topics) {
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        builder.config.topics = table.topics.keys().cloned().collect();
        // The table decides, since it may handle one topic's tombstones and skip another's.
        table.skips_tombstones = builder.tombstones == Some(Tombstones::Skip);
        if table.skips_tombstones
            || table
                .topics
                .values()
                .any(|topic| topic.on_tombstone.is_some())
        {
            builder.tombstones = Some(Tombstones::Handle);
        }
        let table = Arc::new(table);
        if table.skips_unknown {
            let table = table.clone();
            builder.config.ids.is_skipped =
                Some(Arc::new(move |message| table.has_unknown_type(message)));
        }
        builder.finish_single(Box::new(move |tx, messages| table.handle(tx, &messages[0])))
    }

    fn topic(&mut self, topic: &str) -> &mut Topic {
        self.table.topics.entry(topic.to_owned()).or_default()
    }

    fn add(
        mut self,
        topic: String,
        name: &'static str,
        aliases: &[&'static str],
        route: Route,
    ) -> Self {
        let problem = match self
            .topic(&topic)
            .add(iter::once(name).chain(aliases.iter().copied()), route)
        {
            Ok(()) => return self,
            Err("") => format!("a type on {topic:?} has an empty name or alias"),
            Err(name) => format!(
                "two routes take the type {name:?} on {topic:?}: remove one, or do both jobs in one handler"
            ),
        };
        self.problem.get_or_insert(problem);
        self
    }
}
