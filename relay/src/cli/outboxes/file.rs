//! Reads the file, and finds each mistake that shows without opening another.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use oncebox_connect::{kafka, postgres::Target};
use serde::Deserialize;
use toml::Spanned;

use super::entry::Entry;
use crate::{
    Error, RelayBuilder,
    cli::arguments::may_hold_a_secret,
    config::{NAME_RULE, is_name},
    fleet::List,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    fleet: Spanned<String>,
    defaults: Option<Spanned<Entry>>,
    #[serde(default)]
    outbox: Vec<Spanned<Entry>>,
}

pub(crate) struct OutboxesFile {
    path: PathBuf,
    pub(crate) fleet: String,
    pub(crate) defaults: Entry,
    pub(crate) outboxes: Vec<Listed>,
}

pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) line: usize,
    /// With the defaults filled in.
    pub(crate) entry: Entry,
}

impl OutboxesFile {
    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        Self::parse(path, &Self::read(path)?)
    }

    pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
        oncebox_connect::file::read(path).map_err(|error| {
            Error::settings(match may_hold_a_secret(&path.to_string_lossy()) {
                true => format!("cannot read the file that --outboxes names: {error}"),
                false => format!("cannot read {path:?}: {error}"),
            })
        })
    }

    pub(crate) fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let breaks: Vec<_> = text.match_indices('\n').map(|(place, _)| place).collect();
        let line_of = |place: usize| breaks.partition_point(|end| *end < place) + 1;
        let document: Document = toml::from_str(&text).map_err(|error| {
            let line = line_of(error.span().map_or(0, |span| span.start));
            at(
                path,
                line,
                explain(
                    error.message(),
                    text.lines().nth(line - 1).unwrap_or_default(),
                ),
            )
        })?;
        if !is_name(document.fleet.get_ref()) {
            return Err(at(path, line_of(document.fleet.span().start), NAME_RULE));
        }

        let folder = path.parent().unwrap_or(path);
        let mut file = Self {
            path: path.to_owned(),
            fleet: document.fleet.into_inner(),
            defaults: Entry::default(),
            outboxes: Vec::new(),
        };
        let mut trial = Trial::new(&file.fleet)?;
        if let Some(defaults) = document.defaults {
            let line = line_of(defaults.span().start);
            file.defaults = defaults.into_inner().within(folder);
            trial
                .check_defaults(&file.defaults)
                .map_err(|error| at(path, line, error))?;
        }
        for entry in document.outbox {
            let line = line_of(entry.span().start);
            let entry = entry.into_inner().within(folder).over(&file.defaults);
            let name = trial.add(&entry).map_err(|error| at(path, line, error))?;
            file.outboxes.push(Listed { name, line, entry });
        }
        Ok(file)
    }

    pub(crate) fn error_at(&self, line: usize, problem: impl Display) -> Error {
        at(&self.path, line, problem)
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Entry, Error> {
        let found = self.outboxes.iter().find(|listed| listed.name == name);
        let missing = || {
            Error::settings(format!(
                "{:?} has no outbox of that name: `oncebox status --outboxes FILE` lists them",
                self.path
            ))
        };
        found.map(|listed| &listed.entry).ok_or_else(missing)
    }
}

fn at(path: &Path, line: usize, problem: impl Display) -> Error {
    Error::settings(format!("{}: line {line}: {problem}", path.display()))
}

/// The parser's message, without a value that may be a secret, and with the usual fix.
fn explain(message: &str, line: &str) -> String {
    let message = message.trim();
    let (line, is_table) = (line.trim_ascii(), message.contains("expected a sequence"));
    if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes".to_owned()
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "this line has a no-break or other unusual space: type it again".to_owned()
    } else if line.starts_with("```") {
        "remove the lines that begin with ```".to_owned()
    } else if is_table {
        "begin each outbox with [[outbox]], in double brackets".to_owned()
    } else if message.starts_with("missing field `fleet`")
        || line.starts_with("fleet") && message.starts_with("unknown")
    {
        "the file must begin with the fleet's name, as in: fleet = \"tenants\"".to_owned()
    } else if message.starts_with("duplicate key") {
        "this key is given twice: is an [[outbox]] missing above it?".to_owned()
    } else if let Some((_, expected)) = message
        .rsplit_once(", expected ")
        .filter(|_| message.starts_with("invalid type"))
    {
        format!("expected {expected}")
    } else if may_hold_a_secret(&message.replace("`=`", "")) {
        "this value cannot be used".to_owned()
    } else {
        message.replace('\n', ", ")
    }
}

/// Builds each entry, with stand-ins for what its files and the flags would give. Connects to nothing.
struct Trial {
    fleet: String,
    database: Target,
    kafka: kafka::Settings,
    list: List,
}

impl Trial {
    fn new(fleet: &str) -> Result<Self, Error> {
        let mut kafka = kafka::Settings::default();
        kafka.set("bootstrap.servers", "localhost:9092");
        let database = Target::parse("host=localhost port=5432 sslmode=disable")?;
        Ok(Self {
            fleet: fleet.to_owned(),
            database,
            kafka,
            list: List::default(),
        })
    }

    fn check_defaults(&self, defaults: &Entry) -> Result<(), Error> {
        match (
            &defaults.name,
            &defaults.database_url,
            &defaults.database_url_file,
        ) {
            (None, None, None) => self.build(defaults).map(drop),
            _ => Err(Error::settings(
                "a name and a database belong under [[outbox]], not under [defaults]",
            )),
        }
    }

    fn add(&mut self, entry: &Entry) -> Result<String, Error> {
        let name = entry
            .name
            .clone()
            .ok_or_else(|| Error::settings("this outbox needs a `name`"))?;
        let config = self.build(entry)?;
        let config = match (&entry.database_url, &entry.database_url_file) {
            _ if self.list.entries().contains_key(&name) => {
                return Err(Error::settings(format!(
                    "an earlier outbox has the name {name:?} too: change one"
                )));
            }
            (Some(url), None) if !url.trim().is_empty() => Ok(Arc::new(config)),
            (None, Some(_)) => Err(Error::settings("its database is not known yet")),
            _ => {
                return Err(Error::settings(
                    "give this outbox either a `database_url` or a `database_url_file`",
                ));
            }
        };
        self.list.insert(name.clone(), config)?;
        Ok(name)
    }

    fn build(&self, entry: &Entry) -> Result<crate::config::Config, Error> {
        let mut own = kafka::Settings::default();
        if let Some(brokers) = &entry.brokers {
            if brokers.trim().is_empty() {
                return Err(Error::settings(
                    "the list of Kafka brokers is empty: fill it in, or remove `brokers` to use the shared ones",
                ));
            }
            own.set("bootstrap.servers", brokers);
        }
        for (key, value) in &entry.kafka {
            own.set(key, value);
        }
        own.check_each()?;
        own.check_brokers()?;
        let database = entry
            .database_url
            .as_deref()
            .map_or_else(|| Ok(self.database.clone()), Target::parse)?;
        let relay = RelayBuilder::from_parts(Ok(database), self.kafka.clone());
        entry
            .tune(relay.schema(entry.schema.clone().unwrap_or_default()))
            .into_config_of(&self.fleet)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const CLEAN: &str = "fleet = \"tenants\"\n\n[defaults]\nlease = \"20s\"\ndatabase_password_file = \"secret\"\n\
        kafka.compression.type = \"zstd\"\n\n[[outbox]]\nname = \"acme\"\ndatabase_url = \"postgres://relay:hunter2@db/acme\"\n\n\
        [[outbox]]\nname = \"17\"\ndatabase_url = \"postgres://relay@db/other\"\nbatch_events = 50\ndatabase_iam = true\n";

    fn parse(bytes: impl AsRef<[u8]>) -> Result<Vec<Entry>, String> {
        let file = OutboxesFile::parse(Path::new("etc/outboxes.toml"), bytes.as_ref())
            .map_err(|error| error.to_string())?;
        Ok(file
            .outboxes
            .into_iter()
            .map(|listed| listed.entry)
            .collect())
    }

    #[test]
    fn an_entry_takes_the_defaults_that_it_does_not_replace() {
        let entries = parse(CLEAN).unwrap();
        assert_eq!(entries[0].database_password_file, Some("etc/secret".into()));
        assert_eq!(entries[1].database_password_file, None);
        assert_eq!(
            entries[1].defaults.as_ref().unwrap().kafka,
            [("compression.type".into(), "zstd".into())]
        );
        let config = Trial::new("tenants").unwrap().build(&entries[1]).unwrap();
        assert_eq!(
            (config.lease, config.batch_events),
            (Duration::from_secs(20), 50)
        );
    }

    #[test]
    fn it_reads_the_same_however_it_was_saved_or_typed() {
        let utf16 = format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            utf16,
            [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
            format!("\u{feff}{}", CLEAN.replace('\n', " \r\n\t")).into(),
            CLEAN.replace('"', "'").into(),
            CLEAN
                .replace("\"17\"", "17")
                .replace("= 50", "= \"50\"")
                .replace("\"acme\"", "\"acme \"")
                .into(),
            CLEAN
                .replace(
                    "kafka.compression.type",
                    "[defaults.kafka]\n\"compression.type\"",
                )
                .into(),
        ] {
            assert!(parse(bytes) == parse(CLEAN));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_without_a_secret() {
        let url = "\"postgres://relay:hunter2@db/acme\"";
        for (old, new, expected) in [
            (
                "fleet = \"tenants\"",
                "",
                "line 1: the file must begin with the fleet's name",
            ),
            ("\"tenants\"", "\"our tenants\"", "line 1: the name must be"),
            ("\"20s\"", "20", "line 4: time unit needed"),
            ("\"20s\"", "\"2h\"", "line 3: the lease must be between"),
            (
                "lease",
                "name = \"a\"\nlease",
                "line 3: a name and a database belong under [[outbox]]",
            ),
            ("compression.type", "acks", "line 3: Kafka setting `acks`"),
            ("\"acme\"", "“acme”", "line 9: use straight quotes"),
            (
                "lease = ",
                "lease =\u{a0}",
                "line 4: this line has a no-break",
            ),
            (
                "fleet =",
                "```toml\nfleet =",
                "line 1: remove the lines that begin",
            ),
            ("name = \"acme\"", "", "line 8: this outbox needs a `name`"),
            (url, "postgres://relay:hunter2@db/acme", "line 10: "),
            (url, "\"postgres://relay:hunter2@db:port/acme\"", "line 8: "),
            (
                url,
                "\"\"",
                "line 8: the Postgres connection string is empty",
            ),
            (
                url,
                "[\"postgres://relay:hunter2@db/acme\"]",
                "line 10: expected a string",
            ),
            (
                "\n[[outbox]]\nname = \"17\"",
                "name = \"17\"",
                "line 11: this key is given twice",
            ),
            (
                "\"17\"",
                "\"acme\"",
                "line 12: an earlier outbox has the name \"acme\"",
            ),
            (
                "db/other",
                "DB:5432/acme",
                "line 12: \"17\" and \"acme\" lead to the same outbox",
            ),
            (
                "batch_events",
                "batch-events",
                "line 15: unknown field `batch-events`",
            ),
            (
                "batch_events = 50",
                "schema = \"postgres://relay:hunter2@db\"",
                "line 15: ",
            ),
        ] {
            let error = parse(CLEAN.replacen(old, new, 1)).err().unwrap_or_default();
            assert!(
                error.contains(expected) && !error.contains("hunter2"),
                "{new}: {error}"
            );
        }
        let error = parse("fleet = 'a'\n[outbox]\nname = 'a'")
            .err()
            .unwrap_or_default();
        assert!(
            error.contains("line 2: begin each outbox with [[outbox]]"),
            "{error}"
        );
        let error = parse(
            CLEAN
                .replace("\"acme\"", "'a.b'")
                .replace("\"17\"", "'a_b'"),
        )
        .err()
        .unwrap_or_default();
        assert!(error.contains("are the same"), "{error}");
    }
}
