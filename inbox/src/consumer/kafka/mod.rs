//! The Kafka client and its two threads. Every librdkafka call may block, so none runs on Tokio.

mod commit;
mod corrupt;
mod ends;
mod epoch;
mod fetched;
mod flow;
mod login;
mod lookout;
mod member;
mod read;
mod record;
mod settings;
mod start;
mod topics;

use std::{sync::Arc, thread, time::Duration};

use rdkafka::{
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
};
use tokio::{runtime::Handle, sync::oneshot};

pub(super) use self::settings::KafkaSettings;
use self::{lookout::Lookout, member::Member};
use super::shared::Shared;
use crate::{Error, ErrorKind};

type Client = BaseConsumer<Member>;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Joins the group and feeds the board until the session closes. The receiver completes once the
/// client is gone.
pub(super) fn spawn(shared: &Arc<Shared>) -> Result<oneshot::Receiver<()>, Error> {
    let (gone, receiver) = oneshot::channel();
    let (shared, runtime) = (shared.clone(), Handle::current());
    let thread = thread::Builder::new()
        .name("oncebox-read".into())
        .spawn(move || {
            let _gone = gone;
            let run = std::panic::AssertUnwindSafe(|| run(&shared, runtime));
            match std::panic::catch_unwind(run) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => shared.fail(error),
                Err(_) => shared.fail(Error::new(
                    ErrorKind::Unavailable,
                    "the Kafka thread panicked",
                )),
            }
        });
    thread.map_err(|error| Error::wrapping(ErrorKind::Unavailable, error))?;
    Ok(receiver)
}

fn run(shared: &Arc<Shared>, runtime: Handle) -> Result<(), Error> {
    let settings = shared.engine.settings();
    let config = settings.kafka.config(&shared.engine.records().name)?;
    let refused = |error| {
        Error::new(
            ErrorKind::Setup,
            format!("cannot start the Kafka client: {error}"),
        )
    };
    let lookout = Lookout::new(shared, &config).map_err(refused)?;
    let member = Member::new(shared.clone(), runtime, lookout);
    let client: Client = config.create_with_context(member).map_err(refused)?;
    if settings.start_at_end {
        start::note_ends_if_first(&client)?;
    }
    client
        .subscribe(
            &settings
                .topics
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>(),
        )
        .map_err(refused)?;
    thread::scope(|scope| {
        // If either thread panics, the other one must end too.
        let _close = shared.closing.clone().drop_guard();
        let committer = scope.spawn(|| {
            let _stop = shared.stopping.clone().drop_guard();
            commit::keep_committing(&client);
        });
        read::until_closing(&client);
        committer.thread().unpark();
        let owned: Vec<_> = shared
            .board()
            .partitions
            .values()
            .map(|p| (p.topic.to_string(), p.number))
            .collect();
        commit::hand_over(&client, &owned);
    });
    Ok(())
}

fn unavailable(doing: &str, error: &KafkaError) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot {doing}: {error}"))
}
