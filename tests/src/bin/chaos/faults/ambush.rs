//! Faults that wait in a proxy for the worst moment: a commit that has just been sent.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::{Mishap, Proxy, Signal, contains, eventually_within, is_kafka_commit};
use tokio::time::sleep;

use super::catalog::{Harm, Step, seconds};
use crate::node::Node;
use crate::system::{MARKER, System};

/// Another lane may have stopped all traffic, so an ambush gives up after this long.
const WAIT_LIMIT: Duration = Duration::from_secs(8);

impl Step {
    /// `fetched` remembers whether the sender has fetched a batch since its last recovery.
    fn is_in(self, chunk: &[u8], fetched: &mut bool) -> bool {
        match self {
            Self::Claim => contains(chunk, "relay_claim"),
            Self::Fetch => contains(chunk, "relay_fetch"),
            Self::KafkaCommit => is_kafka_commit(chunk) && contains(chunk, MARKER),
            Self::Settle => contains(chunk, "relay_settle"),
            Self::SettleOfPublished => {
                *fetched |= contains(chunk, "relay_fetch");
                *fetched &= !contains(chunk, "relay_take");
                *fetched && contains(chunk, "relay_settle")
            }
            Self::HandlerCommit => contains(chunk, "commit\0"),
        }
    }
}

impl Harm {
    /// Those that a run deals at random.
    pub(super) const DEALT: [Self; 6] = [
        Self::Kill,
        Self::Freeze,
        Self::LoseRequest,
        Self::LoseReply,
        Self::SwallowReply,
        Self::Delay,
    ];
}

pub(super) async fn lay(system: &System, step: Step, harm: Harm, random: &mut Rng) -> Result<bool> {
    let length = seconds(random, 1..8);
    let mishap = match harm {
        // The last request of a killed or frozen process arrives at once, or after its successor's.
        Harm::Kill | Harm::Freeze if random.bool() => Mishap::Delay(Duration::ZERO),
        Harm::Kill | Harm::Freeze | Harm::Delay => Mishap::Delay(length),
        Harm::LoseRequest | Harm::KillAndLoseRequest => Mishap::LoseRequest,
        Harm::LoseReply => Mishap::LoseReply,
        Harm::SwallowReply => Mishap::SwallowReply,
    };

    // Of all the proxies in wait, only the first to see the step strikes.
    let victim = Arc::new(OnceLock::new());
    let mut triggers = Vec::new();
    for (proxy, sender) in posts(system, step)? {
        let (victim, sender) = (victim.clone(), sender.clone());
        let mut fetched = false;
        triggers.push(proxy.on_request(mishap, move |chunk| {
            let strikes =
                step.is_in(chunk, &mut fetched) && victim.set(Some(sender.clone())).is_ok();
            if strikes && matches!(harm, Harm::Kill | Harm::KillAndLoseRequest | Harm::Freeze) {
                // Killing takes too long for the proxies' thread, so that comes afterwards.
                sender.signal(Signal::SIGSTOP);
            }
            strikes
        }));
    }
    let fired = || async { Ok(triggers.iter().any(|trigger| trigger.has_fired())) };
    if eventually_within(WAIT_LIMIT, "the step comes", fired)
        .await
        .is_err()
    {
        // One that strikes at this very moment must have sent its signal before it is undone.
        while victim.set(None).is_err() && !fired().await? {
            sleep(Duration::from_millis(1)).await;
        }
    }
    triggers.iter().for_each(|trigger| trigger.disarm());
    let Some(Some(node)) = victim.get() else {
        return Ok(false);
    };

    match harm {
        Harm::Kill | Harm::KillAndLoseRequest => {
            node.kill();
            sleep(seconds(random, 0..2)).await;
            node.start()?;
        }
        Harm::Freeze => {
            sleep(length).await;
            node.signal(Signal::SIGCONT);
        }
        _ => {}
    }
    Ok(true)
}

/// The proxies that a step passes through, each with the process that sends it.
fn posts(system: &System, step: Step) -> Result<Vec<(&Proxy, &Arc<Node>)>> {
    let nodes = match step {
        Step::KafkaCommit => {
            let proxies = system.kafka_proxies()?.into_iter();
            return Ok(proxies.map(|proxy| (proxy, system.leader())).collect());
        }
        Step::HandlerCommit => &system.services,
        Step::Claim | Step::Fetch | Step::Settle | Step::SettleOfPublished => &system.relays,
    };
    Ok(nodes.iter().map(|node| (&node.proxy, node)).collect())
}
