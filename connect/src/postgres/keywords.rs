//! The keywords of a connection string: libpq's, and those of other clients.

/// Each keyword that has an effect, and the variable that stands in for it.
pub(super) const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// How JDBC, sqlx, asyncpg and tokio-postgres spell libpq's keywords.
const SPELLINGS: &[(&str, &str)] = &[
    ("ApplicationName", "application_name"),
    ("channelBinding", "channel_binding"),
    ("connectTimeout", "connect_timeout"),
    ("keepalives_retries", "keepalives_count"),
    ("ssl", "sslmode"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("targetServerType", "target_session_attrs"),
];

/// Keys that only tune another client. None of them affects security or where we connect.
const HARMLESS: &[&str] = &[
    "client_encoding",
    "connection_limit",
    "currentSchema",
    "default_query_exec_mode",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "loginTimeout",
    "pgbouncer",
    "pool_max_conns",
    "pool_min_conns",
    "pool_mode",
    "pool_size",
    "pool_timeout",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "schema",
    "search_path",
    "socketTimeout",
    "socket_timeout",
    "sslcompression",
    "statement-cache-capacity",
    "statement_cache_size",
    "stringtype",
    "supa",
    "tcpKeepAlive",
    "uselibpqcompat",
];

pub(super) fn is_known(key: &str) -> bool {
    keyword(key).is_some() || HARMLESS.contains(&key)
}

pub(super) fn keyword(key: &str) -> Option<&'static str> {
    let libpq = KEYWORDS.iter().map(|&(keyword, _)| (keyword, keyword));
    let mut spellings = libpq.chain(SPELLINGS.iter().copied());
    let found = spellings.find(|(spelling, _)| spelling.eq_ignore_ascii_case(key));
    found.map(|(_, keyword)| keyword)
}
