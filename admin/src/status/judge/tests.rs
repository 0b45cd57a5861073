//! The advice for every combination of states. Each phrase must appear exactly when its condition holds.

use oncebox_core::Schema;

use crate::{
    consumers::status::{ConsumerState, ConsumerState::*, ConsumerStatus},
    gaps::gap::GapList,
    status::{PendingTopic, RelayStatus, Status, judge},
    timers::summary::TimerStatus,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Relay {
    Leads,
    /// It lives, and is between two tries.
    Rests,
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kafka {
    Healthy,
    /// As far as the last relay knew.
    Down,
    LacksTopic,
    RefusesEvent,
}

#[derive(Clone, Copy, Debug)]
struct Scene {
    relay: Relay,
    kafka: Kafka,
    paused: bool,
    /// An event and a timer have waited for an hour.
    late: bool,
    consumer: ConsumerState,
    consumer_paused: bool,
}

fn scenes() -> Vec<Scene> {
    let mut all = Vec::new();
    for relay in [Relay::Leads, Relay::Rests, Relay::Dead] {
        for kafka in [
            Kafka::Healthy,
            Kafka::Down,
            Kafka::LacksTopic,
            Kafka::RefusesEvent,
        ] {
            for consumer in [Flowing, Paused, Behind, Retrying, Stalled, Gone] {
                all.extend((0..8).map(|bits| Scene {
                    relay,
                    kafka,
                    paused: bits & 1 > 0,
                    late: bits & 2 > 0,
                    consumer,
                    consumer_paused: bits & 4 > 0,
                }));
            }
        }
    }
    all
}

fn status(scene: Scene) -> Status {
    let topic = |name: &str, seconds, held: Option<&str>, held_keys| PendingTopic {
        topic: name.to_owned(),
        events: 3,
        estimated: false,
        oldest_seconds: Some(seconds),
        held: held.map(String::from),
        held_keys,
    };
    let mut pending = vec![topic(
        "free",
        if scene.late { 3600.0 } else { 0.1 },
        None,
        0,
    )];
    match scene.kafka {
        Kafka::LacksTopic => pending.push(topic("missing", 7200.0, Some("no such topic"), 0)),
        Kafka::RefusesEvent => pending.push(topic("small", 7200.0, None, 1)),
        Kafka::Healthy | Kafka::Down => {}
    }
    let mut consumer = ConsumerStatus {
        name: "billing".into(),
        set_aside: 0,
        waiting: 0,
        state: scene.consumer,
        paused: scene.consumer_paused,
        paused_by: None,
        pause_reason: None,
        since: None,
        reason: None,
        problems: Vec::new(),
        lag: (scene.kafka != Kafka::Down).then_some(0),
        oldest_seconds: None,
        gaps: 0,
        other_keys: 0,
        reruns: Vec::new(),
        instances: Vec::new(),
    };
    judge::consumer(&mut consumer, None, &Schema::default());
    Status {
        problems: Vec::new(),
        relay: RelayStatus {
            leader: (scene.relay == Relay::Leads).then(|| "here".into()),
            paused_seconds: scene.paused.then_some(5.0),
            problem: (scene.kafka == Kafka::Down).then(|| "Kafka: no broker".into()),
            tried_lately: scene.relay == Relay::Rests,
            ..RelayStatus::default()
        },
        held_keys: pending.iter().map(|topic| topic.held_keys).sum(),
        pending,
        timers: TimerStatus {
            waiting: 1,
            estimated: false,
            overdue: scene.late.into(),
            overdue_seconds: scene.late.then_some(3600.0),
        },
        consumers: vec![consumer],
        gaps: GapList {
            gaps: Vec::new(),
            count: 0,
        },
        oldest_transaction: None,
    }
}

#[test]
fn every_combination_gets_the_advice_that_fits_it_and_no_other() {
    for scene in scenes() {
        let Scene {
            relay,
            kafka,
            paused,
            late,
            consumer,
            consumer_paused,
        } = scene;
        let fails = kafka == Kafka::Down && relay != Relay::Dead;
        let is_missing = relay != Relay::Leads && !fails;
        let publishes = relay == Relay::Leads && kafka != Kafka::Down && !paused;
        let lacks_topic = kafka == Kafka::LacksTopic;
        let expected = [
            ("Publishing has been paused", paused),
            ("The relay cannot publish: mend", fails),
            ("start `oncebox relay`", is_missing),
            (
                "missing: mend that in Kafka, and it goes on by itself",
                lacks_topic && publishes,
            ),
            ("Nothing is tried again while", lacks_topic && !publishes),
            (
                "hold up 1 key: retry or discard",
                kafka == Kafka::RefusesEvent,
            ),
            (
                "has waited 1h: see whether the backlog shrinks",
                late && publishes,
            ),
            ("ago: make sure that the leader", late && publishes),
            ("none fires while publishing is paused", late && paused),
            (
                "none fires while no relay is running.",
                late && !paused && is_missing,
            ),
            (
                "none fires while the relay cannot publish.",
                late && !paused && fails,
            ),
            (
                "billing has an unknown lag",
                consumer == Flowing && kafka == Kafka::Down,
            ),
            ("billing is behind: see", consumer == Behind),
            ("billing is retrying: watch", consumer == Retrying),
            ("billing is stalled: mend", consumer == Stalled),
            (
                "billing is gone: start it again",
                consumer == Gone && !consumer_paused,
            ),
            (
                "billing is gone: start it before you resume",
                consumer == Gone && consumer_paused,
            ),
            ("billing is paused: resume", consumer_paused),
        ];
        let status = status(scene);
        let found = judge::all(&status, false, &Schema::default());
        for (phrase, applies) in expected {
            let is_said = found.iter().any(|one| one.sentence.contains(phrase));
            assert_eq!(is_said, applies, "{phrase:?} in {scene:?}: {found:#?}");
        }
        let count = expected.iter().filter(|(_, applies)| *applies).count();
        assert_eq!(found.len(), count, "{scene:?}: {found:#?}");

        let is_bad = fails || is_missing && !paused || lacks_topic || consumer >= Stalled;
        let worst = found.first().map(|worst| worst.severity());
        assert_eq!(worst == Some("failing"), is_bad, "{scene:?}");

        let hindrance = status.relay.hindrance().unwrap_or_default();
        assert_eq!(
            ["is paused", "no relay", "cannot publish: Kafka: no broker"]
                .map(|part| hindrance.contains(part)),
            [paused, is_missing, fails],
            "{scene:?}"
        );
    }
}
