//! Starts the member's client and its threads, and ends them with the session.

use std::{sync::Arc, thread};

use oncebox_connect::kafka::{LoggedIn, Role, Settings, creation_error};
use rdkafka::consumer::Consumer;
use tokio::{runtime::Handle, sync::oneshot};

use super::{
    commit,
    member::{Client, Member},
    partition::{Flow, Partition, ReadState, Session},
    reach, read, reruns, start,
    topic_ids::TopicIds,
};
use crate::{
    error::{Error, ErrorKind},
    runtime::Source,
};

#[derive(Clone)]
pub(crate) struct KafkaSource {
    pub(crate) settings: Arc<Settings>,
    pub(crate) start_at_end: bool,
}

impl Source for KafkaSource {
    type State = ReadState;

    fn start(&self, session: &Arc<Session>) -> Result<oneshot::Receiver<()>, Error> {
        let (gone, receiver) = oneshot::channel();
        let (source, session, tokio) = (self.clone(), session.clone(), Handle::current());
        let thread = thread::Builder::new()
            .name("oncebox-read".into())
            .spawn(move || {
                let _gone = gone;
                let run = std::panic::AssertUnwindSafe(|| run(&source, &session, tokio));
                match std::panic::catch_unwind(run) {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => session.fail(error),
                    Err(_) => session.fail(Error::unavailable("the Kafka thread panicked")),
                }
            });
        thread.map_err(|error| Error::wrapping(ErrorKind::Unavailable, error))?;
        Ok(receiver)
    }

    fn is_stopped(state: &ReadState) -> bool {
        state.flow == Flow::Stopped
    }
}

/// Joins the group, and feeds the session until that closes.
fn run(source: &KafkaSource, session: &Arc<Session>, tokio: Handle) -> Result<(), Error> {
    let settings = &source.settings;
    let refused = |error| Error::new(ErrorKind::Setup, creation_error(error).to_string());
    let topic_ids = TopicIds::new(session, settings).map_err(refused)?;
    let member = Member {
        session: session.clone(),
        settings: settings.clone(),
        tokio,
        committing: Default::default(),
        topic_ids,
    };
    let client: LoggedIn<Client> = settings
        .context()
        .create(&settings.consumer_config(Role::Member), member)
        .map_err(refused)?;
    // Before the member hears of any topic, so that one which is made anew after that is noticed.
    if !reach::await_brokers(&client) {
        return Ok(());
    }
    if source.start_at_end {
        start::store_ends_if_first(&client)?;
    }
    let topics = &session.context.config.topics;
    let topics: Vec<_> = topics.iter().map(String::as_str).collect();
    client.subscribe(&topics).map_err(refused)?;
    thread::scope(|scope| {
        // If any thread panics, the others must end too.
        let _close = session.closing.clone().drop_guard();
        let jobs: [fn(&Client); 3] = [
            commit::keep_committing,
            reach::keep_looking,
            reruns::keep_searching,
        ];
        let client = &client;
        let threads = jobs.map(|job| {
            scope.spawn(move || {
                let _stop = session.stopping.clone().drop_guard();
                job(client);
            })
        });
        read::until_closing(client);
        threads.iter().for_each(|job| job.thread().unpark());
        let owned: Vec<_> = session
            .buffer()
            .partitions
            .values()
            .map(Partition::id)
            .collect();
        commit::hand_over(client, &owned);
    });
    Ok(())
}
