//! `oncebox relay --outboxes`.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Result;
use parking_lot::Mutex;

use super::follow::{NO_OUTBOX, follow};
use crate::{
    Error, FleetBuilder, FleetHealth,
    cli::{
        connection::{Contents, DatabaseArgs, contents},
        kafka_args::KafkaSources,
        listen::Watched,
        outboxes::{Entry, Listed, OutboxesFile},
        output::{count, printable},
        relay::Args,
    },
    fleet::{self, List},
};

pub(crate) async fn relay(path: &Path, args: Args, database: &DatabaseArgs) -> Result<()> {
    let shutdown = crate::shutdown_signal();
    if args.publishing.name.is_some() {
        return Err(Error::settings(
            "each outbox has its name in the file: remove --name, or ONCEBOX_NAME",
        )
        .into());
    }
    let file = OutboxesFile::load(path)?;
    let kafka = database
        .under(&file.defaults)
        .kafka(&args.publishing.kafka)?;
    let fleet = FleetBuilder::from_parts(file.fleet.clone(), kafka)
        .connections_per_server(args.bounds.connections_per_server)
        .producers(args.bounds.producers)
        .backlogs(args.bounds.backlogs)
        .build()?;

    let (outboxes, listen) = (fleet.outboxes(), args.listen.clone());
    let mut settings = Settings {
        args,
        database: database.clone(),
        known: HashMap::new(),
    };
    let (group_login, mut last_login) = (fleet.group_login(), settings.login_of(&file));
    let lists_none = follow(path, file, move |file| {
        outboxes.replace(settings.list(file)?);
        let login = settings.login_of(file);
        if login != last_login {
            let kafka = settings
                .database
                .under(&file.defaults)
                .kafka(&settings.args.publishing.kafka)?;
            kafka.check()?;
            group_login.send_replace(kafka);
            last_login = login;
        }
        Ok(())
    })?;
    let watched = WatchedFleet {
        health: fleet.health(),
        lists_none,
        reported: Arc::default(),
    };
    listen
        .serve_during(watched, async { Ok(fleet.run(shutdown).await?) })
        .await
}

/// Makes each outbox's settings from the flags and its entry.
struct Settings {
    args: Args,
    database: DatabaseArgs,
    known: HashMap<String, Known>,
}

/// An outbox is restarted only if its entry or one of its files changes.
#[derive(Clone)]
struct Known {
    from: (Entry, Contents),
    config: fleet::Entry,
}

impl Settings {
    /// What the Kafka settings of the fleet's group are made from.
    fn login_of(&self, file: &OutboxesFile) -> (KafkaSources, Contents) {
        let sources = self.args.publishing.kafka.under(&file.defaults);
        let files = contents(sources.files());
        (sources, files)
    }

    fn list(&mut self, file: &OutboxesFile) -> Result<List, Error> {
        let (mut list, mut known) = (List::default(), HashMap::new());
        for listed in &file.outboxes {
            let at_line = |error| file.error_at(listed.line, error);
            let made = self.make(&file.fleet, listed).map_err(at_line)?;
            let inserted = match list.insert(listed.name.clone(), made.config.clone()) {
                // Its `database_url_file` may now name another outbox's database. Only this outbox fails then.
                Err(clash) if listed.entry.database_url_file.is_some() => {
                    list.insert(listed.name.clone(), Err(clash))
                }
                inserted => inserted,
            };
            inserted.map_err(at_line)?;
            known.insert(listed.name.clone(), made);
        }
        self.known = known;
        Ok(list)
    }

    fn make(&self, fleet: &str, Listed { name, entry, .. }: &Listed) -> Result<Known, Error> {
        let database = self.database.under(entry);
        let from = (
            entry.clone(),
            database.file_contents(&self.args.publishing.kafka),
        );
        let old = self.known.get(name).filter(|old| old.config.is_ok());
        if let Some(old) = old.filter(|old| old.from == from) {
            return Ok(old.clone());
        }
        let config = self
            .args
            .builder(&database)
            .and_then(|relay| relay.into_config_of(fleet));
        let config = match (config, old) {
            (Err(error), _) if from.1.is_empty() => return Err(error),
            (Err(error), Some(old)) if old.from.0 != *entry => return Err(error),
            // What is left is the fault of a file of secrets, and concerns no other outbox.
            (Err(error), Some(old)) => {
                tracing::warn!(outbox = name, %error, "keeping the outbox's old secrets");
                old.config.clone()
            }
            (config, _) => config.map(Arc::new),
        };
        Ok(Known { from, config })
    }
}

#[derive(Clone)]
struct WatchedFleet {
    health: FleetHealth,
    lists_none: Arc<AtomicBool>,
    /// The outboxes that were unhealthy at the last scrape.
    reported: Arc<Mutex<BTreeSet<String>>>,
}

impl Watched for WatchedFleet {
    fn verdict(&self) -> Result<String, String> {
        if self.lists_none.load(Relaxed) {
            return Err(NO_OUTBOX.to_owned());
        }
        let outboxes = self.health.outboxes();
        let problems = outboxes.iter().filter_map(|(name, health)| {
            Some(format!("\n{name}: {}", printable(health.problem()?)))
        });
        let problems: Vec<_> = problems.collect();
        let summary = format!(
            "outboxes: {}, with {}",
            outboxes.len(),
            count(problems.len(), "problem")
        );
        self.health
            .problem()
            .map_or(Ok(summary + &problems.concat()), Err)
    }

    fn set_gauges(&self) {
        let set = |name: &str, is_healthy: bool| {
            metrics::gauge!("oncebox_relay_healthy", "outbox" => name.to_owned())
                .set(u8::from(is_healthy))
        };
        let (outboxes, mut reported) = (self.health.outboxes(), self.reported.lock());
        // An outbox that has moved is reported by its new process, so it is no longer unhealthy here.
        std::mem::take(&mut *reported)
            .iter()
            .filter(|name| !outboxes.contains_key(*name))
            .for_each(|name| set(name, true));
        for (name, health) in outboxes {
            let is_healthy = health.problem().is_none();
            set(&name, is_healthy);
            reported.extend((!is_healthy).then_some(name));
        }
    }
}
