//! Signals to a relay or a service, at no moment in particular.

use anyhow::{Context, Result};
use fastrand::Rng;
use oncebox_harness::Signal;
use tokio::time::sleep;

use super::catalog::{Blow, Fault, Harm, Step, Victim, seconds};
use crate::scenario::Scenario;
use crate::system::System;

const BLOWS: [Blow; 3] = [Blow::Kill, Blow::Freeze, Blow::Terminate];

pub(super) fn relay_faults(scenario: Scenario) -> Vec<Fault> {
    let mut steps = vec![Step::Claim, Step::Settle];
    if scenario != Scenario::AtLeastOnce {
        steps.push(Step::KafkaCommit);
    }
    let ambushes = |step| Harm::DEALT.map(|harm| Fault::Ambush(step, harm));
    let blows = |victim| BLOWS.map(|blow| Fault::Process(victim, blow));
    let at_fetch = [Harm::Kill, Harm::Freeze].map(|harm| Fault::Ambush(Step::Fetch, harm));
    (steps.into_iter().flat_map(ambushes).chain(at_fetch))
        .chain(
            [Victim::Leader, Victim::AnyRelay]
                .into_iter()
                .flat_map(blows),
        )
        .collect()
}

pub(super) fn service_faults() -> Vec<Fault> {
    let ambushes = Harm::DEALT.map(|harm| Fault::Ambush(Step::HandlerCommit, harm));
    let blows = BLOWS.map(|blow| Fault::Process(Victim::Service, blow));
    [&ambushes[..], &blows, &[Fault::Rebalance]].concat()
}

pub(super) async fn strike(
    system: &System,
    victim: Victim,
    blow: Blow,
    random: &mut Rng,
) -> Result<bool> {
    let node = match victim {
        Victim::Leader => system.leader(),
        Victim::AnyRelay => random
            .choice(Vec::from_iter(system.all_relays()))
            .context("no relay")?,
        Victim::Service => &system.services[random.usize(..system.services.len())],
    };
    match blow {
        Blow::Kill => node.kill(),
        Blow::Terminate => node.terminate().await?,
        Blow::Freeze => {
            node.signal(Signal::SIGSTOP);
            // Often past the relay's lease, and sometimes past the consumer's session.
            sleep(seconds(random, 1..10)).await;
            node.signal(Signal::SIGCONT);
        }
    }
    sleep(seconds(random, 0..2)).await;
    node.start().map(|()| true)
}

pub(super) async fn rebalance(system: &System, random: &mut Rng) -> Result<bool> {
    system.visitor.start()?;
    sleep(seconds(random, 3..8)).await;
    system.visitor.terminate().await.map(|()| true)
}
