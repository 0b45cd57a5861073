//! Carries events from the outbox to the consumers, until all is quiet.

use oncebox_inbox::{Message, Stepper};

use crate::{
    error::{Error, Result},
    log::{Log, Origin},
    mail::Mail,
    tables::Tables,
};

const DEFAULT_LOOP_LIMIT: u32 = 1000;

pub(crate) struct Carrier {
    pub(crate) consumers: Vec<Stepper>,
    pub(crate) log: Log,
    pub(crate) mail: Mail,
    pub(crate) loop_limit: u32,
}

impl Carrier {
    pub(crate) fn new() -> Self {
        Self {
            consumers: Vec::new(),
            log: Log::default(),
            mail: Mail::Orderly(Default::default()),
            loop_limit: DEFAULT_LOOP_LIMIT,
        }
    }

    pub(crate) fn add(&mut self, consumer: Stepper) {
        for message in self
            .log
            .messages
            .iter()
            .filter(|message| reads(&consumer, message))
        {
            self.mail.post(self.consumers.len(), message.clone());
        }
        self.consumers.push(consumer);
    }

    pub(crate) async fn carry(&mut self, tables: &Tables) -> Result<()> {
        self.consumers.iter_mut().for_each(Stepper::wake);
        let (mut origin, mut rounds) = (None, 0);
        loop {
            for place in self.publish(tables, origin).await? {
                let Some(way) = self.log.loop_to(place) else {
                    continue;
                };
                rounds += 1;
                if rounds > self.loop_limit {
                    return Err(Error::new(format_args!(
                        "events go round in a loop: {way}. If it does end, raise `loop_limit`"
                    )));
                }
            }
            let Some((consumer, message)) = self.step().await? else {
                return Ok(());
            };
            let consumer = self.consumers[consumer].name().to_owned();
            origin = self
                .log
                .place_of(&message)
                .map(|place| Origin { consumer, place });
        }
    }

    /// Has one consumer do one piece of work, and says which did, and on what.
    async fn step(&mut self) -> Result<Option<(usize, Message)>> {
        loop {
            for (number, consumer) in self.consumers.iter_mut().enumerate() {
                if let Some(message) = consumer.step().await {
                    return Ok(Some((number, message)));
                }
            }
            let Some((number, messages)) =
                self.mail.take(|number| self.consumers[number].batch_size())
            else {
                break;
            };
            messages
                .iter()
                .for_each(|message| self.consumers[number].push(message));
        }
        for (number, consumer) in self.consumers.iter_mut().enumerate() {
            if let Some(message) = consumer.step_set_aside().await? {
                return Ok(Some((number, message)));
            }
        }
        Ok(None)
    }

    /// Returns the new messages' places in the log.
    pub(crate) async fn publish(
        &mut self,
        tables: &Tables,
        origin: Option<Origin>,
    ) -> Result<Vec<usize>> {
        let messages = tables.publish().await?.into_iter();
        Ok(messages
            .map(|message| self.append(message, origin.clone()))
            .collect())
    }

    pub(crate) fn append(&mut self, message: Message, origin: Option<Origin>) -> usize {
        let place = self.log.append(message, origin);
        let message = &self.log.messages[place];
        for (number, _) in self
            .consumers
            .iter()
            .enumerate()
            .filter(|(_, consumer)| reads(consumer, message))
        {
            self.mail.post(number, message.clone());
        }
        place
    }
}

fn reads(consumer: &Stepper, message: &Message) -> bool {
    consumer
        .topics()
        .iter()
        .any(|topic| topic == message.topic())
}
