//! The one table of rules: which clients get a setting, and which settings are fixed or ignored.

use super::{java, names::covers};

/// Whose settings they are.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Purpose {
    /// A relay, a fleet or an `Admin`.
    #[default]
    Relay,
    Consumer,
    /// For `oncebox dedup`: a relay and a consumer, whose group takes its settings from `-X` but not from files.
    Both,
}

/// What kind of client a configuration is for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    Producer,
    /// A consumer client that gets none of the user's settings for groups.
    Reader,
    /// It is in a consumer's group.
    Member,
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// Every client gets it. This holds for each name that the table lacks.
    All,
    Producers,
    Readers,
    /// For a consumer's reading. The relay reads only its markers, with values of its own.
    Consumers,
    /// For a consumer's group.
    Group,
    /// A setting for the group that is ignored in a file, where it may name Java classes.
    OwnGroup,
    /// A consumer's promise rests on this value, for this reason.
    ConsumerNeeds(&'static str, &'static str),
    /// A relay's promise rests on one of these values, and only producers have the setting.
    RelayNeeds(&'static [&'static str], &'static str),
    /// The same for a setting that every client has.
    AllNeed(&'static [&'static str], &'static str),
    /// Ignored, except as a consumer's single setting, which goes to librdkafka.
    Unused,
}

/// What becomes of a value that is not refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Taken,
    /// It is checked and passed on, but does nothing. The user is told.
    Useless,
    /// The user is told.
    Ignored,
    /// It asks for what oncebox does anyway.
    Implied,
}

const TRUE: &[&str] = &["true", "t", "1"];
const FALSE: &[&str] = &["false", "f", "0"];
const COMMITS: &str =
    "the consumer commits an offset itself, once the message is durable in Postgres";
const SAME_PARTITION: &str = "a key must stay on the partition that a Java producer picks";
const OWN_RETRIES: &str =
    "the relay decides when to give up and resend, so that keys stay in order";

/// By then a relay at its defaults has given up an attempt and begun another. A shorter timeout asks
/// for late events to be dropped.
const SHORTEST_DELIVERY_TIMEOUT_MS: u64 = 30_000;

/// The first row that [`covers`] a name decides.
#[rustfmt::skip]
const RULES: &[(&[&str], Rule)] = &[
    (&["acks"], Rule::RelayNeeds(&["all", "-1"], "an event is deleted once acknowledged, so every in-sync replica must have it")),
    (&["enable.gapless.guarantee"], Rule::RelayNeeds(&[], OWN_RETRIES)),
    (&["enable.idempotence"], Rule::RelayNeeds(TRUE, "without it, retries duplicate and reorder events")),
    (&["message.timeout.ms"], Rule::RelayNeeds(&["0"], "the relay never drops a late event. It ignores a timeout of 30000 or more")),
    (&["partitioner"], Rule::RelayNeeds(&["murmur2_random"], SAME_PARTITION)),
    (&["partitioner.class"], Rule::RelayNeeds(&["org.apache.kafka.clients.producer.internals.DefaultPartitioner"], SAME_PARTITION)),
    (&["partitioner.ignore.keys"], Rule::RelayNeeds(FALSE, SAME_PARTITION)),
    (&["queuing.strategy"], Rule::RelayNeeds(&["fifo"], "events must leave in order")),
    (&["retries"], Rule::RelayNeeds(&["2147483647"], OWN_RETRIES)),
    (&["transaction.two.phase.commit.enable"], Rule::RelayNeeds(FALSE, "the relay ends its own transactions")),
    (&["transactional.id"], Rule::RelayNeeds(&[], "it comes from the outbox's name (--name), so that a new relay fences the old one")),

    (&["auto.offset.reset"], Rule::ConsumerNeeds("earliest", "a reset must not skip messages; for a first start, use `start_at_end`")),
    (&["enable.auto.commit", "enable.auto.offset.store"], Rule::ConsumerNeeds("false", COMMITS)),
    (&["enable.partition.eof"], Rule::ConsumerNeeds("false", "the consumer has no use for these events")),
    (&["isolation.level"], Rule::ConsumerNeeds("read_committed", "handlers must never see records of aborted transactions")),
    (&["offset.store.method"], Rule::ConsumerNeeds("broker", COMMITS)),

    (&["api.version.request"], Rule::AllNeed(TRUE, "transactions and headers need a current protocol")),
    (&["bootstrap.controllers"], Rule::AllNeed(&[], "events go to brokers: name those in bootstrap.servers")),
    (&["config.providers"], Rule::AllNeed(&[], "Java's providers cannot run in oncebox, so placeholders would not be filled in")),
    (&["enabled_events"], Rule::AllNeed(&[], "oncebox chooses what the client reports")),
    (&["interceptor.classes"], Rule::AllNeed(&[], "Java interceptors cannot run in oncebox")),
    (&["plugin.library.paths"], Rule::AllNeed(&[""], "a plugin could change or drop events")),
    (&["ssl.engine.factory.class"], Rule::AllNeed(&["org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"], "a Java class cannot set up oncebox's TLS")),
    (&["test.mock.num.brokers"], Rule::AllNeed(&["0"], "events would be published to a mock, and lost")),
    (&["topic.blacklist"], Rule::AllNeed(&[""], "oncebox must see every topic that it uses")),

    // Java's default creates a topic from a typo. The relay needs every delivery report, and its own batch bounds its queue.
    (&["allow.auto.create.topics", "delivery.report.only.error", "queue.buffering.max.kbytes", "queue.buffering.max.messages"], Rule::Unused),
    (&["batch.", "compression.", "linger.ms", "queue.buffering.", "request.timeout.ms", "sticky.partitioning.linger.ms",
       "transaction.timeout.ms"], Rule::Producers),
    (&["check.crcs", "fetch.queue.backoff.ms", "fetch.wait.max.ms", "queued.max.messages.kbytes", "queued.min.messages"], Rule::Consumers),
    (&["fetch."], Rule::Readers),
    (&["group.id", "group.instance.id", "group.protocol", "group.remote.assignor", "heartbeat.interval.ms", "max.poll.interval.ms",
       "session.timeout.ms"], Rule::Group),
    (&["group.protocol.type", "partition.assignment.strategy"], Rule::OwnGroup),

    // How other consumers commit, poll and share.
    (&["auto.commit.interval.ms", "enable.auto.", "exclude.internal.topics", "group.", "internal.leave.group.on.close",
       "internal.throw.on.fetch.stable.offset.unsupported", "max.poll.", "offset.store.", "share.acknowledgement.mode",
       "share.acquire.mode"], Rule::Unused),
    // Serializers and schema registries: oncebox passes bytes on as they are.
    (&["apicurio.", "auto.register.schemas", "avro.", "avroRecordType", "basic.auth.", "bearer.auth.", "context.name.strategy",
       "dataFormat", "derive.type", "deserializer.encoding", "http.connect.timeout.ms", "http.read.timeout.ms",
       "id.compatibility.strict", "json.", "key.deserializer", "key.deserializer.encoding", "key.schema.id.deserializer",
       "key.schema.id.serializer", "key.serializer", "key.serializer.encoding", "key.subject.name.strategy", "latest.cache.size",
       "latest.cache.ttl.sec", "latest.compatibility.strict", "max.schemas.per.subject", "normalize.schemas",
       "propagate.schema.tags", "protobufMessageType", "reference.lookup.only", "reference.subject.name.strategy", "registry.name",
       "rule.", "schema.format", "schema.reflection", "schema.registry.", "schemaAutoRegistrationEnabled", "schemaName",
       "serializer.encoding", "skip.known.types", "specific.avro.", "specific.protobuf.", "spring.deserializer.", "spring.json.",
       "type.property", "use.latest.version", "use.latest.with.metadata", "use.schema.guid", "use.schema.id", "value.deserializer",
       "value.deserializer.encoding", "value.schema.id.deserializer", "value.schema.id.serializer", "value.serializer",
       "value.serializer.encoding", "value.subject.name.strategy", "wrapper.for.nullables", "wrapper.for.raw.primitives"], Rule::Unused),
    // Java's own memory, waits, metrics, TLS and choice of partition for records without a key. A store's type is told from its content.
    (&["auto.include.jmx.reporter", "bootstrap.resolve.timeout.ms", "buffer.memory", "buffer.memory.allocation.strategy",
       "config.providers.", "default.api.timeout.ms", "max.block.ms", "metadata.cluster.check.enable", "metadata.max.idle.ms",
       "metric.reporters", "metrics.", "partitioner.adaptive.partitioning.enable", "partitioner.availability.timeout.ms",
       "partitioner.rack.aware", "security.providers", "socket.connection.setup.timeout.max.ms", "ssl.enabled.protocols",
       "ssl.keymanager.algorithm", "ssl.keystore.type", "ssl.protocol", "ssl.provider", "ssl.secure.random.implementation",
       "ssl.trustmanager.algorithm", "ssl.truststore.type"], Rule::Unused),
    // These tune a login that is refused where it is chosen, a Java library, or how a broker checks tokens.
    (&["awsAddDefaultProviders", "awsDebugCreds", "awsMaxBackOffTimeMs", "awsMaxRetries",
       "sasl.client.callback.handler.class", "sasl.kerberos.", "sasl.login.",
       "sasl.oauthbearer.allow.unverified.audience", "sasl.oauthbearer.allow.unverified.issuer", "sasl.oauthbearer.assertion.algorithm",
       "sasl.oauthbearer.assertion.claim.", "sasl.oauthbearer.clock.skew.seconds", "sasl.oauthbearer.expected.audience",
       "sasl.oauthbearer.expected.issuer", "sasl.oauthbearer.jwks.endpoint.", "sasl.oauthbearer.jwt.retriever.class",
       "sasl.oauthbearer.jwt.validator.class", "sasl.oauthbearer.scope.claim.name", "sasl.oauthbearer.sub.claim.name"], Rule::Unused),
];

impl Rule {
    /// `key` is a canonical name.
    pub(super) fn of(key: &str) -> Self {
        let row = RULES.iter().find(|(names, _)| covers(names, key));
        row.map_or(Self::All, |(_, rule)| *rule)
    }

    /// Whether such a client gets a value that was taken.
    pub(super) fn is_for(self, role: Role) -> bool {
        match self {
            Self::Producers => role == Role::Producer,
            Self::Readers | Self::Consumers => role != Role::Producer,
            Self::Group | Self::OwnGroup => role == Role::Member,
            _ => true,
        }
    }
}

/// A file may be shared with other clients, so what is meant for those is ignored. A consumer's single
/// settings are accepted unless they would break one of its own promises.
pub(super) fn judge(
    key: &str,
    value: &str,
    purpose: Purpose,
    in_file: bool,
) -> Result<Verdict, String> {
    use {Purpose::*, Rule::*, Verdict::*};

    let is = |wanted: &str| wanted.eq_ignore_ascii_case(value);
    let is_long_timeout = key == "message.timeout.ms"
        && (value.parse()).is_ok_and(|ms: u64| ms >= SHORTEST_DELIVERY_TIMEOUT_MS);
    Ok(match (Rule::of(key), purpose) {
        (Group, _) if java::is_nothing(value) && (in_file || purpose != Consumer) => Implied,
        // `--consumer` names the group. Another application's would split the topic with it.
        (Group, Both) if key == "group.id" => Ignored,
        (ConsumerNeeds(needed, _), _) if is(needed) => Implied,
        (ConsumerNeeds(needed, reason), Consumer) if !in_file => {
            return Err(format!("it must stay \"{needed}\", because {reason}"));
        }
        (RelayNeeds(..), Consumer) if in_file => Ignored,
        (Producers | RelayNeeds(..), Consumer) => Useless,
        (_, Consumer) if !in_file => Taken,

        (RelayNeeds(needed, _) | AllNeed(needed, _), _) if needed.iter().any(|v| is(v)) => Implied,
        (RelayNeeds(..), _) if is_long_timeout => Ignored,
        (RelayNeeds(_, reason) | AllNeed(_, reason), _) => {
            return Err(format!("remove it, because {reason}"));
        }

        (All | Producers | Readers, _) | (Consumers, Consumer | Both) | (Group, Consumer) => Taken,
        (Group | OwnGroup, Both) if !in_file => Taken,
        (Consumers | Group | OwnGroup | ConsumerNeeds(..) | Unused, _) => Ignored,
    })
}

/// The values that a consumer's promises rest on.
pub(super) fn consumer_needs() -> impl Iterator<Item = (&'static str, &'static str)> {
    let needs = RULES.iter().filter_map(|(names, rule)| match rule {
        Rule::ConsumerNeeds(value, _) => Some(names.iter().map(|name| (*name, *value))),
        _ => None,
    });
    needs.flatten()
}
