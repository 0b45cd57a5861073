//! The entry point. Each call takes a connection and hands over to the module that does the work.

use std::{fmt, time::Duration};

use oncebox_connect::{kafka::Settings, postgres::Target};
use oncebox_core::Schema;
use oncebox_inbox::{
    Pruned,
    store::{
        history::Entry,
        known_ids,
        reruns::requests,
        set_aside::stored::{self, List},
    },
};
use uuid::Uuid;

use crate::{
    actions::{action::Action, outcome::Outcome, plan::Plan, run},
    audit::{self, report::AuditReport},
    check::{self, options::CheckOptions, report::CheckReport},
    consumers::{self, names, status::ConsumerStatus},
    error::{Error, ErrorKind, Result},
    failed::{
        self,
        behind::Behind,
        causes::FailureCause,
        failure::{Failure, FailureDetails},
        matching::CONDITIONS,
    },
    filter::Filter,
    gaps::calls::Gaps,
    history::{self, HistoryEntry, HistoryFilter},
    kafka::Kafka,
    listing::Page,
    pool::Pool,
    progress::Progress,
    prune,
    reruns::{dry_run, status::Rerun},
    status::Status,
    timers::calls::Timers,
    trace::{self, query::TraceQuery, timeline::Trace},
    traffic::Traffic,
};

/// What an operator can ask of one schema, or do to it.
///
/// It connects on first use, and again after a failure. Clones share a small pool of connections,
/// and calls may run at the same time. Only [`check`](Self::check), [`audit`](Self::audit),
/// [`trace`](Self::trace) and the [`plan`](Self::plan) of a rerun use Kafka.
///
/// Each call that changes something is recorded in the [history](Self::history).
#[derive(Clone)]
pub struct Admin {
    pub(crate) pool: Pool,
    /// The error is for the calls that need Kafka. The others work without it.
    kafka: Result<Kafka>,
}

impl Admin {
    #[doc(hidden)]
    pub fn from_parts(database: Target, schema: Schema) -> Result<Self> {
        let no_kafka = "no Kafka brokers: give them to `AdminBuilder::brokers`";
        Ok(Self {
            pool: Pool::new(database, schema)?,
            kafka: Err(Error::new(ErrorKind::Settings, no_kafka)),
        })
    }

    /// `settings` must have been checked.
    #[doc(hidden)]
    #[must_use]
    pub fn with_kafka(mut self, settings: Settings, timeout: Duration) -> Self {
        self.kafka = Ok(Kafka { settings, timeout });
        self
    }

    /// Has the calls that need Kafka report this fault in its settings.
    #[doc(hidden)]
    #[must_use]
    pub fn with_kafka_error(mut self, problem: impl fmt::Display) -> Self {
        self.kafka = Err(Error::new(ErrorKind::Settings, problem));
        self
    }

    /// A clone whose actions are recorded under this name, beside the Postgres role.
    #[must_use]
    pub fn acting_as(&self, actor: impl Into<String>) -> Self {
        let mut admin = self.clone();
        admin.pool.author.actor = Some(actor.into());
        admin
    }

    /// A clone whose actions are recorded with this reason. Whatever is given up needs one.
    #[must_use]
    pub fn because(&self, reason: impl Into<String>) -> Self {
        let mut admin = self.clone();
        admin.pool.author.reason = Some(reason.into());
        admin
    }

    /// A clone that gives each statement this long, in place of ten minutes. Postgres enforces it.
    #[must_use]
    pub fn with_query_timeout(&self, timeout: Duration) -> Self {
        let mut admin = self.clone();
        admin.pool.deadline = timeout;
        admin
    }

    /// The same, with connections of its own, which close when it is dropped.
    #[cfg(feature = "console")]
    pub(crate) fn apart(&self) -> Result<Self> {
        let mut pool = Pool::new(self.pool.target().clone(), self.schema().clone())?;
        pool.author = self.pool.author.clone();
        Ok(Self {
            pool,
            kafka: self.kafka.clone(),
        })
    }

    /// The schema that holds oncebox's tables.
    pub fn schema(&self) -> &Schema {
        self.pool.schema()
    }

    /// Whether it was given Kafka's brokers.
    pub fn knows_kafka(&self) -> bool {
        self.kafka.is_ok()
    }

    /// Connects now, unless a connection is at hand, and checks the schema's version as it does.
    /// The other calls do this by themselves.
    pub async fn connect(&self) -> Result<()> {
        self.pool.get().await.map(drop)
    }

    /// Creates or upgrades oncebox's tables, and returns the versions that it applied.
    pub async fn migrate(&self) -> Result<Vec<u32>> {
        let versions = self.pool.connect_unchecked().await?.migrate().await?;
        if !versions.is_empty() {
            let action = Entry::new("migrate", serde_json::json!({ "versions": versions }));
            let (database, count) = (self.pool.get().await?, versions.len() as u64);
            action.begin(&*database).await?.finish(count).await?;
        }
        Ok(versions)
    }

    /// The leader, the backlog, and what waits for an operator.
    pub async fn status(&self) -> Result<Status> {
        Status::read(&*self.pool.get().await?).await
    }

    /// How many events have entered and left the outbox. Two looks give its rates.
    pub async fn traffic(&self) -> Result<Traffic> {
        Traffic::read(&*self.pool.get().await?).await
    }

    /// Each consumer that reads Kafka or has set messages aside, by name; or only the one named.
    pub async fn consumers(&self, name: Option<&str>) -> Result<Vec<ConsumerStatus>> {
        consumers::read::read(&*self.pool.get().await?, name).await
    }

    /// Fails with [`ErrorKind::NotFound`] and the names that exist, unless a consumer has this one.
    pub async fn check_consumer(&self, name: &str) -> Result<()> {
        names::check(&*self.pool.get().await?, name).await
    }

    /// What became of a key's events, or of one event, in the outbox, in Kafka and for each consumer.
    ///
    /// It joins no group and moves no offset. Without Kafka it shows the rest, and says so.
    /// `progress` is called on another thread.
    pub async fn trace(
        &self,
        query: TraceQuery,
        progress: impl FnMut(Progress) + Send + 'static,
    ) -> Result<Trace> {
        trace::run::run(
            &*self.pool.get().await?,
            self.kafka.clone(),
            query,
            progress,
        )
        .await
    }

    /// Counts what an action would do, and changes nothing. Only a rerun's count, which reads Kafka,
    /// calls `progress`.
    pub async fn plan(
        &self,
        action: Action,
        filter: Filter,
        progress: impl FnMut(Progress) + Send + 'static,
    ) -> Result<Plan> {
        let database = self.pool.get().await?;
        let plan = Plan::count(&database, action, filter).await?;
        let Some(request) = plan.rerun_request() else {
            return Ok(plan);
        };
        let forecast = dry_run::run(&database, self.kafka.clone()?, request, progress).await?;
        Ok(plan.with_forecast(forecast))
    }

    /// Runs an action on the rows that this `Admin` has counted. It fails if there are none.
    ///
    /// It works in steps. After an error, or if this future is dropped, the earlier steps stay done.
    pub async fn run(
        &self,
        plan: &Plan,
        mut progress: impl FnMut(Progress) + Send,
    ) -> Result<Outcome> {
        run::run(&self.pool, plan, &mut progress).await
    }

    /// Counts an action and [runs](Self::run) it at once. A rerun then needs no Kafka. If an id
    /// of a failure or a gap names nothing, nothing is changed.
    pub async fn act(
        &self,
        action: Action,
        filter: Filter,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<Outcome> {
        self.run(&self.count(action, filter).await?, progress).await
    }

    /// A plan that nobody will be shown, so without a forecast.
    pub(crate) async fn count(&self, action: Action, filter: Filter) -> Result<Plan> {
        let database = self.pool.get().await?;
        Plan::count(&database, action, filter)
            .await?
            .unseen(&database)
    }

    /// How far a consumer's rerun has come.
    pub async fn rerun(&self, consumer: &str, id: Uuid) -> Result<Rerun> {
        Rerun::read(&*self.pool.get().await?, consumer, id).await
    }

    /// Notes that an operator has seen how a rerun went, so that the same request begins another.
    pub async fn acknowledge_rerun(&self, consumer: &str, id: Uuid) -> Result<()> {
        requests::acknowledge(&*self.pool.get().await?, consumer, id).await
    }

    /// What operators have done, newest first.
    pub async fn history(&self, filter: HistoryFilter) -> Result<Page<HistoryEntry>> {
        history::list(&*self.pool.get().await?, filter).await
    }

    /// Tries the connections, grants and settings. It changes nothing and never disturbs a running
    /// relay. What is wrong, a server that is down included, is in the report and is no error.
    pub async fn check(&self, options: CheckOptions) -> Result<CheckReport> {
        check::run::run(&self.pool, self.kafka.clone(), options).await
    }

    /// Reads a whole topic as a `read_committed` consumer, and compares it with the kept events.
    ///
    /// It holds about 150 bytes for each record. `progress` is called for each, on a thread that
    /// reads to the end even if this future is dropped.
    pub async fn audit(
        &self,
        topic: &str,
        progress: impl FnMut(Progress) + Send + 'static,
    ) -> Result<AuditReport> {
        let kafka = self.kafka.clone()?;
        audit::run::run(&*self.pool.get().await?, kafka, topic, progress).await
    }

    /// What the relay holds, or what the filter's consumer has set aside. Held topics come first, and
    /// then the oldest.
    pub async fn failures(&self, filter: Filter) -> Result<Page<Failure>> {
        filter.allow(CONDITIONS)?;
        failed::list::list(&*self.pool.get().await?, &filter).await
    }

    /// The same, counted by what went wrong, with the commonest first.
    pub async fn failure_causes(&self, filter: Filter) -> Result<Page<FailureCause>> {
        filter.allow(CONDITIONS)?;
        failed::causes::list(&*self.pool.get().await?, &filter, None).await
    }

    /// One failure of a consumer or of the outbox, with its headers and payload. It may be discarded.
    pub async fn failure(&self, consumer: Option<&str>, id: &str) -> Result<FailureDetails> {
        failed::list::show(&*self.pool.get().await?, consumer, id).await
    }

    /// The later events or messages of that failure's key.
    pub async fn behind(&self, consumer: Option<&str>, id: &str) -> Result<Behind> {
        failed::list::behind(&*self.pool.get().await?, consumer, id).await
    }

    /// The names of the consumers that have failed messages.
    pub async fn consumers_with_failures(&self) -> Result<Vec<String>> {
        stored::consumers(&*self.pool.get().await?, List::Failed).await
    }

    /// The offsets that consumers never read, or cannot read.
    pub fn gaps(&self) -> Gaps<'_> {
        Gaps { pool: &self.pool }
    }

    /// The timers that have not fired.
    pub fn timers(&self) -> Timers<'_> {
        Timers { pool: &self.pool }
    }

    /// The names of the consumers whose message ids the inbox holds.
    pub async fn consumers_with_ids(&self) -> Result<Vec<String>> {
        known_ids::consumers(&*self.pool.get().await?).await
    }

    /// Forgets a consumer's expired message ids.
    pub async fn prune(&self, consumer: &str) -> Result<Pruned> {
        prune::prune(&*self.pool.get().await?, consumer).await
    }

    /// Declares that a consumer no longer reads `topic`, so that pruning stops waiting for it.
    /// It fails if the consumer never read it.
    pub async fn forget_topic(&self, consumer: &str, topic: &str) -> Result<()> {
        prune::forget_topic(&*self.pool.get().await?, consumer, topic).await
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin")
            .field("database", self.pool.target())
            .field("schema", self.schema())
            .finish_non_exhaustive()
    }
}
